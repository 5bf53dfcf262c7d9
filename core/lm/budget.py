"""Caps on calls and dollars that hold however many calls are in flight."""

import asyncio
import json

from steelyard.core.lm.backend import Call, Price, Reply
from steelyard.core.lm.failures import BudgetReached, RunStopped
from steelyard.core.lm.usage import Usage

_RESUME = "Every reply so far is stored: run the same command again to continue."


class Budget:
    """Each attempt reserves the most it could cost, and settles for what it did cost."""

    def __init__(self, max_calls: int | None, max_cost: float | None) -> None:
        self.max_calls = max_calls
        self.max_cost = max_cost
        self.usage = Usage()
        self.priced = Usage()  # the tokens and dollars of models with a price, which one with none cannot blank
        self.open_calls = 0
        self._reserved = 0.0
        self._unconfirmed = 0.0  # timed-out calls, which the provider may yet bill
        self._settled = asyncio.Event()

    @property
    def committed(self) -> float:
        """The most that settled calls can have cost."""
        return (self.usage.cost or 0.0) + self._unconfirmed

    async def reserve(self, call: Call, price: Price | None) -> float:
        worst = 0.0
        if self.max_cost is not None and price is not None:
            worst = _worst_cost(call, price)
            if worst > self.max_cost:
                raise BudgetReached(
                    f"One call could cost up to ${worst:.2g}, which is over `max_cost` {self.max_cost:g}. Raise it."
                )
            while self.committed + self._reserved + worst > self.max_cost:
                if not self.open_calls:
                    raise BudgetReached(f"Stopped before passing `max_cost` {self.max_cost:g}. {_RESUME}")
                self._settled.clear()
                await self._settled.wait()
        if self.max_calls is not None and self.usage.calls >= self.max_calls:
            raise BudgetReached(f"Stopped at `max_calls` {self.max_calls}. {_RESUME}")
        self.usage.calls += 1
        self.open_calls += 1
        self._reserved += worst
        return worst

    def charge(self, reserved: float, reply: Reply, price: Price | None) -> None:
        self._record(Usage.of_reply(reply, price), price)
        self.release(reserved)

    def release(self, reserved: float, *, sent: bool = True, may_be_billed: bool = False) -> None:
        self.usage.calls -= not sent
        self._unconfirmed += reserved if may_be_billed else 0.0
        self.open_calls -= 1
        self._reserved = self._reserved - reserved if self.open_calls else 0.0
        self._settled.set()

    def credit(self, reply: Reply, price: Price | None) -> None:
        """Record a reply that did not have to be bought."""
        self._record(Usage.of_stored_reply(reply, price), price)

    def forget_open_calls(self) -> None:
        """In a forked child, where the parent's calls will never end."""
        self.open_calls, self._reserved, self._settled = 0, 0.0, asyncio.Event()

    def _record(self, usage: Usage, price: Price | None) -> None:
        self.usage.add(usage)
        if price:
            self.priced.add(usage)


def _worst_cost(call: Call, price: Price) -> float:
    max_tokens = call.get("max_tokens") or call.get("max_completion_tokens")
    if max_tokens is None and price.completion:
        raise RunStopped("This model accepts no limit on its reply, so `max_cost` cannot hold. Use `max_calls`.")
    # No tokenizer makes more than one token of a byte; the rest allows for the chat template.
    prompt_tokens = len(json.dumps(call, ensure_ascii=False).encode("utf-8", "replace")) + 100
    return price.of(prompt_tokens, max_tokens or 0, written=prompt_tokens)
