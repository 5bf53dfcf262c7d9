"""A `dspy.LM` that the user configured, called as it is but through our scheduler."""

import asyncio
import json
from typing import Any

import dspy
from dspy._vendor.lm15.serde import message_from_dict, message_to_dict
from dspy.clients.backend_selection import CLIENT_KEYS, select_backend
from dspy.clients.requests import build_request, generation_options
from dspy.lm15 import CacheConfig, request_from_openai_chat
from dspy.utils.exceptions import LMError, LMUnexpectedError

from steelyard.core.lm.backend import Call, ModelInfo, Price, Reply, keep_digit_alternatives
from steelyard.core.lm.endpoints import NO_KEY, Endpoint, configured_endpoint, is_free, public_endpoint
from steelyard.core.lm.failures import CallFailed, Fault, ProviderFault, diagnose, redact
from steelyard.core.lm.litellm_access import import_litellm, is_claude, listed_price, listed_reasoning
from steelyard.core.lm.openai_chat import FILTERED

_WHOLE_MESSAGE = "dspy_message"  # a reply with thinking, in DSPy's own form, which keeps the provider's signatures
_CREDENTIALS = ("api_key", "headers", "extra_headers", "extra_query", "azure_ad_token_provider")


class BorrowedBackend:
    def __init__(self, lm: dspy.BaseLM, price: Price | None) -> None:
        self._lm = lm.copy(num_retries=0, cache=False)
        built_in = isinstance(lm.engine, str)
        provider = lm.model.partition("/")[0]
        url = lm.kwargs.get("api_base") or lm.kwargs.get("base_url") or configured_endpoint(provider)
        self.endpoint = Endpoint(provider if built_in else "", url, lm.kwargs.get("api_key"))
        listed = (Price(0.0, 0.0) if is_free(lm.model, url) else listed_price(lm.model)) if built_in else None
        self.info = ModelInfo(
            lm.model,
            endpoint=public_endpoint(url),
            price=price or listed,
            settings=generation_options(lm),
            secrets=tuple(str(value) for key, value in lm.kwargs.items() if key in CLIENT_KEYS and "key" in key),
            credentials_hint="Check the dspy.LM's key. A pickled copy has none: name the model, and export its key.",
            reasoning=listed_reasoning(lm.model) if built_in else "unknown",
        )
        self._cache_mark = _cache_mark(self._lm) if built_in and is_claude(lm.model) else {}

    async def send(self, call: Call) -> Reply:
        options = {name: value for name, value in call.items() if name != "messages"}
        try:
            request = build_request(self._lm, self._prompt(call), {"tools": None, **self._cache_mark, **options})
            # The `ScheduledLM` around this one has already shown the call to history, trackers and callbacks.
            with dspy.context(disable_history=True, usage_tracker=None, callbacks=[]):
                if isinstance(self._lm.engine, str) or self._lm.async_engine is not None:
                    return _read(await self._lm.acall(request))
                return _read(await asyncio.to_thread(self._lm, request))
        except LMUnexpectedError as error:
            raise CallFailed(f"the model raised {redact(str(error), self.info.secrets)}") from error
        except LMError as error:
            raise diagnose(error, self.info.secrets) from None

    def _prompt(self, call: Call) -> Any:
        plain = [{name: value for name, value in turn.items() if name != _WHOLE_MESSAGE} for turn in call["messages"]]
        read = request_from_openai_chat({"model": self._lm.model, "messages": plain})
        whole = iter([turn.get(_WHOLE_MESSAGE) for turn in call["messages"] if turn["role"] == "assistant"])
        messages = [
            message_from_dict(saved) if message.role == "assistant" and (saved := next(whole)) else message
            for message in read.messages
        ]
        return dspy.adapters.Prompt(messages=tuple(messages), system=read.system)


def without_credentials(lm: dspy.BaseLM) -> dspy.BaseLM:
    """A copy to pickle. An endpoint that had a key of its own gets none, and not the environment's in its place."""
    bare = lm.copy()
    had_key = [bare.kwargs.pop(name) for name in _CREDENTIALS if name in bare.kwargs]
    for name in {"api_base", "base_url"} & bare.kwargs.keys():
        bare.kwargs[name] = public_endpoint(bare.kwargs[name])
        if had_key and bare.kwargs[name]:
            bare.kwargs["api_key"] = NO_KEY
    return bare


def _cache_mark(lm: dspy.BaseLM) -> dict[str, Any]:
    """The options that make a Claude model cache the system message, unless the user has chosen their own."""
    if any("cache" in name for name in lm.kwargs):
        return {}
    route = select_backend(lm)
    if route.native and route.resolution.adapter == "AnthropicLM":
        return {"prompt_cache": CacheConfig(prefix="stable")}
    if lm.engine == "lm15" or lm.model.startswith("openai/"):
        return {}
    import_litellm()  # DSPy sends a call with this option through litellm
    return {"cache_control_injection_points": [{"location": "message", "role": "system"}]}


def _read(response: Any) -> Reply:
    if response.finish_reason == "error":
        raise ProviderFault(Fault.TRANSIENT, "the reply ended in an error")
    parts, usage = response.message.parts, response.usage
    thought = response.tool_calls and any(part.type == "thinking" or part.continuation for part in parts)
    refusal = "".join(part.text for part in parts if part.type == "refusal")
    return Reply(
        "".join(part.text for part in parts if part.type == "text").encode(errors="replace").decode(),
        truncated=response.finish_reason == "length",
        tokens=keep_digit_alternatives(
            response.logprobs or (), lambda token: {top.token: top.logprob for top in token.top or [token]}
        ),
        tool_calls=tuple(
            {"id": made.id, "name": made.name, "arguments": json.dumps(made.input)} for made in response.tool_calls
        ),
        prompt_tokens=usage.input_tokens or 0,
        completion_tokens=usage.output_tokens or 0,
        cached_tokens=usage.cache_read_tokens or 0,
        cache_write_tokens=usage.cache_write_tokens or 0,
        reasoning_tokens=usage.reasoning_tokens or 0,
        thinking={_WHOLE_MESSAGE: message_to_dict(response.message)} if thought else None,
        refusal=refusal or (FILTERED if response.finish_reason == "content_filter" else ""),
    )
