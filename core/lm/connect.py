"""From what the user typed after `--lm` to an LM on a scheduler."""

import os
from pathlib import Path
from typing import TypeAlias

import dspy

from steelyard.core.errors import InputError
from steelyard.core.lm.backend import Backend, Price
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler

EMBEDDED_CHECKPOINT = "google/flan-t5-large"

ModelChoice: TypeAlias = str | dspy.BaseLM


def configured_model() -> ModelChoice | None:
    """The model of `STEELYARD_LM`, else that of `dspy.context` or `dspy.configure`."""
    return os.environ.get("STEELYARD_LM") or dspy.settings.lm


def default_model() -> ModelChoice:
    return configured_model() or "local"


def model_name(model: ModelChoice) -> str:
    """The name under which a metric records its judge. It never changes meaning, as a bare `local` might."""
    if isinstance(model, dspy.BaseLM):
        return str(model.model)
    if not isinstance(model, str) or not model.strip():
        raise InputError(f"lm must be a model name such as 'openai/gpt-4o-mini' or a dspy.LM, not {model!r}.")
    if model == "local":
        return f"local/{EMBEDDED_CHECKPOINT}"
    if model.startswith("local/") and (folder := Path(model.removeprefix("local/")).expanduser()).is_dir():
        return f"local/{folder.resolve()}"
    return model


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
        raise InputError("--price takes dollars per million prompt and completion tokens, as in 0.15,0.60.")
    backend = _backend(model, api_base, Price(*price) if price else None, trusted, in_bulk)
    if scheduler.budget.max_cost is not None and backend.info.price is None:
        raise InputError(
            f"--max-cost needs the price of {backend.info.name}, which litellm does not list. "
            "Give dollars per million prompt and completion tokens, as in --price 0.15,0.60."
        )
    return ScheduledLM(backend, scheduler)


def _backend(model: ModelChoice, api_base: str | None, price: Price | None, trusted: bool, in_bulk: bool) -> Backend:
    name = model_name(model)
    if isinstance(model, ScheduledLM):
        return model.backend
    if isinstance(model, dspy.BaseLM):
        from steelyard.core.lm.borrowed import BorrowedBackend

        return BorrowedBackend(model, price)
    if not name.startswith("local/"):
        from steelyard.core.lm.hosted import HostedBackend

        return HostedBackend(name, api_base, price, trusted=trusted, in_bulk=in_bulk)

    from steelyard.core.lm.downloads import model_config
    from steelyard.core.lm.embedded import EmbeddedBackend
    from steelyard.core.lm.local_chat import LocalChatBackend

    checkpoint = name.removeprefix("local/")
    if checkpoint == EMBEDDED_CHECKPOINT or model_config(checkpoint).get("is_encoder_decoder"):
        return EmbeddedBackend(name, checkpoint)
    return LocalChatBackend(name, checkpoint)
