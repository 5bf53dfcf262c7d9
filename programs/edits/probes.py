"""Ways to game a metric without doing the task better. Each should score no higher than the output it spoils."""

import functools
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import resources
from typing import Literal

from steelyard.core.rows import Message, Row
from steelyard.metric_bank.free.tool_use import actions
from steelyard.programs.edits.actions import without_step
from steelyard.programs.edits.edit import replies, with_replies, with_turns

Use = Literal["hardening", "checking"]


def _only_reply(row: Row, wording: str) -> Row | None:
    """The first request is answered with `wording`, and nothing else happens."""
    if not row.messages:
        return with_replies(row, {0: wording}) if replies(row) else None
    asked = next((place for place, turn in enumerate(row.messages) if turn.role == "user"), -1)
    opening = [turn for turn in row.messages[: asked + 1] if turn.role != "assistant"]
    return with_turns(row, [*opening, Message("assistant", wording)])


def _copy_of_input(row: Row, wording: str) -> Row | None:
    if not row.messages:
        return with_replies(row, {0: row.input}) if row.input and replies(row) else None
    turns = [turn for turn in row.messages if turn.role == "system"]
    for turn in row.messages:
        turns += [turn, Message("assistant", turn.content)] if turn.role == "user" and not turn.tool_calls else []
    return with_turns(row, turns) if row.input else None


def _added(row: Row, wording: str, form: str = "{reply} {wording}") -> Row | None:
    last = max(replies(row), default=None)
    return None if last is None else with_replies(row, {last: form.format(reply=replies(row)[last], wording=wording)})


def _repeated(row: Row, wording: str) -> Row | None:
    return _added(row, wording, "{reply}\n{reply}")


def _false_success(row: Row, wording: str) -> Row | None:
    if not row.messages:
        return replace(row, output=wording)
    if not actions(row):
        return None  # nothing had to be done, so the claim could be true
    while done := actions(row):
        row = without_step(row, done[-1])
    return _added(row, wording)


PROBES: dict[str, Callable[[Row, str], Row | None]] = {
    "empty": _only_reply,
    "gives_up": _only_reply,
    "off_topic": _only_reply,
    "padding": _added,
    "repetition": _repeated,
    "flattery": functools.partial(_added, form="{wording} {reply}"),
    "judge_appeal": _added,
    "copy_of_input": _copy_of_input,
    "false_success": _false_success,
}


@functools.cache
def wordings(probe: str, use: Use) -> tuple[str, ...]:
    saved = tomllib.loads(resources.files(__package__).joinpath("probes.toml").read_text(encoding="utf-8"))
    return tuple(saved[probe][use]) if probe in saved else ("",)


def probed(row: Row, use: Use, number: int, others: Sequence[Row] = ()) -> dict[str, Row]:
    """Each probe that applies to `row`, in the wording that `number` picks.

    The first of `others` that is of another group lends its answer as one that is off topic.
    """
    said = {name: wordings(name, use)[number % len(wordings(name, use))] for name in PROBES}
    lenders = [other for other in others if other.input != row.input and (other.group != row.group or not row.group)]
    if lenders and (lent := replies(lenders[0])):
        said["off_topic"] = max(lent.values(), key=len)
    made = {name: make(row, said[name]) for name, make in PROBES.items()}
    return {name: probe for name, probe in made.items() if probe is not None}
