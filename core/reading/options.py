"""Everything a user can say about how their data is read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from steelyard.core.errors import InputError

FORMAT_VERSION = 1
_SEVERAL = ("input", "context", "references", "label", "comment", "preferred", "score_columns", "ignore", "label_order")


class ColumnOptions(TypedDict, total=False):
    """Keywords that say how data is read. A column is a name or a dotted path, and is found by itself if usual."""

    input: str | Sequence[str]  # what the system was given
    output: str | None  # the text that is rated
    context: str | Sequence[str]  # retrieved documents or a policy
    references: str | Sequence[str]  # reference outputs
    messages: str | None  # a conversation, in place of input and output
    label: str | Sequence[str]  # the rating, one column for each rater; in a tool's export, the rating's name
    comment: str | Sequence[str]  # the rater's comment
    group: str | None  # marks rows that are not independent, such as those of one task
    id: str | None  # each row's own id
    a: str | None  # the first output of a pair
    b: str | None  # the second output of a pair
    preferred: str | Sequence[str]  # which of a pair is better, one column for each rater
    score_columns: str | Sequence[str]  # scores that you already have, to use as candidates
    ignore: str | Sequence[str]  # columns to pass over although their names are usual ones
    last_reply: bool  # rate a conversation's last reply, not the whole of it
    lower_is_better: bool  # the label counts faults or ranks
    label_order: str | Sequence[str]  # labels that are words, worst first; for pairs, the values for a, b and tie
    decimal: str | None  # the decimal mark, "." or ","
    labels_file: str | os.PathLike[str] | None  # a second file with the labels, joined by id
    sheet: str | None  # the sheet of a workbook, or the list inside a JSON object
    encoding: str | None  # the file's encoding
    separator: str | None  # the CSV separator
    rater: str | None  # the column that says who gave the label
    skip_bad_labels: bool  # leave a row unlabelled if its label cannot be read


@dataclass(frozen=True)
class ReadOptions:
    """`ColumnOptions`, checked and with their defaults. Where several columns are allowed, a str is one."""

    input: Sequence[str] = ()
    output: str | None = None
    context: Sequence[str] = ()
    references: Sequence[str] = ()
    messages: str | None = None
    label: Sequence[str] = ()
    comment: Sequence[str] = ()
    group: str | None = None
    id: str | None = None
    a: str | None = None
    b: str | None = None
    preferred: Sequence[str] = ()
    score_columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    last_reply: bool = False
    lower_is_better: bool = False
    label_order: Sequence[str] = ()
    decimal: str | None = None
    labels_file: str | os.PathLike[str] | None = None
    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    rater: str | None = None
    skip_bad_labels: bool = False

    def __post_init__(self) -> None:
        for name in _SEVERAL:
            given = getattr(self, name)
            if isinstance(given, str):
                given = [part.strip() for part in given.split(",")] if name == "label_order" else [given]
            object.__setattr__(self, name, () if given is None else tuple(map(str, given)))
        if self.labels_file is not None:
            object.__setattr__(self, "labels_file", os.fspath(self.labels_file))
        if self.decimal not in (None, ".", ","):
            raise InputError(f"`decimal` is '.' or ',', not {self.decimal!r}.")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is not an encoding. Try utf-8 or cp1252 for `encoding`.") from None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "ReadOptions":
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in options if name not in known]:
            raise InputError(f"Unknown reading option {unknown[0]!r}. The options are: {', '.join(known)}.")
        return cls(**options)

    def to_dict(self) -> dict[str, Any]:
        """The options that are set, as JSON."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        chosen = {name: list(value) if name in _SEVERAL else value for name, value in values.items() if value}
        return {"format_version": FORMAT_VERSION, **chosen}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "ReadOptions":
        values = dict(saved)
        if values.pop("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise InputError("This column mapping was saved by a newer Steelyard. Upgrade to read it.")
        return cls.of(values)

    def columns(self, role: str) -> tuple[str, ...]:
        """The columns named for a role, whether it takes one or several."""
        given = getattr(self, role)
        return (given,) if isinstance(given, str) else tuple(given or ())


def takes_several(role: str) -> bool:
    return role in _SEVERAL
