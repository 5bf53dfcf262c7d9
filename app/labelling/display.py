"""A question as the page shows it. Every value is text already, since a browser rounds long numbers."""

import json
from typing import Any

import msgspec

from steelyard.core.rows import Row, ToolCall
from steelyard.labelling.questions import Question


def displayed(question: Question) -> dict[str, Any]:
    first = question.sides[0]
    shared = [("Context", first.context), ("Input", "" if first.messages else first.input)]
    shared += [("Reference", reference) for reference in first.references]
    return {
        "key": question.key,
        "criterion": question.criterion,
        "shared": [{"title": title, "text": text} for title, text in shared if text],
        "sides": list(map(_turns, question.sides[::-1] if question.swapped else question.sides)),
    }


def _turns(row: Row) -> list[dict[str, Any]]:
    """Calls are numbered, and a result `answers` the call with its id, or with no id the earliest one still open."""
    if not row.messages:
        return [{"role": "output", "text": row.output, "calls": []}]
    turns: list[dict[str, Any]] = []
    waiting: dict[int, str] = {}  # a call's number -> its id
    count = 0
    for turn in row.messages:
        if turn.role == "tool":
            fitting = (
                n
                for n, call_id in waiting.items()
                if call_id == turn.tool_call_id or not (call_id and turn.tool_call_id)
            )
            number = next(fitting, 0)
            waiting.pop(number, None)
            role = "tool (failed)" if turn.is_error else "tool"
            turns.append({"role": role, "text": _indented(turn.content), "calls": [], "answers": number})
            continue
        calls = dict(enumerate(turn.tool_calls, count + 1))
        if calls:  # an earlier call that got no result must not take one of these calls'
            waiting, count = (
                {n: call.id for n, call in calls.items()} | {n: i for n, i in waiting.items() if i},
                max(calls),
            )
        turns.append({"role": turn.role, "text": turn.content, "calls": [_call(*call) for call in calls.items()]})
    return turns


def _call(number: int, call: ToolCall) -> dict[str, Any]:
    arguments = (
        call.arguments if isinstance(call.arguments, str) else {key: _text(v) for key, v in call.arguments.items()}
    )
    return {"number": number, "name": call.name, "arguments": arguments}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _indented(text: str) -> str:
    try:
        return msgspec.json.format(text, indent=1)  # moves only the spaces
    except (msgspec.DecodeError, UnicodeError):
        return text
