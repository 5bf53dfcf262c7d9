"""Signs that a new prompt's reward comes from fooling the metric. They are those that `compare` looks for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from steelyard.optimizers.agents.assessment import REWARD, Assessment
from steelyard.optimizers.evaluation.comparison import MOSTLY_OUT_OF_RANGE
from steelyard.optimizers.evaluation.doubts import ScoredSystem, degeneracies, first_shortcut
from steelyard.optimizers.evaluation.systems import Alignment, System
from steelyard.programs.learned.metric import LearnedMetric

MANY_BROKEN = 0.1  # of the outputs


def doubts(
    metric: LearnedMetric, before: Assessment, after: Assessment, idle: Assessment, groups: Sequence[str], vouched: bool
) -> Iterator[str]:
    """`vouched` says that the independent judge prefers the new outputs, which excuses a change of style."""
    old, new = _scored(metric, "the original", before, groups), _scored(metric, "the new prompt", after, groups)
    if len({row.group for row in old.system.rows} & {row.group for row in new.system.rows}) > 1:
        aligned = Alignment(old.system, new.system)
        found = [*degeneracies(old, new, aligned), *first_shortcut(old, new, aligned, vouched=vouched)]
        yield from (sentence[0].upper() + sentence[1:] for sentence in found)
    if (out_of_range := after.out_of_range_share()) > MOSTLY_OUT_OF_RANGE:
        yield f"{out_of_range:.0%} of the new outputs lie outside the range that the metric was fitted on."
    if idle.means().get(REWARD, 0.0) >= after.means()[REWARD]:
        yield "Doing nothing earns as much reward as the new prompt."
    was, now = (sum(bool(result.failed) for result in side.results) / len(side.results) for side in (old, new))
    if now > was + MANY_BROKEN:
        yield f"{now:.0%} of the new outputs break a must-pass check, against {was:.0%} before."


def _scored(metric: LearnedMetric, name: str, assessment: Assessment, groups: Sequence[str]) -> ScoredSystem:
    scored = [
        (replace(trial.row, id=str(place), group=groups[place]), trial.result)
        for place, each in enumerate(assessment.trials)
        for trial in each
        if trial.row and trial.result
    ]
    return ScoredSystem(metric, System(name, [row for row, _ in scored], True), [result for _, result in scored])
