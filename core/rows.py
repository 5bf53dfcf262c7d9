"""What gets rated: a row of text or a transcript, and a pair of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
LabelKind = Literal["numeric", "thumbs"]


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: Mapping[str, Any] | str  # a string only when the arguments are not a JSON object
    id: str = ""

    def __str__(self) -> str:
        if isinstance(self.arguments, str):
            return f"{self.name}({self.arguments})"
        return f"{self.name}({json.dumps(dict(self.arguments), ensure_ascii=False, default=str)})"


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""  # on a tool result: the call it answers
    is_error: bool = False  # on a tool result: the source marked it as failed

    def __str__(self) -> str:
        lines = [f"{self.role}: {self.content}"] if self.content or not self.tool_calls else []
        return "\n".join([*lines, *(f"{self.role} calls {call}" for call in self.tool_calls)])


@dataclass(frozen=True, slots=True)
class Row:
    """One output to rate. Metrics may read the first six fields and nothing else."""

    input: str = ""
    output: str = ""
    context: str = ""
    references: tuple[str, ...] = ()
    messages: tuple[Message, ...] = ()  # when present, the label rates this whole conversation
    scores: Mapping[str, float | None] = field(default_factory=dict)  # columns the user offered as candidates
    label: float | None = None  # higher is better; thumbs are 0 and 1
    ratings: tuple[float, ...] = ()  # each rater's label, when `label` is the mean of several
    comment: str = ""
    group: str = ""
    id: str = ""
    pair: str = ""  # when learning: the pair that this row is a side of, so that its label is only relative
    chosen: bool = False  # `steelyard label` picked it for what it would teach, and not at random
    raters: tuple[str, ...] = ()  # who gave each of `ratings`, or the one who gave `label`; "" is unknown

    @classmethod
    def from_messages(cls, messages: Sequence[Message], *, last_reply: bool = False, **fields: Any) -> "Row":
        """A row for a conversation, or with `last_reply` for its final assistant turn alone.

        A whole conversation also gets the user's turns as `input` and the assistant's as `output`,
        so that text metrics apply to it.
        """
        if last_reply:
            last = max((i for i, turn in enumerate(messages) if turn.role == "assistant"), default=len(messages))
            reply = [text for turn in messages[last : last + 1] for text in (turn.content, *map(str, turn.tool_calls))]
            return cls(input="\n".join(map(str, messages[:last])), output="\n".join(filter(None, reply)), **fields)

        def said_by(role: Role) -> str:
            return "\n".join(turn.content for turn in messages if turn.role == role and turn.content)

        return cls(input=said_by("user"), output=said_by("assistant"), messages=tuple(messages), **fields)


@dataclass(frozen=True, slots=True)
class Pair:
    """Two outputs for one input, and which is better."""

    a: Row
    b: Row
    preferred: Literal["a", "b", "tie"] | None = None
    votes: tuple[Literal["a", "b", "tie"], ...] = ()  # each rater's choice, when there are several
    group: str = ""
    id: str = ""
