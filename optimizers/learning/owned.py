"""What the labels say of the criteria and rules that the owner wrote."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from steelyard.core.wording import several
from steelyard.metric_bank.custom import user_metrics
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.score_table import ScoreTable
from steelyard.programs.learned.evaluation import CheckFailure
from steelyard.programs.learned.metric import LearnedMetric


def findings(run: Run, metric: LearnedMetric) -> list[str]:
    said = []
    for criterion in run.owner.criteria:
        name, tau = criterion.name, metric.evaluation.correlations.get(criterion.name, 0.0)
        share = metric.weights.get(name, 0.0)
        if len({result.details[name].value for _, result in metric.learned_from} - {None}) < 2:
            finding = "is the same on every labelled row, so the labels say nothing of it"
        else:
            finding = f"{'agrees' if tau >= 0 else 'disagrees'} with the labels by itself (τ {tau:.2f})"
        weight = f"has {share:.0%} of the weight" if share else "has no weight, but is still scored and shown"
        said.append(f"{name} {finding}. It {weight}{', as you fixed' * (criterion.weight is not None)}.")
    return said + [_on_check(name, metric) for name in metric.data.checks()]


def _on_check(name: str, metric: LearnedMetric) -> str:
    labels = [(row.label or 0.0, name in result.failed) for row, result in metric.learned_from]
    failing, passing = ([label for label, failed in labels if failed == kind] for kind in (True, False))
    if not failing:
        return f"Every labelled row passes {name}. It stays, and a row that breaks it gets the lowest score."
    others = f", against {fmean(passing):.3g} for the rest" if passing else ""
    return (
        f"{len(failing)} of {len(labels)} labelled rows break {name}. Their mean label is {fmean(failing):.3g}{others}."
    )


def well_rated_failures(metric: LearnedMetric) -> list[CheckFailure]:
    mean = fmean(row.label or 0.0 for row, _ in metric.learned_from)
    failures = [
        CheckFailure(name, row.id, row.label or 0.0, result.details[name].reason)
        for row, result in metric.learned_from
        for name in result.failed
        if (row.label or 0.0) > mean
    ]
    return sorted(failures, key=lambda failure: -failure.label)


def too_strict(failures: Sequence[CheckFailure]) -> list[str]:
    counts = Counter(failure.check for failure in failures)
    return [
        f"{name} fails {several(count, 'well-rated row')}, which lowers the agreement. It may be too strict."
        for name, count in counts.items()
    ]


def constant_metrics(run: Run, table: ScoreTable) -> Iterator[str]:
    """A metric that the user asked for and that never varies gets no weight, which should not pass unsaid."""
    for name, column in table.values().items():
        asked_for = name in run.settings.metrics or name in user_metrics()
        if asked_for and column.nunique() == 1 and not any(rule.function == name for rule in run.owner.rules):
            yield (
                f"{name} is the same on every labelled row, so it has no weight. "
                f'To enforce it, add a [[rule]] with function = "{name}" to the file given as `criteria`.'
            )
