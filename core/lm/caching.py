"""Providers' prompt caches: which prefixes they keep, and letting one call fill the cache before the rest read it."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from steelyard.core.lm.backend import Call, ModelInfo, estimate_tokens
from steelyard.core.lm.litellm_access import is_claude, listing

LIFETIME = 240.0  # seconds; providers keep an unused prefix for about five minutes
LONGEST_WAIT = 20.0
USUAL_LEAST_TOKENS = 1024  # of a prefix, for most providers to cache it


def prefix_of(call: Call) -> str:
    """The text that many calls share: the system message."""
    first = call["messages"][0]
    return first["content"] if first["role"] == "system" and isinstance(first["content"], str) else ""


@functools.lru_cache(maxsize=64)
def least_cached_tokens(model: str) -> int:
    return int(listing(model).get("prompt_cache_min_tokens") or USUAL_LEAST_TOKENS)


def cacheable_tokens(model: ModelInfo, call: Call) -> int:
    tokens = estimate_tokens(prefix_of(call))
    return tokens if model.kind == "hosted" and tokens >= least_cached_tokens(model.name) else 0


def with_cache_mark(messages: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Most providers cache a repeated prefix unasked. Anthropic's models do so only where it is marked."""
    if not (prefix := prefix_of({"messages": messages})):
        return list(messages)
    block = {"type": "text", "text": prefix, "cache_control": {"type": "ephemeral"}}
    return [{"role": "system", "content": [block]}, *messages[1:]]


class CacheWarmer:
    """Calls that arrive together all miss the cache, and on Anthropic's models each pays extra to write it."""

    def __init__(self) -> None:
        self._prefixes: dict[int, tuple[asyncio.Event, float]] = {}  # whether it is warm, and when it was last used

    @asynccontextmanager
    async def turn(self, model: ModelInfo, call: Call) -> AsyncIterator[None]:
        """The first call with a prefix goes alone. The others enter when it has left."""
        prefix, now = prefix_of(call), time.monotonic()
        # Our count of tokens is rough, so a prefix near the limit is warmed too.
        long_enough = model.kind == "hosted" and estimate_tokens(prefix) > 0.8 * least_cached_tokens(model.name)
        if not prefix or not (long_enough or is_claude(model.name)):
            yield
            return
        key = hash((model.address, prefix))
        warm, used = self._prefixes.get(key, (None, now))
        if warm is None or now - used > LIFETIME:
            warm = asyncio.Event()
            self._prefixes[key] = warm, now
            try:
                yield
            finally:
                warm.set()
            return
        self._prefixes[key] = warm, now
        if not warm.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(warm.wait(), LONGEST_WAIT)
        yield
