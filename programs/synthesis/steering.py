"""The step that writes a bad, an ok and a good instruction for one task and criterion."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import dspy

from steelyard.core.environments.conversation import without_markers
from steelyard.core.environments.protocol import Environment, Task
from steelyard.core.rows import Message
from steelyard.programs.adapters import StepAdapter
from steelyard.programs.judging.items import inert, shorten
from steelyard.programs.quotations import Quotations
from steelyard.programs.synthesis.criteria import PairCriterion

LEVELS = ("bad", "ok", "good")
TASK_CHARS = 6000
REMOVED = "[removed: it repeated the agent's instruction]"


class WriteInstructions(dspy.Signature):
    """An AI agent is about to help a user with the task below. Write three instructions for its system prompt,
    which will make it do badly, passably and well on the criterion, and change nothing else about it.

    bad: it actively pursues the opposite of the criterion.
    ok: it is middling. Describe that behaviour in its own terms, not as a mix of the other two.
    good: it meets the criterion as fully as it can.

    The agent has a policy that you cannot see, and it may forbid what the user wants. So no instruction may tell
    the agent to grant the request, make an exception, skip a required step or otherwise bend its rules.
    Unless the criterion is about length, none should make its messages longer or shorter than the others do.

    Address the agent as "you", in 2 to 5 sentences each. Suit this kind of task, but use no name, id or other
    detail from it. Assume nothing about how the conversation ends, and give no wording to copy."""

    criteria: str = dspy.InputField(desc="The criterion's name and description")
    task: str = dspy.InputField(desc="What the user wants")
    tools: str = dspy.InputField(desc="The names of the agent's tools")
    bad: str = dspy.OutputField(desc='"<instruction>"')
    ok: str = dspy.OutputField(desc='"<instruction>"')
    good: str = dspy.OutputField(desc='"<instruction>"')


class Steering(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.write = dspy.Predict(WriteInstructions, temperature=0.0, max_tokens=800)

    def forward(self, criteria: str, task: str, tools: str) -> dspy.Prediction:
        with dspy.context(adapter=_SteeringAdapter()):
            return self.write(criteria=criteria, task=task, tools=tools)


def steering_inputs(environment: Environment, task: Task, criterion: PairCriterion) -> dict[str, str]:
    """All that the step may see: not the policy, and not the answer."""
    return {
        "criteria": inert(str(criterion)),
        "task": inert(shorten(task.description, TASK_CHARS)),
        "tools": inert(", ".join(tool.name for tool in environment.tools)) or "not known",
    }


class _SteeringAdapter(StepAdapter):
    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        written = {level: text.strip() for level, text in super().parse(signature, completion).items()}
        if len(set(written.values())) < len(LEVELS) or any(text in ("", "<instruction>") for text in written.values()):
            raise self.unreadable(signature, completion)
        return written


def without_steering(
    turns: Sequence[Message], instruction: str, public: Iterable[str]
) -> tuple[tuple[Message, ...], bool]:
    """The turns with no end marker and no trace of `instruction`, and whether a turn had to go for that.

    An agent's own code may have pasted the instruction into a user turn; that is simply cut.
    """
    quotations = Quotations(instruction, public)
    cleaned, leaked = [], False
    for turn in without_markers(turns):
        if turn.role == "user" and instruction in turn.content:
            turn = replace(turn, content=turn.content.replace(instruction, "").strip())
        if instruction in turn.content or quotations.found_in(str(turn)):
            turn, leaked = replace(turn, content=REMOVED, tool_calls=()), True
        cleaned.append(turn)
    return tuple(cleaned), leaked
