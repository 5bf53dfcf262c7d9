"""The report of a learned metric."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from steelyard.core.rows import Row
from steelyard.optimizers.fusion.headline import BASELINE_TITLES, headline, on_more_labels
from steelyard.pages import robustness
from steelyard.pages.plots import Plot, Point, line, scatter
from steelyard.pages.rendering import render_page
from steelyard.programs.learned.evaluation import CurvePoint
from steelyard.programs.learned.metric import LearnedMetric

DISAGREEMENTS_SHOWN = 6
MOST_ROWS_SHOWN = 1000
PARTS_ON_FIRST_SCREEN = 3
STEADY = 0.8  # of resamples; a part that rests on one or two rows is missing from more
STRONG_TAU, MODERATE_TAU = 0.5, 0.25


@dataclass(frozen=True)
class Shown:
    row: Row
    score: float  # held out
    reason: str


def metric_report(metric: LearnedMetric) -> str:
    evaluation, agreement = metric.evaluation, metric.agreement
    points = [Point(row["label"], row["score"], f"row {row['id']}") for row in evaluation.held_out]
    # The held-out scores are those of the ratings, or of pairs' sides where there is nothing else.
    rated = [each for each in metric.learned_from if not each[0].pair] or metric.learned_from
    rows = [Shown(row, held["score"], r.reason) for (row, r), held in zip(rated, evaluation.held_out, strict=False)]
    return render_page(
        "metric.html",
        metric=metric.data,
        evaluation=evaluation,
        agreement=agreement,
        trust=_trust(metric),
        headline=headline(agreement),
        cares=list(_cares(metric))[:PARTS_ON_FIRST_SCREEN],
        next_steps=list(_next_steps(metric)),
        baseline_titles=BASELINE_TITLES,
        shares=metric.weights,
        held_out=scatter(points, "Label", "Held-out score"),
        learning_curve=_curve(evaluation.learning_curve, "Labels"),
        frontier=_curve(evaluation.frontier, "Most LM calls a row"),
        robustness=robustness,
        disagreements=sorted(rows, key=lambda one: -abs((one.row.label or 0.0) - one.score))[:DISAGREEMENTS_SHOWN],
        rows=rows[:MOST_ROWS_SHOWN],
    )


def _trust(metric: LearnedMetric) -> tuple[str, str]:
    """A short answer, and what it rests on."""
    agreement = metric.agreement
    if not agreement.significant:
        return "No. It is no better than chance.", "Its order of unseen outputs could have come from guessing."
    share = agreement.auc or (agreement.pairs.accuracy if agreement.unit == "pairs" and agreement.pairs else None)
    often = f"about {share or (1 + agreement.tau) / 2:.0%} of the time"
    because = f"Of two unseen outputs, it prefers the one that people did {often}. Guessing gives 50%."
    checked = metric.evaluation.robustness
    if checked and checked.sensitivity is not None and checked.sensitivity < 0.5:
        because += f" But it missed {1 - checked.sensitivity:.0%} of outputs that were damaged on purpose."
    strength = 2 * share - 1 if share else agreement.tau
    if strength >= STRONG_TAU:
        return "Yes, to rank outputs and compare systems.", because
    answer = (
        "Yes for averages, less for single outputs." if strength >= MODERATE_TAU else "Only weakly, over many rows."
    )
    return answer, because


def _cares(metric: LearnedMetric) -> Iterator[tuple[str, str]]:
    for name, share in metric.weights.items():
        if metric.evaluation.chosen.get(name, 0) >= STEADY:  # never a guard, which does not come from people
            card = metric.data.cards[name]
            direction = "They prefer more" if share > 0 else "They prefer less"
            yield name.replace("_", " ").capitalize() if card.cost == "lm" else direction, card.description


def _next_steps(metric: LearnedMetric) -> Iterator[str]:
    evaluation = metric.evaluation
    if not metric.agreement.significant:
        yield "Rate more outputs with steelyard label, describe the task more exactly, or use a stronger judge."
        return
    yield "Compare two versions of your system with steelyard compare."
    if evaluation.learning_curve:
        yield on_more_labels(evaluation.learning_curve, evaluation.rater_tau, metric.agreement.tau)
    if evaluation.robustness and (ways := robustness.gamed_by(evaluation.robustness)):
        advice = (
            "Watch for that when you optimise"
            if evaluation.tau_unhardened is not None
            else "Add --harden before you optimise"
        )
        yield f"It can be gamed by {', '.join(ways)}. {advice} against it."


def _curve(points: Sequence[CurvePoint], title: str) -> Plot | None:
    plotted = [Point(point.count, point.tau, f"τ {point.tau:.2f}") for point in points]
    return line(plotted, title, "Held-out τ") if len(plotted) > 1 else None
