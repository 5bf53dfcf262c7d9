"""A concurrency limit that finds what the provider allows."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class AdaptiveLimit:
    """Halves on a rate limit or a time-out, and grows by one for each full round of successes."""

    def __init__(self, ceiling: int) -> None:
        self.ceiling = ceiling
        self.limit = float(ceiling)
        self._active = 0
        self._era = 0
        self._waiting: deque[asyncio.Event] = deque()

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[int]:
        """Hold one slot, first come first served. Yields the era to pass to `rate_limited`."""
        turn = asyncio.Event()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn.wait()
            yield self._era
        finally:
            if turn.is_set():
                self._active -= 1
            else:
                self._waiting.remove(turn)
            self._admit()

    def succeeded(self) -> None:
        self.limit = min(self.ceiling, self.limit + 1 / self.limit)

    def rate_limited(self, era: int) -> None:
        # Calls sent together are refused together, and count as one signal.
        if era == self._era:
            self._era += 1
            self.limit = max(1.0, 0.5 * min(self.limit, self._active))

    def _admit(self) -> None:
        while self._waiting and self._active < int(self.limit):
            self._active += 1
            self._waiting.popleft().set()
