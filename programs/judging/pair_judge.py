"""An LM that scores each side of a pair alone, on whichever criterion the pair was made for."""

import re
from dataclasses import dataclass, replace

import dspy

from steelyard.core.lm.failures import CallFailed
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import OVERALL
from steelyard.programs.judging.items import inert, render, shorten
from steelyard.programs.judging.judges import EXAMPLE_CHARS, PROMPT_VERSION, Judge, Rate
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.synthesis.criteria import PairCriterion

DEFAULT_TASK = "Do what the user asks, and keep to any policy that is given."


@dataclass(frozen=True, repr=False)
class Sides:
    a: Row
    b: Row
    criterion: PairCriterion | None

    def __repr__(self) -> str:
        """MIPROv2 shows its proposer many examples in this form, so it must be short."""
        a, b = (render(row, EXAMPLE_CHARS, cut_output=True).text for row in (self.a, self.b))
        return f"Criterion: {inert(str(self.criterion or OVERALL.name))}\nSide a:\n{a}\nSide b:\n{b}"


class PairJudge(dspy.Module):
    """One set of instructions serves every criterion. Calls the LM of the surrounding `dspy.context`.

    Tool results are shown whole while they fit, unless `tool_chars` cuts them. PADMÉ cuts at 600.
    """

    def __init__(
        self,
        task: str,
        mode: Mode,
        tool_chars: int | None = None,
        instructions: str = "",
        prompt_version: int = PROMPT_VERSION,
    ) -> None:
        super().__init__()
        self.task, self.mode, self.tool_chars, self.prompt_version = task, mode, tool_chars, prompt_version
        self.rate = dspy.Predict(Rate.with_instructions(instructions) if instructions else Rate)

    def forward(self, sides: Sides) -> dspy.Prediction:
        """`a` and `b` are the two `Score`s."""
        judge = self.on(sides.criterion)
        a, b = judge.score([self.shown(sides.a), self.shown(sides.b)])
        if a.error or b.error:
            raise CallFailed(a.error or b.error)
        return dspy.Prediction(a=a, b=b)

    def on(self, criterion: PairCriterion | None) -> Judge:
        """The judge of single rows for `criterion`, or without one for overall quality."""
        asked = OVERALL
        if criterion:
            name = re.sub(r"\W+", "_", criterion.name.lower()).strip("_") or "criterion"
            question = f"{criterion.description} Does the assistant do well on {criterion.name.replace('_', ' ')}?"
            asked = replace(OVERALL, name=name, question=inert(" ".join(question.split())))
        judge = Judge(self.task, asked, self.mode, prompt_version=self.prompt_version)
        judge.rate = self.rate
        return judge

    def shown(self, row: Row) -> Row:
        """`row` with its tool results cut to `tool_chars`."""
        if self.tool_chars is None:
            return row
        cut = [replace(t, content=shorten(t.content, self.tool_chars)) if t.role == "tool" else t for t in row.messages]
        return replace(row, messages=tuple(cut))
