"""LM judges. A panel scores a row on several criteria in one call; a judge is a panel of one."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.failures import CallFailed, PromptTooLong
from steelyard.core.rows import Row
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import OVERALL, Criterion
from steelyard.metric_bank.protocol import Score
from steelyard.programs.judging.items import Item, render
from steelyard.programs.judging.prompts import EXPECTED, MODES, MOST_REASONS, YES_NO, JudgeAdapter, Mode

ITEM_CHARS = 60_000
YES_NO_ITEM_CHARS = 2400  # about 600 tokens, near what T5 was trained on
EXAMPLE_CHARS = 1600
TOKENS_PER_SCORE, TOKENS_PER_REASON = 7, 15


class Rate(dspy.Signature):
    """You rate the work of an AI system on the task below. Judge each criterion on its own, from the item alone."""

    item: str = dspy.InputField(desc="the input and output, or the conversation, to rate")
    scores: dict[str, float] = dspy.OutputField(desc="for each criterion, from 0 (worst) to 1 (best)")
    reasons: dict[str, str] = dspy.OutputField(desc="for each criterion, a short reason")


@dataclass(frozen=True)
class Verdict:
    scores: dict[str, Score]
    shortened: bool = False


class Panel(dspy.Module):
    """Calls the LM of the surrounding `dspy.context`. Optimisers may change its instructions and examples."""

    def __init__(self, task: str, criteria: Sequence[Criterion], mode: Mode = EXPECTED, *, row_first: bool = False):
        super().__init__()
        self.task, self.criteria, self.mode, self.row_first = task, tuple(criteria), mode, row_first
        self.taught_by: list[str] = []  # fingerprints of the rows whose labels shaped it
        self.rate = dspy.Predict(Rate)

    @property
    def names(self) -> list[str]:
        return [criterion.name for criterion in self.criteria]

    def forward(self, item: str) -> dspy.Prediction:
        """Scores in 0-1 for an item from `self.item`. A criterion that the model skips twice is absent."""
        first = self._ask(item)
        if not (absent := [name for name in self.names if name not in first.scores]):
            return first
        try:
            second = self._ask(item, f"Score every criterion, including {', '.join(absent)}.")
        except CallFailed:
            return first  # its absent criteria are reported as unscored
        scores, reasons = {**second.scores, **first.scores}, {**second.reasons, **first.reasons}
        return dspy.Prediction(scores=scores, reasons=reasons, weighed=first.weighed)

    async def aforward(self, item: str) -> dspy.Prediction:
        return await asyncio.to_thread(self, item=item)

    def item(self, row: Row, limit: int | None = None) -> Item:
        if self.mode != YES_NO:
            return render(row, limit or ITEM_CHARS)
        output_only = self.criteria[0].output_only
        return render(row, limit or YES_NO_ITEM_CHARS, cut_output=True, plain=True, output_only=output_only)

    def judge(self, row: Row) -> Verdict:
        """Score one row. A failure of this row alone is returned as unscored cells."""
        item = self.item(row)
        while True:
            try:
                answer = self(item=item.text)
            except PromptTooLong as error:
                shorter = self.item(row, len(item.text) // 2)
                if len(shorter.text) > 0.9 * len(item.text):
                    return self._failed(error)
                item = shorter
            except (CallFailed, AdapterParseError) as error:
                return self._failed(error)
            else:
                skipped = Score(None, error="the judge gave no valid score for this criterion, twice")
                scores = {name: Score(value, answer.reasons.get(name, "")) for name, value in answer.scores.items()}
                return Verdict({name: scores.get(name, skipped) for name in self.names}, item.shortened)

    def estimate(self, row: Row) -> tuple[int, int]:
        """Prompt and completion tokens for judging `row`."""
        prompt = self._adapter().format(self.rate.signature, self.rate.demos, {"item": self.item(row).text})
        count = len(self.criteria)
        written = 10 + TOKENS_PER_SCORE * count + TOKENS_PER_REASON * min(count, MOST_REASONS)
        reply = 1 if self.mode.choices else written
        return estimate_tokens(f"{prompt.system or ''}{prompt.messages[0].text}"), reply

    def to_dict(self) -> dict[str, Any]:
        """Kept apart from DSPy's own state format, which changes between its releases."""
        return {
            "criteria": [criterion.to_dict() for criterion in self.criteria],
            "mode": self.mode.name,
            "row_first": self.row_first,
            "taught_by": self.taught_by,
            "instructions": self.rate.signature.instructions,
            "examples": [
                {"item": demo["item"], "scores": dict(demo["scores"]), "row": demo.get("row")}
                for demo in self.rate.demos
            ],
        }

    @staticmethod
    def from_dict(task: str, saved: Mapping[str, Any]) -> "Panel":
        criteria = [Criterion.from_dict(criterion) for criterion in saved["criteria"]]
        panel = Panel(task, criteria, MODES[saved["mode"]], row_first=saved["row_first"])
        panel.taught_by = list(saved["taught_by"])
        panel.rate.signature = Rate.with_instructions(saved["instructions"])
        panel.rate.demos = [dspy.Example(**example) for example in saved["examples"]]
        return panel

    def _adapter(self, note: str = "") -> JudgeAdapter:
        return JudgeAdapter(self.task, self.criteria, self.mode, self.row_first, note)

    def _ask(self, item: str, note: str = "") -> dspy.Prediction:
        with dspy.context(adapter=self._adapter(note)):
            return self.rate(item=item)

    def _failed(self, error: Exception) -> Verdict:
        return Verdict(dict.fromkeys(self.names, Score(None, error=" ".join(str(error).split())[:400])))


class Judge(Panel):
    """One criterion with its Metric Card: a `Metric` like any in the bank."""

    def __init__(self, task: str, criterion: Criterion, mode: Mode = EXPECTED, *, row_first: bool = False) -> None:
        super().__init__(task, [criterion], mode, row_first=row_first)

    @property
    def card(self) -> MetricCard:
        return self.criteria[0].card

    def score(self, rows: Sequence[Row]) -> list[Score]:
        return [self.judge(row).scores[self.names[0]] for row in rows]


class Rater(dspy.Module):
    """Rates overall quality on any task. Compiling it gives instructions that can open every judge's prompt."""

    def __init__(self, mode: Mode = EXPECTED) -> None:
        super().__init__()
        self.mode = mode
        self.rate = dspy.Predict(Rate)

    def forward(self, task: str, item: str) -> dspy.Prediction:
        judge = Judge(task, OVERALL, self.mode)
        judge.rate = self.rate
        return judge(item=item)
