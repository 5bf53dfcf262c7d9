"""LM judges. A panel scores a row on several criteria in one call; a judge is a panel of one."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from steelyard.core.errors import InputError
from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.failures import CallFailed, PromptTooLong
from steelyard.core.reading import row_from_fields
from steelyard.core.rows import Row
from steelyard.core.wording import one_line
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import OVERALL, Criterion
from steelyard.metric_bank.protocol import Score
from steelyard.programs.judging.guided_prompt import GuidedAdapter
from steelyard.programs.judging.items import ITEM_CHARS as ITEM_CHARS
from steelyard.programs.judging.items import Item, inert, judged_item, render
from steelyard.programs.judging.label_scale import LabelScale
from steelyard.programs.judging.prompts import EXPECTED, MODES, MOST_REASONS, STATED, YES_NO, JudgeAdapter, Mode

YES_NO_ITEM_CHARS = 2400  # about 600 tokens, near what T5 was trained on
EXAMPLE_CHARS = 1600
TOKENS_PER_SCORE, TOKENS_PER_REASON, TOKENS_PER_CHECK = 7, 15, 18
PROMPT_VERSION = 2
_LABEL_FIELDS = ("label", "rating", "score")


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

    def __init__(
        self,
        task: str,
        criteria: Sequence[Criterion],
        mode: Mode = EXPECTED,
        *,
        row_first: bool = False,
        prompt_version: int = PROMPT_VERSION,
    ) -> None:
        super().__init__()
        self.task, self.criteria, self.mode, self.row_first = task, tuple(criteria), mode, row_first
        self.prompt_version = prompt_version
        self.guidelines: list[str] = []
        self.scale: LabelScale | None = None  # of the raters whom it predicts
        self.taught_by: list[str] = []  # fingerprints of the rows whose labels shaped it
        self.rate = dspy.Predict(Rate)

    @property
    def names(self) -> list[str]:
        return [criterion.name for criterion in self.criteria]

    def forward(self, item: str | None = None, **fields: Any) -> dspy.Prediction:
        """Rate one row, given as its own fields or as an `item` from `self.item`.

        `scores` and `reasons` are by criterion, from 0 to 1; one that the model skips twice is absent. `score` and
        `reason` are the first criterion's, on the raters' scale if there is one.
        """
        answer = self._complete(self.item(row_from_fields(fields)).text if item is None else item)
        share = answer.scores.get(self.names[0])
        answer.score = self.scale.label(share) if self.scale and share is not None else share
        answer.reason = answer.reasons.get(self.names[0], "")
        return answer

    def _complete(self, item: str) -> dspy.Prediction:
        first = self._ask(item)
        if not (absent := [name for name in self.names if name not in first.scores]):
            return first
        try:
            second = self._ask(item, f"Score every criterion, including {', '.join(absent)}.")
        except CallFailed:
            return first  # its absent criteria are reported as unscored
        scores, reasons = {**second.scores, **first.scores}, {**second.reasons, **first.reasons}
        return dspy.Prediction(scores=scores, reasons=reasons, weighed=first.weighed)

    async def aforward(self, item: str | None = None, **fields: Any) -> dspy.Prediction:
        return await asyncio.to_thread(self, item=item, **fields)

    def item(self, row: Row, limit: int | None = None) -> Item:
        if self.mode != YES_NO and self.prompt_version == 1:
            return render(row, limit or ITEM_CHARS)
        if self.mode != YES_NO:
            return judged_item(row, limit or ITEM_CHARS)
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
        prompt = self._adapter().format(self.rate.signature, self.examples(), {"item": self.item(row).text})
        count = len(self.criteria)
        reasons = min(count, MOST_REASONS) if self.prompt_version == 1 else (count - 1) / 4  # only faults get one
        checked = TOKENS_PER_CHECK if self.prompt_version > 1 else 0
        written = round(10 + checked + TOKENS_PER_SCORE * count + TOKENS_PER_REASON * reasons)
        reply = 1 if self.mode.choices else written
        return estimate_tokens(f"{prompt.system or ''}{prompt.messages[0].text}"), reply

    def examples(self) -> list[dict[str, Any]]:
        """The demos as prompts show them. Those that DSPy's optimisers add are rows with their own fields."""
        labels = (_label(demo) for demo in self.rate.demos if _is_labelled_row(demo))
        scale = self.scale or LabelScale.of(labels)
        examples = []
        for demo in self.rate.demos:
            if _is_labelled_row(demo):
                demo = _as_example(demo, self.names[0], scale)
            examples.append({"item": demo["item"], "scores": dict(demo["scores"]), "row": demo.get("row")})
            if comment := demo.get("comment"):
                examples[-1]["comment"] = comment
        return examples

    def asking(self, criteria: Sequence[Criterion]) -> "Panel":
        """A copy with other criteria, and all else the same."""
        copy: Panel = self.deepcopy()
        copy.criteria = tuple(criteria)
        return copy

    def to_dict(self) -> dict[str, Any]:
        """Kept apart from DSPy's own state format, which changes between its releases."""
        return {
            "criteria": [criterion.to_dict() for criterion in self.criteria],
            "mode": self.mode.name,
            "row_first": self.row_first,
            "taught_by": self.taught_by,
            "instructions": self.rate.signature.instructions,
            "examples": self.examples(),
            "prompt_version": self.prompt_version,
            "guidelines": self.guidelines,
            "scale": self.scale and asdict(self.scale),
        }

    @staticmethod
    def from_dict(task: str, saved: Mapping[str, Any]) -> "Panel":
        criteria = [Criterion.from_dict(criterion) for criterion in saved["criteria"]]
        panel = Panel(task, criteria, MODES[saved["mode"]], row_first=saved["row_first"])
        panel.prompt_version, panel.guidelines = saved.get("prompt_version", 1), list(saved.get("guidelines", ()))
        panel.scale = LabelScale(**saved["scale"]) if saved.get("scale") else None
        panel.taught_by = list(saved["taught_by"])
        panel.rate.signature = Rate.with_instructions(saved["instructions"])
        panel.rate.demos = [dspy.Example(**example) for example in saved["examples"]]
        return panel

    def _adapter(self, note: str = "") -> JudgeAdapter:
        asked = self.task, self.criteria, self.mode, self.row_first, note
        return JudgeAdapter(*asked) if self.prompt_version == 1 else GuidedAdapter(*asked, self.guidelines, self.scale)

    def _ask(self, item: str, note: str = "") -> dspy.Prediction:
        with dspy.context(adapter=self._adapter(note)):
            return self.rate(item=item, demos=self.examples())

    def _failed(self, error: Exception) -> Verdict:
        return Verdict(dict.fromkeys(self.names, Score(None, error=one_line(error, 400))))


