"""OpenAI's chat format: reading a completion, and the short way to an endpoint that speaks it.

litellm takes four seconds to import and 10 ms of CPU a call, and over 100 ms to build objects for the token
probabilities of a panel's reply. That would set the pace of scoring, so such calls are posted directly.
"""

import asyncio
import atexit
import functools
import json
import os
import re
import ssl
import urllib.request
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import certifi
import msgspec

from steelyard.core.lm.backend import Call, Reply, estimate_tokens, keep_digit_alternatives
from steelyard.core.lm.endpoints import NO_KEY, Endpoint
from steelyard.core.lm.failures import Fault, ProviderFault, diagnose, diagnose_body, retry_after
from steelyard.core.lm.litellm_access import listing
from steelyard.core.lm.loop import background_loop

FILTERED = "its content filter stopped the reply"
_THINKING_FIELDS = ("reasoning_content", "reasoning_details", "reasoning_items", "thinking_blocks")
_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_FILTER_ENDINGS = re.compile("filter|refusal|safety|guardrail|prohibited|sensitive|recitation|blocklist|spii")


class _Alternative(msgspec.Struct, gc=False):
    token: str
    logprob: float | None = None  # llama.cpp writes null for a probability of zero


class _Entry(_Alternative, gc=False):
    top_logprobs: msgspec.Raw = msgspec.Raw(b"null")  # left unread unless the token could be a score

    def alternatives(self) -> dict[str, float]:
        listed = _decode_alternatives(self.top_logprobs) or [self]
        return {one.token: one.logprob for one in listed if one.logprob is not None}


class _Logprobs(msgspec.Struct):
    content: list[_Entry] | None = None


class _Choice(msgspec.Struct):
    message: dict[str, Any] | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: Any = None


