"""The JSONL file of preference pairs that `synthesize` writes and `audit` reads."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from steelyard.core.errors import InputError
from steelyard.core.journal import FORMAT_VERSION, LineAppender, first_line, read_lines
from steelyard.core.reading.cells import CellError
from steelyard.core.reading.transcripts import read_transcript
from steelyard.core.rows import Message, Pair, Row

Side = str | tuple[Message, ...]


@dataclass(frozen=True, kw_only=True)
class PairRecord:
    """One line. A judge may see `a`, `b`, `input`, `context` and the criterion, so nothing else belongs in those."""

    id: str
    group: str
    a: Side
    b: Side
    preferred: Literal["a", "b", "tie"]
    input: str = ""  # beside sides that are strings
    context: str = ""  # what both sides were given: the agent's tools and policy
    criterion: str = ""
    criterion_description: str = ""
    domain: str = ""
    gap: str = ""
    provenance: Mapping[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        line: dict[str, Any] = {"format_version": FORMAT_VERSION} | {name: getattr(self, name) for name in _NAMES}
        line |= {name: chat_messages(line[name]) for name in "ab" if not isinstance(line[name], str)}
        return {name: value for name, value in line.items() if value or name not in ("input", "context")}

    @classmethod
    def from_dict(cls, line: Mapping[str, Any]) -> "PairRecord":
        given = {name: line[name] for name in _NAMES if name in line}
        given |= {name: read_transcript(line[name]) for name in "ab" if not isinstance(line[name], str)}
        return cls(**given)

    def to_pair(self) -> Pair:
        """The part that a judge may see, with the label."""

        def row(name: str, side: Side) -> Row:
            shared: dict[str, Any] = {"context": self.context, "group": self.group, "id": f"{self.id}:{name}"}
            return Row(self.input, side, **shared) if isinstance(side, str) else Row.from_messages(side, **shared)

        return Pair(row("a", self.a), row("b", self.b), self.preferred, group=self.group, id=self.id)


_NAMES = tuple(member.name for member in fields(PairRecord))


def chat_messages(turns: Iterable[Message]) -> list[dict[str, Any]]:
    """A transcript as OpenAI chat messages."""
    return [_chat_message(turn) for turn in turns]


def row_fields(row: Row, side: str = "") -> dict[str, Any]:
    """What a judge may see of `row`, under names that the reader knows. `side` is its name in a pair."""
    shared = {"context": row.context, "references": list(row.references)}
    fields = {name: value for name, value in shared.items() if value}
    if row.messages:
        return {**fields, side or "messages": chat_messages(row.messages)}
    return {"input": row.input, **fields, side or "output": row.output}


def _chat_message(turn: Message) -> dict[str, Any]:
    message: dict[str, Any] = {"role": turn.role, "content": turn.content}
    for call in turn.tool_calls:
        given = call.arguments
        arguments = given if isinstance(given, str) else json.dumps(dict(given), ensure_ascii=False, default=str)
        made = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
        message.setdefault("tool_calls", []).append(made)
    if turn.role == "tool":
        message |= {"tool_call_id": turn.tool_call_id} | ({"is_error": True} if turn.is_error else {})
    return message


def is_pair_file(data: Any) -> bool:
    return "a" in first_line(data)


def read_pair_file(path: str | Path) -> Iterator[PairRecord]:
    """The pairs of a file, less a last line that a killed run left unfinished."""
    for number, line in read_lines(Path(path)):
        try:
            yield PairRecord.from_dict(line)
        except (KeyError, TypeError, CellError) as error:
            raise InputError(f"{path}, line {number}, is not a pair that `steelyard synthesize` wrote.") from error


class PairWriter(LineAppender):
    """`ids` are the pairs already in the file. Writing one of them again does nothing."""

    def write(self, *records: PairRecord) -> None:
        self.append([record.to_dict() for record in records])
