"""What the scheduler needs from a model, hosted or local."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Protocol

import msgspec

# An OpenAI chat request without its model. Local models also take `choices`, the only answers allowed,
# and `prefill`, the text that the answer continues.
Call = Mapping[str, Any]
Token = tuple[str, Mapping[str, float]]  # its text, and the log probability of each alternative
ModelKind = Literal["hosted", "local-chat", "local-yes-no"]
Reasoning = Literal["unknown", "never", "on request", "by default"]

_DIGIT = re.compile(r"\d")


@dataclass(frozen=True, slots=True)
class Price:
    """Dollars per million tokens."""

    prompt: float
    completion: float
    cached_prompt: float | None = None
    cache_write: float | None = None
    reasoning_tokens: int = 0  # for estimates: the hidden tokens that each call is expected to add to its bill

    def of(self, prompt_tokens: float, completion_tokens: float, cached: float = 0, written: float = 0) -> float:
        """`cached` and `written` are the prompt tokens that were read from the provider's cache and written to it."""
        reading = self.prompt if self.cached_prompt is None else self.cached_prompt
        writing = self.cache_write or self.prompt
        prompt = (prompt_tokens - cached - written) * self.prompt + cached * reading + written * writing
        return (prompt + completion_tokens * self.completion) / 1e6

    def in_batch(self) -> "Price":
        """OpenAI and Anthropic both charge half."""
        cached, written = (rate and rate / 2 for rate in (self.cached_prompt, self.cache_write))
        return Price(self.prompt / 2, self.completion / 2, cached, written, self.reasoning_tokens)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    truncated: bool = False
    tokens: tuple[Token, ...] = ()  # empty when the model returned no probabilities
    tool_calls: tuple[Mapping[str, str], ...] = ()  # id, name, and arguments as JSON text
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    thinking: Mapping[str, Any] | None = None  # message fields that must go back with this reply's tool calls
    refusal: str = ""  # why the provider withheld its answer

    def to_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Reply":
        return msgspec.convert(saved, cls)


@dataclass(frozen=True)
class ModelInfo:
    name: str
    kind: ModelKind = "hosted"
    endpoint: str | None = None  # without credentials
    price: Price | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # the user's own generation options
    secrets: tuple[str, ...] = field(default=(), repr=False)
    credentials_hint: str = "Check the provider's API key."
    reasoning: Reasoning = "unknown"

    @property
    def address(self) -> str:
        return f"{self.name} at {self.endpoint}" if self.endpoint else self.name


class Backend(Protocol):
    info: ModelInfo

    async def send(self, call: Call) -> Reply:
        """Make one attempt. A provider's failure raises `failures.ProviderFault`."""
        ...


def keep_digit_alternatives(
    entries: Iterable[Any], alternatives: Callable[[Any], Mapping[str, float]]
) -> tuple[Token, ...]:
    """Join each run of entries whose `token` holds no digit, as only a score's alternatives are ever read."""
    kept: list[Token] = []
    run: list[str] = []
    for entry in entries:
        if entry.token.isalpha() or not _DIGIT.search(entry.token):
            run.append(entry.token)
            continue
        if run:
            kept.append(("".join(run), {}))
            run = []
        kept.append((entry.token, {text: log for text, log in alternatives(entry).items() if math.isfinite(log)}))
    return (*kept, ("".join(run), {})) if run else tuple(kept)


def estimate_tokens(text: str) -> int:
    """Close enough for budgets in any script, with no tokenizer to download."""
    return len(text.encode("utf-8", "replace")) // 4 + 1
