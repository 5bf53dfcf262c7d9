"""The learned metric: judges and bank metrics, weighted to predict people's labels."""

import asyncio
import copy
import functools
import html
import logging
import threading
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, tee
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Unpack

import dspy
import numpy as np

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice, model_name
from steelyard.core.lm.loop import renew_after_fork
from steelyard.core.lm.options import Connector, LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.lm.usage import Usage
from steelyard.core.progress import track
from steelyard.core.reading import ColumnOptions, ReadOptions, open_rows, row_from_fields
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.protocol import Score
from steelyard.programs.judging.judges import Panel
from steelyard.programs.judging.modes import TRIAL_ROW, find_mode, in_mode, likely_mode
from steelyard.programs.judging.scoring import score_rows
from steelyard.programs.learned import storage
from steelyard.programs.learned.evaluation import Agreement, Evaluation
from steelyard.programs.learned.result import RESULT_FIELDS, Result, weighed, with_checks
from steelyard.programs.learned.reward import Reward
from steelyard.programs.learned.runs import Source
from steelyard.programs.learned.storage import MetricData

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

FIRST_ROWS = 50  # looked at before any call
STALE = (
    "This metric's judge was changed after its weights were fitted, so the weights and the agreement are stale. "
    "Fit them again with steelyard.refit(metric, labels)."
)


