"""One run of any DSPy program as a row: its answer, what it retrieved, and the tools that it called."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

import dspy

from steelyard.core.errors import InputError
from steelyard.core.reading import row_from_fields
from steelyard.core.reading.cells import as_text
from steelyard.core.reading.names import tier
from steelyard.core.reading.transcripts import looks_like_transcript
from steelyard.core.rows import Message, Row, ToolCall

Source = str | Callable[[Any, Any], Any]  # a field's name, or a function of (example, prediction)

ROLES = ("input", "output", "context", "references", "messages")
_WORKINGS = ("reasoning", "rationale", "trajectory", "history", "termination_reason")
_RETRIEVED = re.compile(r"retrieved.*|sources|evidence|snippets|search_results")
_ENDS_THE_LOOP = ("submit", "finish")  # ReAct's own tools


def check_fields(fields: Mapping[str, Source]) -> None:
    if unknown := sorted(fields.keys() - set(ROLES)):
        raise InputError(f"A row has no {unknown[0]!r}. Map your fields to any of {', '.join(ROLES)}.")


def is_retrieved(name: str) -> bool:
    """Whether a field of this name usually holds text that was looked up."""
    return tier("context", name) is not None or bool(_RETRIEVED.fullmatch(name))


def row_of(gold: Any, pred: Any, fields: Mapping[str, Source]) -> Row:
    """What a judge may see of a run: no gold answer, no reasoning, and no system turn, as that holds the prompt."""
    given = {role: _look_up(source, role, gold, pred) for role, source in fields.items()}
    made = {"output": pred} if isinstance(pred, str) else dict(pred.items())
    made = {name: value for name, value in made.items() if name not in fields.values()}
    asked = dict(gold.inputs().items()) if getattr(gold, "_input_keys", None) else {"input": gold.get("input")}
    asked = {name: value for name, value in asked.items() if name not in fields.values()}
    # A summariser's only input may be called `document`, and is its input all the same.
    has_question = "input" in given or not all(map(is_retrieved, asked))
    retrieved = [asked.pop(name) for name in list(asked) if name == "context" or (has_question and is_retrieved(name))]
    steps: list[Message] = []
    if not given.keys() & {"output", "messages"}:
        transcripts = [name for name in made if name == "messages" or looks_like_transcript(made[name])]
        role, name = ("messages", transcripts[0]) if transcripts else ("output", _answer_field(made))
        given[role] = made.pop(name)
        steps = [] if transcripts else list(_tool_turns(made))
    retrieved += [value for name, value in made.items() if is_retrieved(name)]
    given.setdefault("context", "\n\n".join(dict.fromkeys(filter(None, map(as_text, retrieved)))) or None)
    given.setdefault("input", "\n\n".join(filter(None, map(as_text, asked.values()))))
    row = row_from_fields(given)
    if steps:
        turns = [Message("user", row.input), *steps, Message("assistant", row.output)]
        return Row.from_messages(turns, context=row.context, references=row.references)
    return replace(row, messages=tuple(turn for turn in row.messages if turn.role != "system"))


def _answer_field(made: Mapping[str, Any]) -> str:
    names = [name for name in made if name not in _WORKINGS and not is_retrieved(name)] or list(made)
    texts = [name for name in names if isinstance(made[name], str)]

    def rank(name: str) -> float:
        usual = tier("output", name)
        return -1 if name.startswith("final") else usual if usual is not None else 10 if name in texts else 11

    best = [name for name in names if rank(name) == min(map(rank, names))]
    if len(best) != 1:
        raise InputError(
            f"The prediction has {', '.join(made) or 'no field'}, and no name shows which is the answer. "
            "Map the role 'output' to one: output=FIELD."
        )
    return best[0]


def _look_up(source: Source, role: str, gold: Any, pred: Any) -> Any:
    if callable(source):
        return source(gold, pred)
    # An example may hold the gold answer under the output's name, so each role looks on its own side.
    holders = [pred] if role in ("output", "messages") else [gold, pred]
    for holder in holders:
        if not isinstance(holder, str) and source in holder:
            return holder[source]
    raise InputError(f"The {role} is mapped to {source!r}, and this run has no such field. Correct {role}=.")


def _tool_turns(made: Mapping[str, Any]) -> Iterator[Message]:
    for number, (name, arguments, result, failed) in enumerate(_tool_calls(made)):
        if name not in _ENDS_THE_LOOP:
            text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
            yield Message("assistant", tool_calls=(ToolCall(name, arguments or {}, f"call_{number}"),))
            yield Message("tool", text, tool_call_id=f"call_{number}", is_error=failed)


def _tool_calls(made: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any, bool]]:
    """From ReAct's `history`, or the `trajectory` that it and its imitators returned before DSPy 3.5."""
    if isinstance(history := made.get("history"), dspy.History):
        for event in history.messages:
            if isinstance(calls := event.get("tool_calls"), dspy.ToolCalls) and calls.tool_call_results:
                for call, result in zip(calls.tool_calls, calls.tool_call_results.tool_call_results, strict=True):
                    yield call.name, call.args, result.value, result.is_error
    if isinstance(steps := made.get("trajectory"), Mapping):
        for n in takewhile(lambda n: f"tool_name_{n}" in steps, count()):
            result = steps.get(f"observation_{n}", "")
            yield (
                steps[f"tool_name_{n}"],
                steps.get(f"tool_args_{n}"),
                result,
                str(result).startswith("Execution error"),
            )
