"""Learning, refitting and writing a metric, each as a DSPy teleprompter. `steelyard.api` has them as functions."""

import logging
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.usage import Usage
from steelyard.core.options import refuse_unknown, take
from steelyard.core.reading import ReadOptions, open_rows
from steelyard.core.rows import Row
from steelyard.optimizers.learning import estimate, learner
from steelyard.optimizers.learning.labelled import Labelled
from steelyard.optimizers.learning.plan import LearningSettings, Run
from steelyard.optimizers.learning.preparation import Request, meet_judge, read_aspects, start
from steelyard.optimizers.learning.refit import Refit, learned_with, reconnected
from steelyard.optimizers.learning.rubric import MOST_SAMPLE_ROWS, rubric_metric
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable
from steelyard.pages.metric_report import metric_report
from steelyard.programs.judging.items import inert
from steelyard.programs.judging.modes import TRIAL_ROW, likely_mode
from steelyard.programs.learned import storage
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.storage import MetricData

logger = logging.getLogger(__name__)


class Learner(Teleprompter):
    """`steelyard.learn` as a DSPy teleprompter.

    Args:
        task: What the outputs are for. By default, the instructions of the program given to `compile`.
        lm, judge_lm, proposer_lm, pairs, **options: As for `steelyard.learn`, which lists every keyword.

    Example:
        metric = steelyard.Learner(lm="openai/gpt-6-luna").compile(program, trainset=rated_examples)
    """

    def __init__(
        self,
        task: str | None = None,
        lm: ModelChoice | None = None,
        *,
        judge_lm: ModelChoice | None = None,
        proposer_lm: ModelChoice | None = None,
        pairs: Any = None,
        **options: Any,
    ) -> None:
        self.task, self.pairs, self.roles = task, pairs, {"judge": judge_lm, "proposer": proposer_lm}
        self.lm_options = replace(LMOptions.take_from(options), lm=lm)
        self.settings, self.read_options = take(options, LearningSettings), take(options, ReadOptions)
        refuse_unknown(options, "learn")
        self.usage = Usage()

    @property
    def request(self) -> Request:
        judge_lm, proposer_lm = self.roles["judge"], self.roles["proposer"]
        return Request(self.settings, self.lm_options, self.read_options, judge_lm, proposer_lm, self.pairs)

    def compile(
        self, student: dspy.Module | None = None, *, trainset: Any, teacher: None = None, valset: Any = None
    ) -> LearnedMetric:
        """A metric for the rated outputs in `trainset`.

        `student` is the program that made them, if any, and supplies the task when none was given. A `valset` is more
        labels: agreement is cross-validated over all.
        """
        if len(self.settings.aspects) > 1:
            raise InputError("Several `aspects` give several metrics. Use steelyard.learn, or compile_aspects.")
        (metric,) = self.compile_aspects(student, trainset=trainset, valset=valset).values()
        return metric

    def compile_aspects(
        self, student: dspy.Module | None = None, *, trainset: Any, valset: Any = None
    ) -> dict[str, LearnedMetric]:
        """A metric for each of the `aspects`, which share their judge's calls."""
        run, aspects = self._prepare(student, trainset, valset)
        with run.scheduler:
            metrics = learner.learn(run, aspects, self.lm_options)
        return {each.aspect: with_report(metric) for each, metric in zip(aspects, metrics, strict=True)}

    def candidates(self, trainset: Any) -> tuple[Run, list[JudgeCall], ScoreTable]:
        """Everything before the fit, for trying several fits on the same scores."""
        run, aspects = self._prepare(None, trainset)
        with run.scheduler:
            scored = learner.candidates(run, aspects)[0]
        return run, list(scored.calls), scored.table

    def estimate(self, student: dspy.Module | None = None, *, trainset: Any) -> Usage:
        """What `compile` would spend. No LM is called."""
        run, aspects = self._prepare(student, trainset)
        return estimate.of_learning(_guessing_mode(run), aspects)

    def _prepare(self, student: dspy.Module | None, trainset: Any, valset: Any = None) -> tuple[Run, list[Labelled]]:
        request, owner = self.request, self.request.owner()
        aspects, scheduler = read_aspects(request, trainset, valset), request.lm_options.scheduler()
        self.usage = scheduler.usage
        models = request.connect(scheduler, needs_judge=bool(owner.criteria) or request.settings.judges_only)
        task = self.task if self.task is not None else _task_of(student)
        run = start(task, request.settings, scheduler, models, owner)
        if request.settings.criteria and set(owner.guidelines or ()) & _taught_beside(request.settings.criteria):
            run.warnings.append(
                "Some guidelines in `criteria` were learned from labels. If those are among these labels, the "
                "agreement is optimistic: use refit instead, or delete those lines."
            )
        logger.info("\n\n".join(each.description for each in aspects))
        return run, aspects


