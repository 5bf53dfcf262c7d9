"""The report of a learned metric."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from steelyard.core.rows import Row
from steelyard.optimizers.fusion.headline import BASELINE_TITLES, against_plain_judge, headline, on_more_labels, trust
from steelyard.pages import robustness
from steelyard.pages.plots import Plot, Point, line, scatter
from steelyard.pages.rendering import render_page
from steelyard.programs.learned.evaluation import CurvePoint, RaterProfile
from steelyard.programs.learned.metric import LearnedMetric

DISAGREEMENTS_SHOWN = 6
MOST_ROWS_SHOWN = 1000
PARTS_ON_FIRST_SCREEN = 3
STEADY = 0.8  # of resamples; a part that rests on one or two rows is missing from more
MUCH_WEIGHT = 0.25
NOTABLE_OFFSET = 0.3  # standard deviations
AT_ODDS = 0.2  # a rater's τ with the others


@dataclass(frozen=True)
class Shown:
    row: Row
    score: float  # held out
    reason: str


@dataclass(frozen=True)
class TrustBox:
    tone: Literal["good", "caution", "bad"]
    answer: str
    reasons: Sequence[str]


def metric_report(metric: LearnedMetric) -> str:
    evaluation, agreement = metric.evaluation, metric.agreement
    points = [Point(row["label"], row["score"], f"row {row['id']}") for row in evaluation.held_out]
    # The held-out scores are those of the ratings, or of pairs' sides where there is nothing else.
    rated = [each for each in metric.learned_from if not each[0].pair] or metric.learned_from
    rows = [Shown(row, held["score"], r.reason) for (row, r), held in zip(rated, evaluation.held_out, strict=False)]
    meaningful = agreement is None or agreement.significant
    return render_page(
        "metric.html",
        metric=metric.data,
        evaluation=evaluation,
        agreement=agreement,
        trust=_trust(metric),
        headline=headline(agreement),
        guidelines=metric.guidelines,
        raters=_raters(evaluation.raters, metric.data.weights.spread),
        cares=_cares(metric) if meaningful else [],
        on_counts=_on_counts(metric),
        next_steps=list(_next_steps(metric)),
        baseline_titles=BASELINE_TITLES,
        shares=metric.weights,
        held_out=points and scatter(points, "Label", "Held-out score"),
        learning_curve=_curve(evaluation.learning_curve, "Labels"),
        frontier=_curve(evaluation.frontier, "Most LM calls a row"),
        robustness=robustness,
        disagreements=sorted(rows, key=lambda one: -abs((one.row.label or 0.0) - one.score))[:DISAGREEMENTS_SHOWN],
        rows=rows[:MOST_ROWS_SHOWN],
    )


def _trust(metric: LearnedMetric) -> TrustBox:
    """Green only for a metric that agrees with people, and that every attempt to fool has failed on."""
    agreement, checked = metric.agreement, metric.evaluation.robustness
    level, answer = trust(metric.evaluation)
    if level == "untrusted":
        return TrustBox("bad", answer, ["It may rank unseen outputs no better than guessing."])
    reasons = [robustness.verdict(checked) if checked else "It has not been checked for ways to fool it."]
    if agreement:
        share = agreement.auc or (agreement.pairs.accuracy if agreement.unit == "pairs" and agreement.pairs else None)
        often = f"about {share or (1 + agreement.tau) / 2:.0%} of the time"
        reasons.insert(0, f"Of two unseen outputs, it prefers the one that people did {often}. Guessing gives 50%.")
        reasons[1:1] = filter(None, [against_plain_judge(agreement)])
    missed = 1 - checked.sensitivity if checked and checked.sensitivity is not None else 0.0
    if missed > 0.5:
        reasons.append(f"But it missed {missed:.0%} of outputs that were damaged on purpose.")
    if metric.fooled_by:
        return TrustBox("bad", answer, reasons)
    return TrustBox("good" if level == "trusted" and missed <= 0.5 else "caution", answer, reasons)


def _raters(raters: Sequence[RaterProfile], spread: float) -> list[list[str]]:
    """With its header. `spread` is that of the metric's scores."""
    table = [["Rater", "Ratings", "Above the others by", "τ with the others", "Seems"]]
    for rater in raters:
        seems = ["lenient" if rater.offset > 0 else "harsh"] if abs(rater.offset) > NOTABLE_OFFSET * spread else []
        seems += ["at odds with the others"] if rater.tau is not None and rater.tau < AT_ODDS else []
        tau = "-" if rater.tau is None else f"{rater.tau:.2f}"
        table.append([rater.name, f"{rater.ratings:,}", f"{rater.offset:+.2g}", tau, ", ".join(seems)])
    return table


def _judgements(metric: LearnedMetric) -> list[str]:
    """The parts that judge an output: an LM's criteria and the user's own scores. The rest measure its text."""
    columns = metric.data.mapping.score_columns
    return [name for name in metric.weights if metric.data.cards[name].cost == "lm" or name in columns]


def _cares(metric: LearnedMetric) -> list[str]:
    """Judges that overlap take turns in resamples, so only the other parts must be steady to be named."""
    steady = [name for name in metric.weights if metric.evaluation.chosen.get(name, 0) >= STEADY]
    judgements = _judgements(metric)
    judged = sum(abs(metric.weights[name]) for name in judgements)
    return (judgements if judged >= MUCH_WEIGHT else steady)[:PARTS_ON_FIRST_SCREEN]


def _on_counts(metric: LearnedMetric) -> str:
    judgements = _judgements(metric)
    counted = sum(abs(share) for name, share in metric.weights.items() if name not in judgements)
    if counted < MUCH_WEIGHT or metric.agreement is None:
        return ""
    return (
        f"{counted:.0%} of the weight is on measures of the text, such as counts of words. They go with your ratings, "
        "but need not be what raters want."
    )


def _next_steps(metric: LearnedMetric) -> Iterator[str]:
    evaluation, agreement = metric.evaluation, metric.agreement
    if agreement is None:
        yield "Rate about 30 outputs with steelyard label, then run steelyard refit to check it against them."
    elif not agreement.significant:
        yield "Rate more outputs with steelyard label, describe the task more exactly, or use a stronger judge."
        return
    if not evaluation.robustness:
        yield "Run steelyard check before you optimise against it."
    elif ways := robustness.gamed_by(evaluation.robustness):
        yield f"Before you optimise against it, rate some outputs that show {', '.join(ways)}, and refit."
    yield "Find what to fix with steelyard diagnose, and test a change with steelyard compare."
    if agreement and evaluation.learning_curve:
        yield on_more_labels(evaluation.learning_curve, evaluation.rater_tau, agreement.tau)


def _curve(points: Sequence[CurvePoint], title: str) -> Plot | None:
    plotted = [Point(point.count, point.tau, f"τ {point.tau:.2f}") for point in points]
    return line(plotted, title, "Held-out τ") if len(plotted) > 1 else None