class LearnedMetric(dspy.Module):
    """Call it with `input` and `output`, or `messages`, for a `dspy.Prediction` of `score`, `parts` and `reason`.

    Called as DSPy calls a metric, with an example and a prediction, it is `as_reward()`.
    """

    def __init__(
        self,
        data: MetricData,
        options: LMOptions | None = None,
        *,
        allow_other_judge: bool = False,
        scheduler: Scheduler | None = None,
    ) -> None:
        super().__init__()
        self._compiled = True  # the weights hold only for these judges, so a program that holds it leaves them alone
        self.data = data
        options = options or LMOptions()
        self.options = replace(options, reasoning_effort=options.reasoning_effort or data.reasoning_effort)
        self.report: str | None = None
        self.edited_criteria: Path | None = None  # its folder's criteria.toml, if that differs from it
        self.learned_from: Sequence[tuple[Row, Result]] = ()  # for the report; never saved with the metric
        self._scheduler = scheduler
        self._panels = list(data.panels)
        self._bank = [registry.restore(name, state) for name, state in data.bank.items()]
        self._lm: ScheduledLM | None = None
        self._said_stale = False
        self.after_fork()
        renew_after_fork(self)
        for rule in data.rules:
            rule.find_function()
        if not self._has_own_judge() and (not allow_other_judge or self.options.lm == "none"):
            raise InputError(
                f"This metric's weights hold only for its judge, {data.judge_model}. To use "
                f"{model_name(self.options.lm or '')}, run `steelyard refit` with it; "
                "to use it without refitting, give `allow_other_judge`."
            )

    @property
    def weights(self) -> dict[str, float]:
        """Each part's signed share of the total weight, largest first."""
        return self.data.weights.shares()

    @property
    def guidelines(self) -> list[str]:
        """What the judge is told about the raters."""
        return self.data.guidelines()

    @property
    def baseline(self) -> float:
        """The score of an output that is average in every part."""
        return self.data.weights.baseline

    @property
    def threshold(self) -> float:
        """Where a pass begins: the mean label, which for thumbs is the share that were up."""
        return self.data.weights.threshold

    @property
    def evaluation(self) -> Evaluation:
        return self.data.evaluation

    @property
    def agreement(self) -> Agreement | None:
        """With people's labels, on held-out rows. None for a rubric."""
        return self.evaluation.agreement

    @property
    def checked(self) -> bool:
        """Whether it has been measured against people's labels."""
        return self.agreement is not None

    @property
    def stale(self) -> bool:
        """Whether its judge's prompt or model differs from what the weights were fitted with."""
        return self.data.is_stale() or not self._has_own_judge()

    @property
    def unapplied_edits(self) -> str | None:
        """A warning, if its folder's criteria were edited and it has not been refitted."""
        advice = "has edits that this metric does not use yet. Apply them with steelyard refit."
        return f"{self.edited_criteria} {advice}" if self.edited_criteria else None

    @property
    def warnings(self) -> Sequence[str]:
        return [*([STALE] if self.stale else []), *filter(None, [self.unapplied_edits]), *self.evaluation.warnings]

    @property
    def fooled_by(self) -> tuple[str, ...]:
        """The degenerate systems that it prefers to real outputs. Untested if `evaluation.robustness` is None."""
        return self.evaluation.robustness.fooled_by if self.evaluation.robustness else ()

    @property
    def usage(self) -> Usage:
        """What scoring has spent since this object was made. `evaluation.usage` is what learning spent."""
        return self._lm.scheduler.usage if self._lm else Usage()

    def forward(self, *gold_and_prediction: Any, **fields: Any) -> dspy.Prediction:
        if len(gold_and_prediction) == 1:
            raise InputError("Give a row's fields by name, as in metric(input=..., output=...).")
        if gold_and_prediction:
            return self.as_reward()(*gold_and_prediction, **fields)
        (result,) = self._results([row_from_fields(fields, self.data.mapping)], traced=True)
        return dspy.Prediction(**{name: value for name, value in result.to_dict().items() if name != "id"})

    async def aforward(self, *gold_and_prediction: Any, **fields: Any) -> dspy.Prediction:
        return await asyncio.to_thread(self, *gold_and_prediction, **fields)

    def score(self, data: Any, **columns: Unpack[ColumnOptions]) -> "pd.DataFrame":
        """Score many rows at once.

        Args:
            data: A file, a DataFrame or an iterable of rows.
            **columns: Which columns hold the `input`, `output` and so on, where they are not those learned from.

        Returns:
            `id`, `score`, `parts`, `reason`, `error` and `failed` for each row, in order.

        Example:
            metric.score("new.csv")["score"].mean()
        """
        import pandas as pd

        source = open_rows(data, ReadOptions.of(columns), labels=False, remembered=self.data.mapping)
        results = track(self.stream(record.row for record in source), "Scoring")
        frame = pd.DataFrame([result.to_dict() for result in results], columns=list(RESULT_FIELDS))
        if isinstance(data, pd.DataFrame) and len(data) == len(frame):
            frame.index = data.index
        return frame.astype({"score": float})

    def stream(self, rows: Iterable[Row]) -> Generator[Result, None, None]:
        """Results in input order as they become ready, in constant memory."""
        return self._results(rows, traced=False)

    def result(self, row_id: str, scores: Mapping[str, Score], shortened: bool = False) -> Result:
        """The weighted sum for one row, from its parts' own scores."""
        return weighed(row_id, scores, shortened, self.data.weights, self.data.cards)

    def guard(self, row: Row, result: Result) -> Result:
        """The weighted sum `result` for `row`, lowered where a safeguard applies or a must-pass check is broken."""
        data = self.data
        result = data.safeguards.apply(row, result, data.weights, self._bank, self.result)
        ruled = {rule.name: rule.check(row) for rule in data.rules}
        return with_checks(result, ruled, data.checks(), data.weights)

    def check_fields(self, rows: Sequence[Row], name: str) -> None:
        """Refuse rows that all lack a field which a part needs."""
        for need in sorted({need for part in self._bank for need in part.card.needs}):
            if not any(getattr(row, need) for row in rows):
                raise InputError(f"{name} has no {need}, which this metric reads. Name its column with `{need}`.")

    def estimate(self, rows: Iterable[Row]) -> Usage:
        """What scoring `rows` would spend, allowing for the store and for prompt caching."""
        if (lm := self.judge_lm()) is None:
            return Usage()
        panels = self._panels
        if not self._has_own_judge():
            panels = [part for panel in panels for part in in_mode(panel, likely_mode(lm))]
        return lm.estimate(
            (functools.partial(each.judge, row), each.estimate(row)[1]) for row in rows for each in panels
        )

    def price_of(self, rows: Iterable[Row]) -> Usage:
        """What scoring `rows` would spend with nothing stored or cached."""
        total, lm = Usage(), self.judge_lm()
        for row in rows if lm else ():
            for panel in self._panels:
                total.add(Usage.of_call(*panel.estimate(row), lm.info.price if lm else None))
        return total

    def judge_lm(self) -> ScheduledLM | None:
        """The judge, with its credentials checked on first use; None if no part needs one."""
        with self._connecting:
            if self._panels and self._lm is None:
                self._lm = connect_judge(self.data, self.options, self._own_scheduler())
            return self._lm

    def set_lm(self, lm: ModelChoice) -> None:
        """Judge with `lm`, within the same caps. Unless it is the fitted model, the weights become stale."""
        self.options, self._lm = replace(self.options, lm=lm), None
        self._warn_if_stale()

    def get_lm(self) -> ScheduledLM | None:
        return self.judge_lm()

    def spending_from(
        self, scheduler: Scheduler, api_base: str | None = None, price: tuple[float, float] | None = None
    ) -> "LearnedMetric":
        """This metric within a larger run's store, concurrency and caps."""
        options = LMOptions(self.options.lm, self.options.api_base or api_base, price=price or self.options.price)
        return LearnedMetric(self.data, options, allow_other_judge=True, scheduler=scheduler)

    def as_reward(self, **fields: Source) -> Reward:
        """A DSPy metric for Evaluate, MIPROv2 and GEPA.

        Args:
            **fields: For `input`, `output`, `context`, `references` or `messages`, the name of a field or a function
                of `(gold, pred)`. By default the example's inputs are the input, and the prediction's answer is the
                output.

        Returns:
            A function of `(gold, pred)` that gives a score in (0, 1), feedback and `objective_scores`.

        Example:
            dspy.Evaluate(devset=examples, metric=metric.as_reward(output="reply"))(program)
        """
        return Reward(self, fields)

    def extrapolation(self, result: Result) -> float:
        """The share of the weight on parts whose values lie outside what the metric was fitted on."""
        values = np.array([[result.details[name].value for name in self.data.weights.terms]], dtype=float)
        return float(self.data.weights.extrapolation(values)[0])

    def save(self, folder: str | Path, save_program: bool = False) -> None:
        """Write the metric, for `steelyard.load`.

        Args:
            folder: Receives it with its criteria, cards and report. A path ending in .json receives the metric alone.
            save_program: Write DSPy's pickle instead, for `dspy.load`.

        Example:
            metric.save("my-metric")
        """
        self._warn_if_stale()
        if save_program:
            super().save(folder, save_program=True)
        elif Path(folder).suffix == ".pkl":
            raise InputError("A metric is saved as JSON. Give a folder, or a path that ends in .json.")
        else:
            storage.save(self.data, None if self.data.is_stale() else self.report, Path(folder).expanduser())

    def load(self, path: str | Path, *_: Any, **__: Any) -> NoReturn:
        """DSPy's `load` would restore the judges' prompts without the weights that were fitted to them."""
        raise InputError(f"Open a saved metric with steelyard.load({str(path)!r}).")

    def after_fork(self) -> None:
        self._connecting = threading.Lock()

    def __deepcopy__(self, memo: dict[int, Any]) -> "LearnedMetric":
        """An optimiser may change the copy's judges. It spends within the same caps as this one."""
        alone = not memo
        data = replace(self.data, panels=copy.deepcopy(list(self.data.panels), memo))
        with self._connecting:
            twin = LearnedMetric(data, self.options, allow_other_judge=True, scheduler=self._own_scheduler())
        twin.report, twin.edited_criteria = self.report, self.edited_criteria
        twin._lm, twin._compiled = self._lm, not alone
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """As data and options, with no key. The process that opens it has caps of its own."""
        return _unpickled, (self.data.to_dict(), self.options, self.report)

    def _repr_html_(self) -> str | None:
        """In a notebook, the report in a frame that keeps its styles to itself."""
        frame = '<iframe sandbox="allow-scripts" style="width: 100%; height: 48rem; border: 0" srcdoc="{}"></iframe>'
        return frame.format(html.escape(self.report)) if self.report and not self.stale else None

    def __repr__(self) -> str:
        standing = f"held-out τ {self.agreement.tau:.2f}" if self.agreement else "not checked against people"
        return f"LearnedMetric({len(self.weights)} parts, {'stale weights: refit it' if self.stale else standing})"

    def _results(self, rows: Iterable[Row], *, traced: bool) -> Generator[Result, None, None]:
        rows = iter(rows)
        first = list(islice(rows, FIRST_ROWS))
        if len(first) > 1:
            self.check_fields(first, "The data")
        self._warn_if_stale()
        lm, panels = self.judge_lm(), self._panels
        if lm and first and not self._has_own_judge():
            with lm.scheduler:
                mode = find_mode(lm, self.data.task, [TRIAL_ROW])  # the same each time, so that it is paid for once
            if any(isinstance(panel, Panel) and panel.mode != mode for panel in panels):
                panels = [part for panel in panels for part in in_mode(panel, mode)]
        to_score, to_name = tee(chain(first, rows))
        for verdict in score_rows(to_score, panels, self._bank, lm, traced=traced):
            row = next(to_name)
            yield self.guard(row, self.result(row.id, verdict.scores, verdict.shortened))

    def _has_own_judge(self) -> bool:
        return not self._panels or self.options.lm is None or model_name(self.options.lm) == self.data.judge_model

    def _own_scheduler(self) -> Scheduler | None:
        if self._scheduler is None and self._panels:
            self._scheduler = self.options.scheduler()
        return self._scheduler

    def _warn_if_stale(self) -> None:
        if not self._said_stale and self.stale:
            self._said_stale = True
            logger.warning(STALE)


def connect_judge(data: MetricData, options: LMOptions, scheduler: Scheduler | None) -> ScheduledLM | None:
    """The judge that `options` names, else the recorded one. An endpoint that only the file names is not trusted."""
    return Connector(options, scheduler or options.scheduler()).judge(data.judge_model, data.judge_endpoint)


def _unpickled(saved: Mapping[str, Any], options: LMOptions, report: str | None) -> LearnedMetric:
    metric = LearnedMetric(MetricData.from_dict(saved), options, allow_other_judge=True)
    metric.report = report
    return metric