class _Completion(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


_decode_alternatives = msgspec.json.Decoder(list[_Alternative] | None).decode
_decode_completion = msgspec.json.Decoder(_Completion).decode


def read_completion(body: bytes, call: Call, secrets: Iterable[str] = ()) -> Reply:
    """Raises a `ProviderFault` if the body is an error, whatever its status was."""
    try:
        return _read(body, call, secrets)
    except ValueError:  # msgspec is fast but strict: it refuses -Infinity and lone surrogates
        try:
            return _read(strict_json(json.loads(body.decode(errors="replace"))), call, secrets)
        except ValueError as error:
            raise ProviderFault(Fault.TRANSIENT, f"the reply is not a chat completion ({error})") from None


def strict_json(value: Any) -> bytes:
    """With null for an infinite number and ? for a lone surrogate."""
    finite = json.loads(json.dumps(value, default=str), parse_constant=lambda _: None)
    return json.dumps(finite, ensure_ascii=False).encode(errors="replace")


def _read(body: bytes, call: Call, secrets: Iterable[str]) -> Reply:
    completion = _decode_completion(body)
    choice = completion.choices[0] if completion.choices else _Choice()
    if error := completion.error or choice.error:
        raise diagnose_body(error, secrets=secrets)
    if completion.choices is None:  # an error in some other shape
        raise diagnose_body(body.decode(errors="replace"), secrets=secrets)
    ending, message, usage = (choice.finish_reason or "").lower(), choice.message or {}, completion.usage or {}
    refusal = message.get("refusal") or (message.get("provider_specific_fields") or {}).get("refusal")
    refusal = refusal or (FILTERED if _FILTER_ENDINGS.search(ending) else "")
    if "context_window" in ending:
        raise ProviderFault(Fault.OVERFLOW, "the prompt and reply filled the model's context")
    if not refusal and (choice.message is None or ending == "error"):
        raise ProviderFault(Fault.TRANSIENT, "the reply held no message")
    text = _text(message.get("content"))
    tool_calls = tuple(_tool_call(made, place, call) for place, made in enumerate(message.get("tool_calls") or ()))
    thinking = {name: message[name] for name in _THINKING_FIELDS if message.get(name)}
    prompt, written = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    prompt_tokens = usage.get("prompt_tokens") or estimate_tokens(str(call["messages"]))
    shown = usage.get("completion_tokens") or estimate_tokens(text)
    # xAI and Gemini bill reasoning that only their total includes.
    uncounted = max(0, (usage.get("total_tokens") or 0) - prompt_tokens - shown)
    return Reply(
        text,
        # Not every route passes on why a reply ended.
        truncated=ending == "length" or shown == (call.get("max_tokens") or call.get("max_completion_tokens")),
        tokens=keep_digit_alternatives((choice.logprobs and choice.logprobs.content) or [], _Entry.alternatives),
        tool_calls=tool_calls,
        prompt_tokens=prompt_tokens,
        completion_tokens=shown + uncounted,
        cached_tokens=prompt.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
        cache_write_tokens=usage.get("cache_creation_input_tokens") or prompt.get("cache_write_tokens") or 0,
        reasoning_tokens=written.get("reasoning_tokens") or uncounted,
        thinking=thinking if thinking and tool_calls else None,
        refusal=refusal,
    )


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return str(content or "")
    blocks = ({"text": block} if isinstance(block, str) else block for block in content)
    return "".join(block.get("text") or "" for block in blocks if block.get("type", "text") in ("text", "output_text"))


def _tool_call(made: dict[str, Any], place: int, call: Call) -> dict[str, str]:
    function = made.get("function") or {}
    arguments = function.get("arguments") or "{}"
    return {
        "id": made.get("id") or f"call_{len(call['messages'])}_{place}",
        "name": function.get("name") or "unnamed",
        "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
    }


@functools.lru_cache(maxsize=64)
def needs_no_translation(model: str) -> bool:
    """litellm renames parameters, or changes the route, only for OpenAI's reasoning and special models."""
    if not model.startswith("openai/") or "/responses/" in model:
        return False
    entry = listing(model)
    return entry.get("mode", "chat") == "chat" and not entry.get("supports_reasoning")


async def post_chat(model: str, endpoint: Endpoint, call: Call) -> bytes:
    settings, secrets = endpoint.client_settings, endpoint.secrets
    url, proxy = _route(settings.get("api_base", "https://api.openai.com/v1"))
    key = endpoint.key or os.environ.get(f"{endpoint.provider.upper()}_API_KEY") or NO_KEY
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    headers |= {header: os.environ[name] for name, header in _ACCOUNT_HEADERS.items() if os.environ.get(name)}
    headers |= settings.get("extra_headers", {})
    body = msgspec.json.encode({"model": model.removeprefix(f"{endpoint.provider}/"), **call})
    try:
        async with _session(background_loop()).post(url, data=body, headers=headers, proxy=proxy) as response:
            content = await response.read()
    except aiohttp.ClientError as error:
        raise diagnose(error, secrets) from None
    if response.status >= 400:
        raise diagnose_body(content.decode(errors="replace"), response.status, secrets, retry_after(response.headers))
    return content


@functools.cache
def _route(api_base: str) -> tuple[str, str | None]:
    """The URL, and the proxy that the environment names for it."""
    parts = urlsplit(api_base)
    proxies = {} if urllib.request.proxy_bypass(parts.netloc) else urllib.request.getproxies()
    url = parts._replace(path=f"{parts.path.rstrip('/')}/chat/completions").geturl()
    return url, proxies.get(parts.scheme) or proxies.get("all")


@functools.cache
def _session(loop: asyncio.AbstractEventLoop) -> aiohttp.ClientSession:
    """One for each process, as its loop is. The scheduler owns concurrency and time-outs."""
    # aiohttp has read the system's certificates already, but some builds of Python find none.
    connector = aiohttp.TCPConnector(limit=0, ssl=bool(ssl.get_default_verify_paths().cafile) or _with_certifi())
    session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())

    def close(owner: int) -> None:
        if os.getpid() == owner:  # not in a forked child, where the parent's loop never runs
            asyncio.run_coroutine_threadsafe(session.close(), loop).result()

    atexit.register(close, os.getpid())
    return session


def _with_certifi() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context
