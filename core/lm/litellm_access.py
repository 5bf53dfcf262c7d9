"""litellm, imported only when it is needed and left as it was found."""

import functools
import importlib
import importlib.machinery
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import Any

import msgspec

from steelyard.core.lm.backend import Price, Reasoning

_MODEL_LIST = "model_prices_and_context_window_backup.json"
_NO_DOWNLOADS = ("LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS")
_CUSTOM_SETTINGS = (
    *("callbacks", "input_callback", "success_callback", "failure_callback"),
    *("_async_input_callback", "_async_success_callback", "_async_failure_callback", "pre_call_rules", "cache"),
    *("model_alias_map", "model_fallbacks", "custom_provider_map", "use_litellm_proxy", "max_budget"),
    *("api_key", "openai_key", "api_base", "organization", "headers", "aclient_session"),
)
_quiet_callers: list[bool] = []


@functools.cache
def import_litellm() -> Any:
    """Import it without its downloads of a price list and of Anthropic's beta headers."""
    ours = [name for name in _NO_DOWNLOADS if name not in os.environ]
    os.environ.update(dict.fromkeys(ours, "True"))
    try:
        module = importlib.import_module("litellm")
        module.acompletion  # noqa: B018 - DSPy may have left a lazy stand-in, which loads on first use
        # The headers would otherwise be fetched by the first call to Anthropic, after the variable is gone.
        importlib.import_module("litellm.anthropic_beta_headers_manager").get_provider_name("anthropic")
        return module
    finally:
        for name in ours:
            del os.environ[name]


@contextmanager
def quiet_litellm() -> Iterator[Any]:
    """litellm prints advice to standard output on every error. The last caller out restores its setting."""
    litellm = import_litellm()
    _quiet_callers.append(litellm.suppress_debug_info)
    litellm.suppress_debug_info = True
    try:
        yield litellm
    finally:
        litellm.suppress_debug_info = _quiet_callers.pop()


def is_customised() -> bool:
    """Whether the user's program has set litellm up, or wrapped it, so that every call should pass through it."""
    if not _is_imported():
        return "USE_LITELLM_PROXY" in os.environ
    litellm = import_litellm()
    entry = litellm.acompletion  # a wrapper copies a function's name and module, but not those of its globals
    wrapped = type(entry) is not FunctionType or not entry.__globals__["__name__"].startswith("litellm.")
    return wrapped or "USE_LITELLM_PROXY" in os.environ or any(getattr(litellm, s, None) for s in _CUSTOM_SETTINGS)


def without_alias(model: str) -> str:
    return str(import_litellm().model_alias_map.get(model, model)) if _is_imported() else model


def is_router(model: Any) -> bool:
    return _is_imported() and isinstance(model, import_litellm().Router)


def is_claude(model: str) -> bool:
    """By any route: Anthropic's own, Bedrock, Vertex, OpenRouter or a gateway."""
    return "claude" in model.lower() or model.startswith("anthropic/")


def listed_reasoning(model: str) -> Reasoning:
    entry = listing(model)
    if not entry.get("supports_reasoning"):
        return "never" if entry else "unknown"
    if is_claude(model):
        unasked = entry.get("thinking_on_by_default") or entry.get("thinking_always_on")
    else:
        unasked = entry.get("default_reasoning_effort") != "none"
    return "by default" if unasked else "on request"


def listing(model: str) -> Mapping[str, Any]:
    """What litellm's list of models says of `model`, if anything."""
    provider, _, name = model.replace("/responses/", "/").partition("/")
    if entry := _entry(f"{provider}/{name}" if name else provider):
        return entry
    entry = _entry(name)
    return entry if entry.get("litellm_provider", "").startswith(provider) else {}


def listed_price(model: str) -> Price | None:
    entry = listing(model)
    if "input_cost_per_token" not in entry or "output_cost_per_token" not in entry:
        return None
    cached, written = entry.get("cache_read_input_token_cost"), entry.get("cache_creation_input_token_cost")
    prompt, completion = entry["input_cost_per_token"] * 1e6, entry["output_cost_per_token"] * 1e6
    return Price(prompt, completion, cached and cached * 1e6, written and written * 1e6)


def _is_imported() -> bool:
    return "litellm.main" in sys.modules


def _entry(name: str) -> Mapping[str, Any]:
    """Importing litellm takes four seconds, so until then its list is read from disk."""
    if _is_imported() or not _shipped_list():
        return dict(import_litellm().model_cost.get(name, {}))
    return dict(msgspec.json.decode(_shipped_list().get(name, b"{}")))


@functools.cache
def _shipped_list() -> dict[str, msgspec.Raw]:
    spec = importlib.machinery.PathFinder.find_spec("litellm")
    path = Path(spec.origin).with_name(_MODEL_LIST) if spec and spec.origin else None
    return msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw]) if path and path.is_file() else {}
