"""From the model that the user named to an LM on a scheduler."""

import functools
import logging
import os
from pathlib import Path
from typing import Any, TypeAlias

import dspy

from steelyard.core.errors import InputError
from steelyard.core.lm.backend import Backend, Price
from steelyard.core.lm.batch_apis import batch_api
from steelyard.core.lm.borrowed import BorrowedBackend, without_credentials
from steelyard.core.lm.endpoints import public_endpoint, split_endpoint
from steelyard.core.lm.hosted import HostedBackend
from steelyard.core.lm.litellm_access import is_router, without_alias
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler

logger = logging.getLogger(__name__)

EMBEDDED_CHECKPOINT = "google/flan-t5-large"

ModelChoice: TypeAlias = str | dspy.BaseLM  # or a litellm.Router with one group of models


def configured_model() -> ModelChoice | None:
    """The model of `STEELYARD_LM`, else that of `dspy.context` or `dspy.configure`."""
    return os.environ.get("STEELYARD_LM") or dspy.settings.lm


def default_model() -> ModelChoice:
    return configured_model() or "local"


def model_name(model: ModelChoice) -> str:
    """The name under which a metric records its judge. It never changes meaning, as a bare `local` might."""
    if isinstance(model, dspy.BaseLM):
        return str(model.model)
    if is_router(model):
        return _router_group(model)
    if not isinstance(model, str) or not model.strip():
        raise InputError(f"`lm` must be a model name such as 'openai/gpt-6-luna' or a dspy.LM, not {model!r}.")
    if model == "local":
        return f"local/{EMBEDDED_CHECKPOINT}"
    if model.startswith("local/") and (folder := Path(model.removeprefix("local/")).expanduser()).is_dir():
        return f"local/{folder.resolve()}"
    return without_alias(split_endpoint(model)[0])


def connect(
    model: ModelChoice,
    scheduler: Scheduler,
    *,
    api_base: str | None = None,
    price: tuple[float, float] | None = None,
    trusted: bool = True,
    in_bulk: bool = False,
) -> ScheduledLM | None:
    """Check the model's credentials and price, without calling or loading it. `none` gives None.

    `price` is dollars per million prompt and completion tokens. `trusted=False` marks an `api_base` that only
    a saved file names. `in_bulk` is for a model that will only judge, perhaps a great many rows.
    """
    if model == "none":
        return None
    if price is not None and not (len(price) == 2 and min(price) >= 0):
        raise InputError("`price` takes dollars per million prompt and completion tokens, as in 0.15,0.60.")
    if isinstance(model, str) and split_endpoint(model)[1]:  # `LMOptions` splits the names that the user gave
        raise InputError(f"The name of {model_name(model)} holds an endpoint. Give it as `api_base` instead.")
    backend = _backend(model, api_base, Price(*price) if price else None, trusted, in_bulk)
    if scheduler.budget.max_cost is not None and backend.info.price is None:
        raise InputError(
            f"`max_cost` needs the price of {backend.info.name}, which litellm does not list. "
            "Give `price` in dollars per million prompt and completion tokens, as in 0.15,0.60."
        )
    if scheduler.batch and backend.info.kind == "hosted":
        batch_api(backend)
    if isinstance(model, ScheduledLM):
        return ScheduledLM(backend, scheduler, model.reconnect)
    if model is dspy.settings.lm:
        logger.warning(f"Using {backend.info.address}, the model that DSPy is configured with.")
    settings: dict[str, Any] = {"price": price, "trusted": trusted, "in_bulk": in_bulk}
    reconnect = functools.partial(connect, portable(model), api_base=public_endpoint(api_base), **settings)
    lm = ScheduledLM(backend, scheduler, None if is_router(model) else reconnect)
    if isinstance(model, dspy.BaseLM):
        lm.history = model.history
    return lm


def portable(model: ModelChoice) -> ModelChoice:
    """The same model with no key in it, for pickling."""
    if isinstance(model, str):
        name, url = split_endpoint(model)
        return f"{name}@{public_endpoint(url)}" if url else name
    return model if isinstance(model, ScheduledLM) or is_router(model) else without_credentials(model)


def _router_group(router: Any) -> str:
    if len(groups := set(router.registry().names())) != 1:
        raise InputError(f"A litellm.Router given as `lm` must have one model_name, and this has {len(groups)}.")
    return str(groups.pop())


def _backend(model: ModelChoice, api_base: str | None, price: Price | None, trusted: bool, in_bulk: bool) -> Backend:
    name = model_name(model)
    if isinstance(model, ScheduledLM):
        return model.backend
    if isinstance(model, dspy.BaseLM):
        return BorrowedBackend(model, price)
    if is_router(model):
        return HostedBackend(name, None, price, router=model)
    if not name.startswith("local/"):
        return HostedBackend(name, api_base, price, trusted=trusted, in_bulk=in_bulk)

    from steelyard.core.lm.downloads import local_lm
    from steelyard.core.lm.embedded import EmbeddedBackend
    from steelyard.core.lm.local_chat import LocalChatBackend

    checkpoint = name.removeprefix("local/")
    if checkpoint == EMBEDDED_CHECKPOINT or local_lm(checkpoint).config().get("is_encoder_decoder"):
        return EmbeddedBackend(name, checkpoint)
    return LocalChatBackend(name, checkpoint)
