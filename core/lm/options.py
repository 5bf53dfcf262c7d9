"""The settings that every command which spends has in common."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from steelyard.core.lm.connect import ModelChoice, connect, default_model, model_name
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler


class ModelOptions(TypedDict, total=False):
    """The keywords of every function that calls a model. docs/providers.md explains them."""

    api_base: str | None  # the model's endpoint, for a server of your own or a proxy
    concurrency: int | None  # most calls at once
    max_cost: float | None  # dollars
    max_calls: int | None
    price: tuple[float, float] | None  # dollars per million prompt and completion tokens
    timeout: float | None  # seconds to wait for one reply
    reasoning_effort: str | None  # none, minimal, low, medium, high or xhigh


@dataclass(frozen=True)
class LMOptions:
    lm: ModelChoice | None = None
    api_base: str | None = None
    concurrency: int | None = None
    max_cost: float | None = None
    max_calls: int | None = None
    price: tuple[float, float] | None = None  # dollars per million prompt and completion tokens
    timeout: float | None = None
    reasoning_effort: str | None = None
    batch: bool = False

    @classmethod
    def take_from(cls, keywords: dict[str, Any]) -> "LMOptions":
        """Remove these settings from `keywords`, which may hold others too."""
        return cls(**{field.name: keywords.pop(field.name) for field in fields(cls) if field.name in keywords})

    def scheduler(self) -> Scheduler:
        return Scheduler(self.concurrency, self.max_calls, self.max_cost, self.timeout)

    def connect(self, scheduler: Scheduler, roles: Mapping[str, ModelChoice | None]) -> dict[str, ScheduledLM | None]:
        """An LM for each role, which is `lm` unless the role names its own.

        `api_base` belongs to the provider of the first hosted model, so no other provider's key is sent there.
        """
        main = default_model() if self.lm is None else self.lm
        chosen = {role: main if model is None else model for role, model in roles.items()}
        providers = [_provider(model) for model in (main, *chosen.values())]
        owner = next((provider for provider in providers if provider not in ("local", "none")), None)
        connected: dict[int | str, ScheduledLM | None] = {}
        for model in chosen.values():
            if (key := _identity(model)) not in connected:
                api_base = self.api_base if _provider(model) == owner else None
                connected[key] = connect(model, scheduler, api_base=api_base, price=self.price)
        return {role: connected[_identity(model)] for role, model in chosen.items()}


def _provider(model: ModelChoice) -> str:
    return model_name(model).partition("/")[0]


def _identity(model: ModelChoice) -> int | str:
    return model_name(model) if isinstance(model, str) else id(model)
