"""Sorting a public function's keywords into the dataclasses that hold them."""

from collections.abc import Collection
from dataclasses import fields
from typing import Any, TypeVar

from steelyard.core.errors import InputError
from steelyard.core.lm.options import ModelOptions
from steelyard.core.reading import ColumnOptions

Settings = TypeVar("Settings")


class ModelAndColumnOptions(ModelOptions, ColumnOptions, total=False):
    """The keywords for the model's endpoint and caps, and those that say how data is read."""


def take(keywords: dict[str, Any], kind: type[Settings]) -> Settings:
    """A `kind` made from its own `keywords`, which are removed. One that is None keeps its default."""
    given = {field.name: keywords.pop(field.name, None) for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in given.items() if value is not None})


def refuse_unknown(left_over: Collection[str], function: str) -> None:
    if left_over:
        raise InputError(f"Unknown option {', '.join(left_over)}. help(steelyard.{function}) lists the options.")