class Judge(Panel):
    """An LM that rates one output on one question. It calls DSPy's configured LM, and any optimiser compiles it.

    Args:
        task: What the outputs are for.
        criterion: A question to which yes is good. By default, the output's overall quality.
        mode: How the score is read from the reply. By default, for a question in words, a stated 0 to 100.
        scale: The lowest and highest label, such as (1, 5). Without it, scores run from 0 to 1.
        guidelines: Sentences that the judge should follow.

    Calling it with `input` and `output`, or `messages`, and optionally `context` and `references`, returns a
    `dspy.Prediction` with `score` and `reason`. Its demos are rows with those fields and a `label`.

    Example:
        judge = steelyard.Judge("Reply to a customer.", "Is the reply polite?", scale=(1, 5))
        judge(input="Where is my parcel?", output="No idea.").score
    """

    def __init__(
        self,
        task: str,
        criterion: Criterion | str | None = None,
        mode: Mode | None = None,
        *,
        scale: tuple[float, float] | None = None,
        guidelines: Sequence[str] = (),
        row_first: bool = False,
        prompt_version: int = PROMPT_VERSION,
    ) -> None:
        mode = mode or (EXPECTED if isinstance(criterion, Criterion) else STATED)
        if isinstance(criterion, str):
            criterion = replace(OVERALL, name="quality", kind="user", question=criterion, description=criterion)
        if scale and not scale[0] < scale[1]:
            raise InputError(f"`scale` is the lowest and the highest label, such as (1, 5), and not {scale}.")
        super().__init__(task, [criterion or OVERALL], mode, row_first=row_first, prompt_version=prompt_version)
        self.scale, self.guidelines = scale and LabelScale(*scale), list(guidelines)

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


def _is_labelled_row(demo: Mapping[str, Any]) -> bool:
    return "scores" not in demo or "item" not in demo


def _as_example(demo: Mapping[str, Any], criterion: str, scale: LabelScale) -> dict[str, Any]:
    fields = {name: value for name, value in demo.items() if name not in (*_LABEL_FIELDS, "comment")}
    return {
        "item": demo.get("item") or render(row_from_fields(fields), EXAMPLE_CHARS, cut_output=True).text,
        "scores": {criterion: scale.share(_label(demo))},
        "row": demo.get("id"),
        "comment": inert(str(demo.get("comment") or "")),
    }


def _label(demo: Mapping[str, Any]) -> float:
    for name in _LABEL_FIELDS:
        if isinstance(demo.get(name), Real):
            return float(demo[name])
    raise InputError(f"A judge's demo needs a number named `label`, and this one has {', '.join(demo.keys())}. Add it.")
