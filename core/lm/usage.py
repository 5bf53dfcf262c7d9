"""What a run spent, or is expected to."""

from dataclasses import asdict, dataclass, fields
from typing import Any

from steelyard.core.lm.backend import Price, Reply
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
        """An estimate, which allows for the tokens that a reasoning model will bill and not show."""
        hidden = times * price.reasoning_tokens if price else 0
        tokens = times * prompt_tokens, times * completion_tokens + hidden
        return cls(times, *tokens, cost=price.of(*tokens) if price else None, reasoning_tokens=hidden)

    @classmethod
    def of_reply(cls, reply: Reply, price: Price | None) -> "Usage":
        tokens = reply.prompt_tokens, reply.completion_tokens
        return cls(
            0,
            *tokens,
            cost=price.of(*tokens, reply.cached_tokens, reply.cache_write_tokens) if price else None,
            cached_tokens=reply.cached_tokens,
            cache_write_tokens=reply.cache_write_tokens,
            reasoning_tokens=reply.reasoning_tokens,
        )

    @classmethod
    def of_stored_reply(cls, reply: Reply, price: Price | None) -> "Usage":
        tokens = reply.prompt_tokens + reply.completion_tokens
        return cls(saved_calls=1, saved_tokens=tokens, saved_cost=cls.of_reply(reply, price).cost)

    def add(self, other: "Usage") -> None:
        for field in fields(self):
            mine, theirs = getattr(self, field.name), getattr(other, field.name)
            setattr(self, field.name, None if mine is None or theirs is None else mine + theirs)

    def scaled(self, factor: float) -> "Usage":
        counts = {name: round(value * factor) for name, value in asdict(self).items() if not name.endswith("cost")}
        cost, saved_cost = (amount and amount * factor for amount in (self.cost, self.saved_cost))
        return Usage(**counts, cost=cost, saved_cost=saved_cost)

    def since(self, earlier: "Usage") -> "Usage":
        """What was added after `earlier`, a copy of this one."""
        pairs = ((getattr(self, field.name), getattr(earlier, field.name)) for field in fields(self))
        added: list[Any] = [None if now is None or then is None else now - then for now, then in pairs]
        return Usage(*added)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self) -> str:
        cached = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        hidden = f" ({self.reasoning_tokens:,} for reasoning)" if self.reasoning_tokens else ""
        tokens = f"{self.prompt_tokens:,} prompt{cached} and {self.completion_tokens:,} completion tokens{hidden}"
        return f"{several(self.calls, 'call')}, {tokens}, {_dollars(self.cost)}"

    def summary(self) -> str:
        saved = f"{several(self.saved_calls, 'call')} and {self.saved_tokens:,} tokens"
        worth = f" ({_dollars(self.saved_cost)})" if self.saved_cost else ""
        return f"Spent {self.describe()}." + (f" Stored replies saved {saved}{worth}." if self.saved_calls else "")


def _dollars(amount: float | None) -> str:
    if amount is None:
        return "price unknown"
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:,.2f}"
