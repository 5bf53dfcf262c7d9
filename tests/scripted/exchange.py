"""A request and its outcomes, apart from any wire format."""

import hashlib
import re
from dataclasses import dataclass, field, replace

# Words in pieces of up to eight letters, single digits and runs of punctuation: near a real tokenizer on English.
_TOKEN = re.compile(r"\s?[A-Za-z]{1,8}|\s?\d|\s?[!-/:-@\[-`{-~]{1,3}|\s+|.", re.DOTALL)


@dataclass
class Asked:
    path: str
    headers: dict
    body: dict
    messages: list  # OpenAI chat shape, with text content
    room: int | None
    wants_logprobs: bool

    @property
    def text(self):
        return "\n".join(message.get("content") or "" for message in self.messages)


@dataclass
class Answer:
    text: str | None
    truncated: bool = False
    reasoning: str | None = None
    tool_calls: list = field(default_factory=list)  # (name, arguments)
    hidden_tokens: int = 0  # reasoning that is billed and not shown
    filtered: bool = False

    def within(self, room):
        pieces = tokenize(self.text or "")
        return replace(self, text="".join(pieces[:room]), truncated=True) if room and len(pieces) > room else self


@dataclass
class Refusal:
    status: int
    message: str
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Raw:
    """Exactly this body, which is JSON unless it is bytes."""

    body: object
    status: int = 200


@dataclass
class Bill:
    prompt: int
    completion: int
    cached: int = 0
    written: int = 0
    hidden: int = 0


class Drop:
    """Close the connection without a reply."""


def tokenize(text):
    return _TOKEN.findall(text)


def count_tokens(text):
    return len(tokenize(text))


def chance(*keys):
    """A number in [0, 1) that depends only on `keys`."""
    return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:6]) / 2**48
