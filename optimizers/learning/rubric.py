"""A metric from a task alone, before there are any labels."""

from collections.abc import Sequence
from dataclasses import replace

from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.usage import Usage
from steelyard.core.reading import ReadOptions
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import OVERALL, Criterion
from steelyard.optimizers.evaluation import robustness
from steelyard.optimizers.learning.generate import generate_criteria, reserved_names
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.retrieve import retrieve_criteria
from steelyard.optimizers.learning.safeguarding import without_labels
from steelyard.optimizers.learning.score_table import plain_judge
from steelyard.programs.judging.judges import Panel
from steelyard.programs.judging.modes import TRIAL_ROW
from steelyard.programs.learned.evaluation import Evaluation
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.storage import MetricData
from steelyard.programs.learned.weights import Term, Weights

TOP, PASS_MARK, SPREAD = 100.0, 70.0, 20.0
OVERALL_SHARE = 0.5  # of the weight that the owner has not fixed
MOST_CRITERIA, MOST_SAMPLE_ROWS = 6, 500


def rubric_metric(
    run: Run, rows: Sequence[Row], mapping: ReadOptions, options: LMOptions, *, draft: bool
) -> LearnedMetric:
    """The judge's overall score and its criteria, averaged from 0 to 100. With `draft`, the criteria are written."""
    assert run.judge
    criteria = list(run.owner.criteria)
    if draft:
        taken = reserved_names(run, [])
        criteria = generate_criteria(run, rows, taken) or retrieve_criteria(run, [], rows, taken)[:MOST_CRITERIA]
        # With no labels to judge them by, they are the owner's: a refit keeps them all.
        criteria = [replace(criterion, kind="user") for criterion in criteria]
    shares = _shares(criteria)
    terms = {name: Term(TOP * share / 4, 0.5, 0.25, 0.0, 1.0, clipped=False) for name, share in shares.items()}
    warnings = list(dict.fromkeys(run.warnings))
    if run.yes_no_judge:
        warnings.append("The embedded judge is weak without labels. Give `lm` a chat model before you rely on this.")
    data = MetricData(
        task=run.task,
        weights=Weights(terms, TOP / 2, (0.0, TOP), bounded=False, spread=SPREAD, threshold=PASS_MARK),
        panels=rubric_panels(run, criteria),
        bank={},
        cards={criterion.name: criterion.card for criterion in (OVERALL, *criteria)},
        judge_model=run.judge.info.name,
        judge_endpoint=run.judge.info.endpoint,
        mapping=mapping,
        evaluation=Evaluation(
            "default", run.settings.seed, "numeric", 0, None, [], {}, {}, warnings, run.notes, Usage()
        ),
        safeguards=without_labels(rows),
        rules=run.owner.rules,
        teaching=replace(run.teaching, asked=criteria),
        reasoning_effort=run.scheduler.reasoning_effort,
    )
    options = replace(options, lm=run.judge)
    metric, evaluation = LearnedMetric(data, options, scheduler=run.scheduler), data.evaluation
    if sample := robustness.sample(rows, run.check_rows(with_judges=True), run.settings.seed):
        evaluation = replace(evaluation, robustness=robustness.check(metric, sample, run.writer, run.settings.seed))
    per_1000_rows = metric.price_of(rows or [TRIAL_ROW]).scaled(1000 / (len(rows) or 1))
    evaluation = replace(evaluation, usage=replace(run.scheduler.usage), per_1000_rows=per_1000_rows)
    return LearnedMetric(replace(data, evaluation=evaluation), options)


def rubric_panels(run: Run, criteria: Sequence[Criterion]) -> list[Panel]:
    judge = plain_judge(run)
    judge.guidelines = list(run.owner.guidelines or ())
    return run.with_criteria(judge, criteria)


def _shares(criteria: Sequence[Criterion]) -> dict[str, float]:
    fixed = {each.name: each.weight for each in criteria if each.weight is not None}
    free, left = [each.name for each in criteria if each.weight is None], max(1 - sum(fixed.values()), 0.0)
    overall = left * (OVERALL_SHARE if free else 1.0)
    return {OVERALL.name: overall, **{name: (left - overall) / len(free) for name in free}, **fixed}
