"""The settings that every command which spends has in common."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, TypedDict

from steelyard.core.lm.connect import ModelChoice, connect, default_model, model_name, portable
from steelyard.core.lm.endpoints import has_nowhere_to_go, public_endpoint, split_endpoint
from steelyard.core.lm.litellm_access import is_router
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler

logger = logging.getLogger(__name__)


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
        limits = self.concurrency, self.max_calls, self.max_cost, self.timeout
        return Scheduler(*limits, self.reasoning_effort, self.batch)

    def connect(self, scheduler: Scheduler, roles: Mapping[str, ModelChoice | None]) -> dict[str, ScheduledLM | None]:
        """An LM for each role, which is `lm` unless the role names its own."""
        return Connector(self, scheduler).roles(roles)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no key. The process that opens it uses the keys in its own environment."""
        if is_router(self.lm):
            raise TypeError("A litellm.Router holds keys, so it is not pickled. Name the model instead.")
        return {**vars(self), "lm": self.lm and portable(self.lm), "api_base": public_endpoint(self.api_base)}

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes, and a copy in this process keeps its keys


class Connector:
    """Connects the models of one run, so that a key goes only where the user sent it.

    MODEL@URL goes to its own URL. `api_base` serves the provider of the first hosted model, and any later model that
    can be reached nowhere else. An endpoint that only a saved file names gets no key.
    """

    def __init__(self, options: LMOptions, scheduler: Scheduler) -> None:
        self._options, self._scheduler = options, scheduler
        self._connected: dict[int | str, ScheduledLM | None] = {}
        self._provider_of_api_base = _provider(options.lm)
        self._given = {public_endpoint(options.api_base): options.api_base}  # the URLs that the user typed

    def roles(self, roles: Mapping[str, ModelChoice | None]) -> dict[str, ScheduledLM | None]:
        main = default_model() if self._options.lm is None else self._options.lm
        self._provider_of_api_base = self._provider_of_api_base or _provider(main)
        return {role: self.named(main if model is None else model) for role, model in roles.items()}

    def named(self, model: ModelChoice) -> ScheduledLM | None:
        """A model that the user named."""
        identity = model if isinstance(model, str) else id(model)
        if identity not in self._connected:
            self._connected[identity] = self._connect(model, in_bulk=False)
        return self._connected[identity]

    def saved(self, model: str, endpoint: str | None) -> ScheduledLM | None:
        """The judge that a saved file records. `api_base` replaces its endpoint, unless it serves another model."""
        served = {lm.model for lm in self._connected.values() if lm and self._serves(lm)}
        unclaimed = self._provider_of_api_base in (None, _provider(model)) and (not served or model in served)
        given = self._given.get(endpoint) if endpoint else None
        if self._options.api_base and unclaimed:
            self._provider_of_api_base = _provider(model)
            given = self._options.api_base
        settings: dict[str, Any] = {"price": self._options.price, "in_bulk": True}
        return connect(model, self._scheduler, api_base=given or endpoint, trusted=bool(given), **settings)

    def judge(self, model: str | None, endpoint: str | None) -> ScheduledLM | None:
        """For a saved metric alone: `lm` if the user gave one, at the recorded endpoint if it is the recorded model."""
        chosen = self._options.lm
        if chosen is None or (_provider(chosen) and model_name(chosen) == model):
            return self.saved(model or "none", endpoint)
        return self._connect(chosen, in_bulk=True)

    def _connect(self, model: ModelChoice, in_bulk: bool) -> ScheduledLM | None:
        name, url = split_endpoint(model) if isinstance(model, str) else (model, None)
        if url:
            self._given[public_endpoint(url)] = url
        elif self._options.api_base and (provider := _provider(model)):
            self._provider_of_api_base = self._provider_of_api_base or provider
            if provider == self._provider_of_api_base or has_nowhere_to_go(model_name(model)):
                url = self._options.api_base
            else:
                logger.warning(f"{name} uses its provider's own endpoint. To send it elsewhere, write {name}@URL.")
        return connect(name, self._scheduler, api_base=url, price=self._options.price, in_bulk=in_bulk)

    def _serves(self, lm: ScheduledLM) -> bool:
        return lm.info.endpoint == public_endpoint(self._options.api_base)


def _provider(model: ModelChoice | None) -> str | None:
    """None for a model to which `api_base` cannot apply."""
    if not isinstance(model, str) or split_endpoint(model)[1]:
        return None
    provider = model_name(model).partition("/")[0]
    return None if provider in ("local", "none") else provider
