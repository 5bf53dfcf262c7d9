"""What a run spent, or is expected to."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from steelyard.core.lm.backend import Price
from steelyard.core.wording import several


@dataclass
class Usage:
    calls: int = 0  # every request sent, retries included
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = 0.0  # dollars; None once a model with no known price is used
    saved_calls: int = 0  # answered by the store, or by an identical call in flight
    saved_tokens: int = 0
    saved_cost: float | None = 0.0
    cached_tokens: int = 0  # of the prompt tokens, those read from the provider's cache
    cache_write_tokens: int = 0  # of the prompt tokens, those written to it
    reasoning_tokens: int = 0  # of the completion tokens, those that the reply does not show

    @classmethod
    def of_call(cls, prompt_tokens: int, completion_tokens: int, price: Price | None, times: int = 1) -> "Usage":
        tokens = times * prompt_tokens, times * completion_tokens
        return cls(times, *tokens, cost=price.of(*tokens) if price else None)

    def add(self, other: "Usage") -> None:
        for field in fields(self):
            mine, theirs = getattr(self, field.name), getattr(other, field.name)
            setattr(self, field.name, None if mine is None or theirs is None else mine + theirs)

    def scaled(self, factor: float) -> "Usage":
        calls, prompt, completion = (
            round(n * factor) for n in (self.calls, self.prompt_tokens, self.completion_tokens)
        )
        return Usage(calls, prompt, completion, cost=None if self.cost is None else self.cost * factor)

    def since(self, earlier: "Usage") -> "Usage":
        """What was added after `earlier`, a copy of this one."""
        pairs = ((getattr(self, field.name), getattr(earlier, field.name)) for field in fields(self))
        added: list[Any] = [None if now is None or then is None else now - then for now, then in pairs]
        return Usage(*added)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self) -> str:
        tokens = f"{self.prompt_tokens:,} prompt and {self.completion_tokens:,} completion tokens"
        return f"{several(self.calls, 'call')}, {tokens}, {_dollars(self.cost)}"

    def summary(self) -> str:
        saved = f"{several(self.saved_calls, 'call')} and {self.saved_tokens:,} tokens"
        worth = f" ({_dollars(self.saved_cost)})" if self.saved_cost else ""
        return f"Spent {self.describe()}. Stored replies saved {saved + worth if self.saved_calls else 'nothing'}."


def _dollars(amount: float | None) -> str:
    if amount is None:
        return "price unknown"
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:,.2f}"
