"""What the two kinds of local model share."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from steelyard.core.lm.backend import Call, ModelInfo, ModelKind, Price, Reply
from steelyard.core.lm.loop import renew_after_fork
from steelyard.core.parallel import ContextPool


class LocalBackend(ABC):
    """Loads its model on the first call that the store cannot answer, and runs it off the event loop."""

    def __init__(self, name: str, checkpoint: str, kind: ModelKind, threads: int) -> None:
        self.checkpoint = checkpoint
        self.info = ModelInfo(name, kind, price=Price(0.0, 0.0), reasoning="never")
        self._threads = threads
        self._inherited: list[Any] = []
        self.after_fork()
        renew_after_fork(self)

    def after_fork(self) -> None:
        # The parent's model is kept but not used: freeing it would wait for threads that the child does not have.
        self._inherited.append(getattr(self, "_model", None))
        self._pool = ContextPool(self._threads)
        self._loading = threading.Lock()
        self._loaded = False

    def load(self) -> None:
        with self._loading:
            if not self._loaded:
                self._load()
                self._loaded = True

    async def send(self, call: Call) -> Reply:
        cancelled = threading.Event()

        def run() -> Reply:
            self.load()
            return self._answer(call, cancelled)

        try:
            return await asyncio.wrap_future(self._pool.submit(run))
        finally:
            cancelled.set()

    @abstractmethod
    def _load(self) -> None: ...

    @abstractmethod
    def _answer(self, call: Call, cancelled: threading.Event) -> Reply: ...


def choice_reply(logits: Mapping[str, float], prompt_tokens: int) -> Reply:
    """The likeliest of the allowed answers, with the probabilities of all of them."""
    total = np.logaddexp.reduce(list(logits.values()))
    alternatives = {choice: float(logit - total) for choice, logit in logits.items()}
    best = max(alternatives, key=alternatives.__getitem__)
    return Reply(best, tokens=((best, alternatives),), prompt_tokens=prompt_tokens, completion_tokens=1)
