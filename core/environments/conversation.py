"""Turn-taking between an agent, a simulated user and their tools, by τ-bench's rules."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from steelyard.core.environments.protocol import Episode, Speaker, Tool, View
from steelyard.core.lm.failures import CallFailed
from steelyard.core.rows import Message, ToolCall

Party = Literal["assistant", "user"]

MOST_TOOL_ERRORS = 10
_OTHER: dict[Party, Party] = {"assistant": "user", "user": "assistant"}
_MARKER = re.compile(r"[ \t]*###(?:[A-Z][A-Z_-]+|(?i: ?(?:stop|transfer|out.of.scope) ?))###")


@dataclass(frozen=True)
class Scene:
    """One task, set up for one episode."""

    policy: str
    agent_tools: tuple[Tool, ...]
    scenario: str
    user_tools: tuple[Tool, ...]
    greeting: str
    stop_words: tuple[str, ...]  # the user ends the episode by saying one
    execute: Callable[[Party, ToolCall], Message]


def converse(scene: Scene, agent: Speaker, user: Speaker, instruction: str, max_steps: int) -> Episode:
    """A step is one message or one batch of tool results. A party keeps the turn while it calls tools."""
    turns = [Message("assistant", scene.greeting)]
    party: Party = "user"
    steps = 0
    while steps < max_steps:
        try:
            if party == "user":
                said = user(View(scene.scenario, scene.user_tools, seen_by(party, turns)))
            else:
                said = agent(View(scene.policy, scene.agent_tools, seen_by(party, turns), instruction))
        except CallFailed as error:
            return Episode(tuple(turns), "crashed", f"the {'user' if party == 'user' else 'agent'}'s model: {error}")
        calls = tuple(replace(call, id=call.id or f"call_{steps}_{n}") for n, call in enumerate(said.tool_calls))
        turns += [Message(party, said.content, calls), *(scene.execute(party, call) for call in calls)]
        steps += 2 if calls else 1
        if sum(turn.is_error for turn in turns) >= MOST_TOOL_ERRORS:
            return Episode(tuple(turns), "too_many_errors")
        if not calls:
            if party == "user" and any(word in said.content for word in scene.stop_words):
                return Episode(tuple(turns))
            party = _OTHER[party]
    return Episode(tuple(turns), "step_limit")


def with_parties(turns: Sequence[Message]) -> Iterator[tuple[Party, Message]]:
    """Each turn with the party that it belongs to. A tool's result belongs to its caller."""
    party: Party = "assistant"
    for turn in turns:
        if turn.role in ("assistant", "user"):
            party = "user" if turn.role == "user" else "assistant"
        yield party, turn


def without_markers(turns: Sequence[Message]) -> tuple[Message, ...]:
    """Without the markers by which a simulated user ends an episode, as `###STOP###` gives the outcome away.

    A turn that held nothing else is dropped.
    """
    cleaned = []
    for turn in turns:
        text = turn.content if turn.role == "tool" else text_without_markers(turn.content)
        if text or turn.tool_calls or not turn.content:
            cleaned.append(replace(turn, content=text))
    return tuple(cleaned)


def text_without_markers(text: str) -> str:
    cleaned, found = _MARKER.subn("", text)
    return cleaned.strip() if found else text


def seen_by(party: Party, turns: Sequence[Message]) -> tuple[Message, ...]:
    """A party sees its own turns and tool results, and only what the other says aloud."""
    seen = []
    for owner, turn in with_parties(turns):
        if owner == party:
            seen.append(turn if turn.role == "tool" else replace(turn, role="assistant"))
        elif turn.role != "tool" and not turn.tool_calls:
            seen.append(replace(turn, role="user"))
    return tuple(seen)