class Refitter(Learner):
    """`steelyard.refit` as a teleprompter. Without `may_shrink`, it refuses fewer labels than the metric had."""

    def __init__(
        self,
        saved: LearnedMetric | MetricData | str | Path,
        lm: ModelChoice | None = None,
        *,
        may_shrink: bool = True,
        **options: Any,
    ) -> None:
        if isinstance(saved, LearnedMetric):
            if lm is None:
                lm, options = saved.options.lm, {"api_base": saved.options.api_base, **options}
            options = {"criteria": saved.edited_criteria, **options}
            saved = saved.data
        elif not isinstance(saved, MetricData):
            folder = Path(saved).expanduser()
            saved = storage.read(folder)[0]
            options = {"criteria": storage.edited_criteria(folder, saved), **options}
        super().__init__(saved.task, lm, **{**learned_with(saved), **options})
        self.saved, self.may_shrink = saved, may_shrink

    def compile(self, student: None = None, *, trainset: Any, **_: Any) -> LearnedMetric:
        if trainset is None:
            run = self._rubric_run()
            with run.scheduler:
                meet_judge(run, [TRIAL_ROW])
                metric = rubric_metric(run, [], self.saved.mapping, self.lm_options, draft=False)
            metric.data = replace(metric.data, safeguards=self.saved.safeguards)
            return with_report(metric)
        refit = self._refit(trainset)
        with refit.run.scheduler:
            return with_report(refit.fit(self.lm_options))

    def estimate(self, student: None = None, *, trainset: Any) -> Usage:
        if trainset is None:
            return estimate.of_rubric(_guessing_mode(self._rubric_run(), self.saved), [], draft=False)
        refit = self._refit(trainset)
        _guessing_mode(refit.run, self.saved)
        return estimate.of_refit(refit)

    def _refit(self, data: Any) -> Refit:
        refit = Refit.prepare(self.saved, self.request, data, may_shrink=self.may_shrink)
        self.usage = refit.run.scheduler.usage
        logger.info(refit.labelled.description)
        return refit

    def _rubric_run(self) -> Run:
        if self.saved.evaluation.agreement is not None:
            raise InputError("This metric was fitted to labels, so refitting needs them. Give the file of labels too.")
        run, edits = reconnected(self.saved, self.request)
        run.owner, self.usage = edits.after, run.scheduler.usage
        return run


class RubricWriter(Learner):
    """`steelyard.rubric` as a teleprompter. Its `trainset` is unrated sample outputs, or None."""

    def __init__(self, task: str, lm: ModelChoice | None = None, *, policy: str | None = None, **options: Any) -> None:
        if policy is not None and not policy.strip():
            raise InputError("The `policy` is empty. Give its text, or leave it out.")
        if policy and isinstance(task, str) and task.strip():
            task = f"{task.strip()}\n\nOutputs must follow this policy:\n{inert(policy.strip())}"
        super().__init__(task, lm, **options)

    def compile(self, student: None = None, *, trainset: Any = None, **_: Any) -> LearnedMetric:
        run, rows, mapping = self._read(trainset)
        with run.scheduler:
            meet_judge(run, rows or [TRIAL_ROW])
            return with_report(rubric_metric(run, rows, mapping, self.lm_options, draft=not run.owner.criteria))

    def estimate(self, student: None = None, *, trainset: Any = None) -> Usage:
        run, rows, _ = self._read(trainset)
        return estimate.of_rubric(_guessing_mode(run), rows, draft=not run.owner.criteria)

    def _read(self, data: Any) -> tuple[Run, list[Row], ReadOptions]:
        request, owner = self.request, self.request.owner()
        request.settings.check()
        rows, mapping = [], request.read_options
        if data is not None:
            source = open_rows(data, request.read_options, labels=False)
            rows, mapping = [record.row for record in islice(source, MOST_SAMPLE_ROWS)], source.mapping
        scheduler = request.lm_options.scheduler()
        self.usage = scheduler.usage
        models = request.connect(scheduler, needs_judge=True)
        return start(self.task, self.settings, scheduler, models, owner), rows, mapping


def with_report(metric: LearnedMetric) -> LearnedMetric:
    metric.report = metric_report(metric)
    return metric


def _taught_beside(criteria: str | Path) -> set[str]:
    """The guidelines that labels taught to the metric in whose folder this file lies, if it lies in one."""
    folder = Path(criteria).expanduser().parent
    if not (folder / storage.METRIC_FILE).is_file():
        return set()
    saved = storage.read(folder)[0]
    return set(saved.guidelines()) - set(saved.teaching.own_guidelines if saved.teaching else ())


def _guessing_mode(run: Run, saved: MetricData | None = None) -> Run:
    """A dry run cannot ask the judge how its scores are read, but a saved metric knows."""
    if run.judge:
        same_judge = saved.panels if saved and saved.judge_model == run.judge.info.name else ()
        run.mode = next((panel.mode for panel in same_judge if hasattr(panel, "mode")), likely_mode(run.judge))
    return run


def _task_of(student: dspy.Module | None) -> str:
    if isinstance(student, LearnedMetric):
        return student.data.task
    return "\n".join(predictor.signature.instructions for predictor in student.predictors()) if student else ""
