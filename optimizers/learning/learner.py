"""The learner: generate, retrieve, score, fuse."""

import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from steelyard.core.errors import InputError
from steelyard.core.labelled import read_labelled, training_set
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.lm.usage import Usage
from steelyard.core.reading import ReadOptions
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.criteria import OVERALL
from steelyard.optimizers.learning import estimate
from steelyard.optimizers.learning.assemble import Labelled, assemble, fuse_table
from steelyard.optimizers.learning.generate import Generated, generate
from steelyard.optimizers.learning.plan import Run, Settings
from steelyard.optimizers.learning.probing import make_probes, probe_positions
from steelyard.optimizers.learning.retrieve import retrieve
from steelyard.optimizers.learning.safeguarding import safeguarded
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable, plain_call, score_candidates
from steelyard.optimizers.learning.splitting import Split, split_rows
from steelyard.optimizers.learning.steps import Steps
from steelyard.programs.judging.modes import find_mode, likely_mode
from steelyard.programs.judging.prompts import STATED, STATED_FIVE, Mode
from steelyard.programs.learned.metric import LearnedMetric

logger = logging.getLogger(__name__)


class Learner(Teleprompter):
    """Learns a metric from rated outputs. Takes the keywords of `steelyard.learn`."""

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
        self.task, self.pairs = task, pairs
        self.roles = {"judge": judge_lm, "proposer": proposer_lm}
        self.lm_options = replace(LMOptions.take_from(options), lm=lm)
        self.settings = Settings(**_take(options, Settings))
        self.read_options = ReadOptions(**_take(options, ReadOptions))
        if options:
            raise InputError(f"Unknown option {', '.join(options)}. docs/python.md lists the options.")
        self.usage = Usage()

    def compile(
        self, student: dspy.Module | None = None, *, trainset: Any, teacher: None = None, valset: Any = None
    ) -> LearnedMetric:
        """A metric for the rated outputs in `trainset`. `student` is the program that made them, if any, and
        supplies the task when none was given. A `valset` is more labels: agreement is cross-validated over all."""
        labelled, run = self._prepare(student, trainset if valset is None else [*trainset, *valset])
        with run.scheduler:
            seats, table = self._candidates(run, labelled.rows)
            return self._fused(run, labelled, seats, table)

    def candidates(self, trainset: Any) -> tuple[Run, list[JudgeCall], ScoreTable]:
        """Everything before the fit, for trying several fits on the same scores."""
        labelled, run = self._prepare(None, trainset)
        with run.scheduler:
            return run, *self._candidates(run, labelled.rows)

    def estimate(self, student: dspy.Module | None = None, *, trainset: Any) -> Usage:
        """What `compile` would spend if nothing were in the store. No LM is called."""
        labelled, run = self._prepare(student, trainset)
        usage = Usage()
        if run.judge:
            mode, lessons = likely_mode(run.judge), self._lessons(run, labelled.rows)
            taken = _reserved_names(labelled.rows)
            judges = [estimate.stand_ins(run, rows, mode, taken, usage) for rows in lessons.teaching]
            if run.yes_no_judge:
                judges = retrieve(replace(run, proposer=None), judges, lessons.fitted, len(labelled.rows), taken).judges
            else:
                judges = estimate.retrieved_stand_ins(run, judges, usage)
            seats = _seat(run, judges, mode)
            usage.add(estimate.seated(run, seats, lessons.fitted))
            usage.add(estimate.afterwards(run, seats, lessons.fitted))
        return usage

    def _candidates(self, run: Run, rows: Sequence[Row]) -> tuple[list[JudgeCall], ScoreTable]:
        mode, lessons, taken = self._mode(run, rows), self._lessons(run, rows), _reserved_names(rows)
        generated = [generate(run, teaching, mode, taken) for teaching in lessons.teaching]
        found = retrieve(run, generated, lessons.fitted, len({row.pair or id(row) for row in rows}), taken)
        seats = _seat(run, found.judges, mode)
        return seats, score_candidates(run, seats, found.bank, lessons.fitted)

    def _prepare(self, student: dspy.Module | None, trainset: Any) -> tuple[Labelled, Run]:
        """Everything that can be checked without a model."""
        self.settings.check()
        task = self.task if self.task is not None else _task_of(student)
        if not isinstance(task, str) or not task.strip():
            raise InputError("The task is empty. Say in a sentence or two what the outputs are for (--task).")
        table = read_labelled(trainset, self.read_options)
        training = training_set(table, None if self.pairs is None else read_labelled(self.pairs, ReadOptions()))
        if self.settings.harden:
            probe_positions(training.rows, False, 0)  # refuses rows with no text
        steps = Steps.load(self.settings.steps)
        scheduler = self.lm_options.scheduler()
        self.usage, models = scheduler.usage, self._connect(scheduler)
        logger.info(table.describe())
        run = Run(task.strip(), self.settings, scheduler, models["judge"], models["proposer"], steps)
        run.notes += [*table.notes, *training.notes]
        if any(row.output for row in training.rows) and not any(row.input for row in training.rows):
            run.warnings.append("No row has an input, so outputs are judged alone. If a column holds it, give --input.")
        return Labelled(training.rows, training.label_kind, table.mapping), run

    def _mode(self, run: Run, rows: Sequence[Row]) -> Mode:
        if run.judge is None:
            run.notes.append("With no LM, only bank metrics were tried.")
            return STATED
        mode = find_mode(run.judge, run.task, rows, STATED_FIVE if self.settings.paper else STATED)
        run.notes.append(f"The judge is {run.judge.info.name}; its scores are {mode.description}.")
        return mode

    def _lessons(self, run: Run, rows: Sequence[Row]) -> Split:
        if run.yes_no_judge:
            run.notes.append("This judge cannot use rubrics, examples or a compiled prompt, and gives no reasons.")
        if not run.writer:
            if run.judge:
                run.notes.append(
                    "No model here can propose criteria or pick metrics, so ColBERT chose general criteria. "
                    "For criteria written for your task, give --lm or --proposer-lm a chat model."
                )
            return Split([], rows)
        lessons = split_rows(rows, self.settings.seed)
        run.notes.append(lessons.describe())
        return lessons

    def _connect(self, scheduler: Scheduler) -> dict[str, ScheduledLM | None]:
        return self.lm_options.connect(scheduler, self.roles)

    def _fused(self, run: Run, labelled: Labelled, seats: Sequence[JudgeCall], table: ScoreTable) -> LearnedMetric:
        fusion = fuse_table(run, table)
        if run.settings.harden:
            fusion = fuse_table(run, table, make_probes(run, seats, table, fusion.weights))
        run.notes += run.scheduler.notes
        data = assemble(run, labelled, seats, table, fusion, Usage())
        options = replace(self.lm_options, lm=run.judge)
        fitted, rows = LearnedMetric(data, options, scheduler=run.scheduler), table.rows
        scores = [table.row(place) for place in range(len(rows))]
        data = safeguarded(run, fitted, rows, scores)
        per_1000_rows = fitted.estimate(rows).scaled(1000 / len(rows))
        evaluation = replace(data.evaluation, usage=replace(self.usage), per_1000_rows=per_1000_rows)
        # The metric keeps this run's judge, already loaded, with caps that start afresh.
        metric = LearnedMetric(replace(data, evaluation=evaluation), options)
        metric.learned_from = [
            (row, metric.guard(row, metric.result(row.id, each))) for row, each in zip(rows, scores, strict=True)
        ]
        return metric


def _take(options: dict[str, Any], kind: type) -> dict[str, Any]:
    return {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}


def _task_of(student: dspy.Module | None) -> str:
    if isinstance(student, LearnedMetric):
        return student.data.task
    return "\n".join(predictor.signature.instructions for predictor in student.predictors()) if student else ""


def _reserved_names(rows: Sequence[Row]) -> set[str]:
    return {OVERALL.name, *(card.name for card in registry.cards()), *(key for row in rows for key in row.scores)}


def _seat(run: Run, judges: Sequence[Generated], mode: Mode) -> list[JudgeCall]:
    """The calls to make for each row. The first is the plain judge, which is the baseline."""
    if run.judge is None:
        return []
    seats = [plain_call(run.task, mode)]
    for taught in judges:
        panels = run.arrange(taught.criteria, mode)
        seats += [JudgeCall(panel, taught.groups) for panel in (*panels, *taught.fitted)]
    return seats
