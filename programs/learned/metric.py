"""The learned metric: judges and bank metrics, weighted to predict people's labels."""

import asyncio
import html
import threading
from collections.abc import Generator, Iterable, Mapping, Sequence
from itertools import chain, islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dspy
import numpy as np

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import connect, model_name
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.lm.usage import Usage
from steelyard.core.progress import track
from steelyard.core.reading import ReadOptions, open_rows, row_from_fields
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.protocol import Score
from steelyard.programs.judging.modes import find_mode, in_mode, likely_mode
from steelyard.programs.judging.scoring import score_rows
from steelyard.programs.learned import storage
from steelyard.programs.learned.evaluation import Agreement, Evaluation
from steelyard.programs.learned.result import RESULT_FIELDS, Result
from steelyard.programs.learned.storage import MetricData

if TYPE_CHECKING:
    import pandas as pd

    from steelyard.programs.learned.reward import Reward, Source

PARTS_IN_REASON = 3
FIRST_ROWS = 50  # looked at before any call


class LearnedMetric(dspy.Module):
    """Call it with `input` and `output`, or `messages`, for a `dspy.Prediction` of `score`, `parts` and `reason`."""

    def __init__(
        self,
        data: MetricData,
        options: LMOptions | None = None,
        *,
        allow_other_judge: bool = False,
        scheduler: Scheduler | None = None,
    ) -> None:
        super().__init__()
        self._compiled = True  # the weights hold only for these exact judges, so optimisers must leave them alone
        self.data = data
        self.options = options or LMOptions()
        self.report: str | None = None
        self.learned_from: Sequence[tuple[Row, Result]] = ()  # for the report; never saved with the metric
        self._scheduler = scheduler
        self._panels = list(data.panels)
        self._bank = [registry.restore(name, state) for name, state in data.bank.items()]
        self._lm: ScheduledLM | None = None
        self._connecting = threading.Lock()
        self._own_judge = self.options.lm is None or model_name(self.options.lm) == data.judge_model
        if self._panels and not self._own_judge and (not allow_other_judge or self.options.lm == "none"):
            raise InputError(
                f"This metric's weights hold only for its judge, {data.judge_model}. To use "
                f"{model_name(self.options.lm)}, run `steelyard refit` with it; "
                "to use it without refitting, give `score` or `compare` --allow-other-judge."
            )

    @property
    def weights(self) -> dict[str, float]:
        """Each part's signed share of the total weight, largest first."""
        return self.data.weights.shares()

    @property
    def baseline(self) -> float:
        """The score of an output that is average in every part: the mean label."""
        return self.data.weights.baseline

    @property
    def threshold(self) -> float:
        """Where a pass begins: the mean label, or for thumbs midway between the scores of up and down."""
        return self.data.weights.threshold

    @property
    def evaluation(self) -> Evaluation:
        return self.data.evaluation

    @property
    def agreement(self) -> Agreement:
        return self.evaluation.agreement

    @property
    def warnings(self) -> Sequence[str]:
        return self.evaluation.warnings

    @property
    def fooled_by(self) -> tuple[str, ...]:
        """The degenerate systems that it prefers to real outputs. Untested if `evaluation.robustness` is None."""
        return self.evaluation.robustness.fooled_by if self.evaluation.robustness else ()

    @property
    def usage(self) -> Usage:
        """What scoring has spent since this object was made. `evaluation.usage` is what learning spent."""
        return self._lm.scheduler.usage if self._lm else Usage()

    def forward(self, **fields: Any) -> dspy.Prediction:
        (result,) = self.stream([row_from_fields(fields, self.data.mapping)])
        return dspy.Prediction(score=result.score, parts=result.parts, reason=result.reason, error=result.error)

    async def aforward(self, **fields: Any) -> dspy.Prediction:
        return await asyncio.to_thread(self, **fields)

    def score(self, data: Any, **read_options: Any) -> "pd.DataFrame":
        """`id`, `score`, `parts`, `reason` and `error` for each row of a file, DataFrame or iterable, in order."""
        import pandas as pd

        source = open_rows(data, ReadOptions.of(read_options), labels=False, remembered=self.data.mapping)
        results = track(self.stream(record.row for record in source), "Scoring")
        frame = pd.DataFrame([result.to_dict() for result in results], columns=list(RESULT_FIELDS))
        if isinstance(data, pd.DataFrame) and len(data) == len(frame):
            frame.index = data.index
        return frame.astype({"score": float})

    def stream(self, rows: Iterable[Row]) -> Generator[Result, None, None]:
        """Results in input order as they become ready, in constant memory."""
        rows = iter(rows)
        first = list(islice(rows, FIRST_ROWS))
        if len(first) > 1:
            self.check_fields(first, "The data")
        lm = self.judge_lm()
        if lm and first and not self._own_judge:
            self._adapt_to(lm, first)
        to_score, to_name = tee(chain(first, rows))
        for verdict in score_rows(to_score, self._panels, self._bank, lm):
            row = next(to_name)
            yield self.guard(row, self.result(row.id, verdict.scores, verdict.shortened))

    def guard(self, row: Row, result: Result) -> Result:
        """The `result` of the weighted sum for `row`, lowered where a safeguard applies."""
        return self.data.safeguards.apply(row, result, self.data.weights, self._bank, self.result)

    def check_fields(self, rows: Sequence[Row], name: str) -> None:
        """Refuse rows that all lack a field which a part needs."""
        for need in sorted({need for part in self._bank for need in part.card.needs}):
            if not any(getattr(row, need) for row in rows):
                raise InputError(f"{name} has no {need}, which this metric reads. Name its column with --{need}.")

    def estimate(self, rows: Iterable[Row]) -> Usage:
        """What scoring `rows` would spend if none were in the store."""
        total, lm = Usage(), self.judge_lm()
        if lm:
            panels = [part for panel in self._panels for part in in_mode(panel, likely_mode(lm))]
            for row in rows:
                for panel in panels:
                    total.add(Usage.of_call(*panel.estimate(row), lm.info.price))
        return total

    def judge_lm(self) -> ScheduledLM | None:
        """The judge, with its credentials checked on first use; None if no part needs one."""
        with self._connecting:
            if self._panels and self._lm is None:
                self._lm = connect_judge(self.data, self.options, self._scheduler or self.options.scheduler())
            return self._lm

    def spending_from(
        self, scheduler: Scheduler, api_base: str | None = None, price: tuple[float, float] | None = None
    ) -> "LearnedMetric":
        """This metric within a larger run's store, concurrency and caps."""
        options = LMOptions(self.options.lm, self.options.api_base or api_base, price=price or self.options.price)
        return LearnedMetric(self.data, options, allow_other_judge=True, scheduler=scheduler)

    def as_reward(self, **fields: "Source") -> "Reward":
        """A DSPy metric for Evaluate, MIPROv2 and GEPA, with a score in (0, 1), feedback and `objective_scores`.

        The example's inputs are the row's input and the prediction's one field is its output, unless `input`,
        `output`, `context`, `references` or `messages` names a field or gives a function of `(gold, pred)`.
        """
        from steelyard.programs.learned.reward import Reward

        return Reward(self, fields)

    def strangeness(self, result: Result) -> float:
        """The share of the weight on parts whose values lie outside what the metric was fitted on."""
        values = np.array([[result.details[name].value for name in self.data.weights.terms]], dtype=float)
        return float(self.data.weights.strangeness(values)[0])

    def save(self, folder: str | Path) -> None:
        """Write `metric.json`, `cards.md` and, if there is one, `report.html` into `folder`."""
        storage.save(self.data, self.report, Path(folder))

    def __deepcopy__(self, memo: dict[int, Any]) -> "LearnedMetric":
        return self  # it never changes, and copies of a program should spend from one budget

    def _repr_html_(self) -> str | None:
        """In a notebook, the report in a frame that keeps its styles to itself."""
        frame = '<iframe sandbox="allow-scripts" style="width: 100%; height: 48rem; border: 0" srcdoc="{}"></iframe>'
        return frame.format(html.escape(self.report)) if self.report else None

    def __repr__(self) -> str:
        return f"LearnedMetric({len(self.weights)} parts, held-out τ {self.agreement.tau:.2f})"

    def _adapt_to(self, lm: ScheduledLM, rows: Sequence[Row]) -> None:
        with self._connecting, lm.scheduler:
            if (mode := find_mode(lm, self.data.task, rows)) != self._panels[0].mode:
                self._panels = [part for panel in self._panels for part in in_mode(panel, mode)]

    def result(self, row_id: str, scores: Mapping[str, Score], shortened: bool = False) -> Result:
        """One row's result, from its parts' own scores."""
        details = {name: scores[name] for name in self.data.weights.terms}
        if errors := {score.error.removeprefix(f"{name} "): name for name, score in details.items() if score.error}:
            error = "; ".join(f"{name}: {cause}" for cause, name in errors.items())
            return Result(row_id, None, dict.fromkeys(details), "", error, details, shortened)
        values = np.array([[score.value for score in details.values()]], dtype=float)
        parts = dict(zip(details, map(float, self.data.weights.contributions(values)[0]), strict=True))
        ranked = sorted(parts, key=lambda name: -abs(parts[name]))
        # A panel explains only a few of its scores, and those are the ones worth reading.
        unexplained = [name for name in ranked if self.data.cards[name].cost == "lm" and not details[name].reason]
        largest = [*(name for name in ranked if name not in unexplained), *unexplained][:PARTS_IN_REASON]
        reason = "; ".join(f"{name} {parts[name]:+.2g} ({_why(details[name])})" for name in largest)
        return Result(row_id, self.baseline + sum(parts.values()), {**parts}, reason, None, details, shortened)


def connect_judge(data: MetricData, options: LMOptions, scheduler: Scheduler) -> ScheduledLM | None:
    """The judge that `options` names, else the recorded one. An endpoint that only the file names is not trusted."""
    model = options.lm or data.judge_model or "none"
    recorded = data.judge_endpoint if model_name(model) == data.judge_model else None
    trusted = bool(options.api_base) or recorded is None
    api_base = options.api_base or recorded
    return connect(model, scheduler, api_base=api_base, price=options.price, trusted=trusted, in_bulk=True)


def _why(score: Score) -> str:
    return score.reason or ("undefined" if score.value is None else f"value {score.value:.3g}")
