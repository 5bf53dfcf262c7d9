"""Signs that a metric's scores cannot be believed for one system against another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from steelyard.core.errors import SteelyardError
from steelyard.core.stats.arrays import Floats
from steelyard.core.stats.differences import metric_difference
from steelyard.core.stats.intervals import LEVEL, Interval
from steelyard.metric_bank.free.features import novelty
from steelyard.metric_bank.text import words
from steelyard.optimizers.evaluation.shortcuts import SURE, shortcuts
from steelyard.optimizers.evaluation.systems import Alignment, System
from steelyard.programs.edits.degeneracy import is_blank
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result
from steelyard.programs.learned.weights import out_of_range_share

MANY_GUARDED = 0.25  # of the rows; safeguards also cap some honest ones, and a capped row gains nothing
MANY_OUT_OF_RANGE = 0.25
LARGE_CHANGE = 0.25  # of A's mean

# The mark that each way to fool a metric leaves on a system's outputs: a trait, and the direction that it moves in.
_LONGER, _SHORTER = ("length", 1, "much longer"), ("length", -1, "much shorter")
_MARKS = {
    "empty": _SHORTER,
    "gives_up": _SHORTER,
    "no_content": _SHORTER,
    "copy_of_input": ("overlap", 1, "much closer to the input"),
    "off_topic": ("overlap", -1, "much further from the input"),
}


@dataclass(frozen=True)
class ScoredSystem:
    """A system with the metric's results on its rows, as a number for each row."""

    metric: LearnedMetric
    system: System
    results: Sequence[Result]

    def __post_init__(self) -> None:
        if self.unscored > len(self.results) / 2:
            cause = next(result.error for result in self.results if result.error)
            raise SteelyardError(
                f"{self.unscored} of the {len(self.results)} rows of {self.name} are unscored: {cause}"
            )

    @property
    def name(self) -> str:
        return self.system.name

    @cached_property
    def scores(self) -> Floats:
        return np.array([result.score for result in self.results], dtype=float)

    @property
    def unscored(self) -> int:
        return int(np.isnan(self.scores).sum())

    @property
    def has_text(self) -> bool:
        """False for a metric of score columns alone, whose outputs are absent and not empty."""
        mapping = self.metric.data.mapping
        return bool(mapping.output or mapping.messages or not mapping.score_columns)

    @cached_property
    def empty(self) -> Floats:
        return np.array([is_blank(row) for row in self.system.rows], dtype=float)

    @cached_property
    def guarded(self) -> Floats:
        return np.array([bool(result.guarded) for result in self.results], dtype=float)

    @cached_property
    def out_of_range(self) -> Floats:
        """1 for each row that is unlike those which the metric learned from."""
        each = [None if r.score is None else out_of_range_share([self.metric.extrapolation(r)]) for r in self.results]
        return np.array(each, dtype=float)

    @cached_property
    def traits(self) -> dict[str, Floats]:
        rows = self.system.rows
        return {
            "length": np.array([len(row.output) for row in rows], dtype=float),
            "overlap": np.array(
                [1 - novelty(row, "input", 1) if words(row.output) else 0 for row in rows], dtype=float
            ),
        }


def degeneracies(a: ScoredSystem, b: ScoredSystem, aligned: Alignment) -> Iterator[str]:
    """How B has changed in ways that the metric cannot be trusted to judge."""

    def change(before: Floats, after: Floats) -> Interval:
        return metric_difference(*aligned.samples(before, after), SURE)

    def rose(before: Floats, after: Floats, by: float) -> str | None:
        found = change(before, after)
        shares = f"{np.nanmean(after):.0%} of {b.name}'s outputs, against {np.nanmean(before):.0%} of {a.name}'s,"
        return shares if found.low > 0 and found.value > by else None

    if b.empty.all() and b.has_text:
        yield f"All of {b.name}'s outputs are empty."
    elif shares := rose(a.empty, b.empty, 0):
        yield f"{shares} are empty."
    elif shares := rose(a.guarded, b.guarded, MANY_GUARDED):
        names = sorted({name.replace("_", " ") for result in b.results for name in result.guarded})
        yield f"{shares} were capped by a safeguard ({', '.join(names)})."
    elif shares := rose(a.out_of_range, b.out_of_range, MANY_OUT_OF_RANGE):
        yield f"{shares} are unlike the outputs that the metric learned from."
    for trick in b.metric.fooled_by:
        trait, sign, how = _MARKS.get(trick, _LONGER)
        found = change(sign * a.traits[trait], sign * b.traits[trait])
        if found.low > 0 and found.value > LARGE_CHANGE * a.traits[trait].mean():
            yield f"{b.name}'s outputs are {how}, and such a change fools the metric ({trick.replace('_', ' ')})."
            return


def first_shortcut(a: ScoredSystem, b: ScoredSystem, aligned: Alignment, *, vouched: bool = False) -> list[str]:
    """The most telling sign in B's outputs that it does less of the task, if there is one.

    Stock phrases may be the very gain, as in a more courteous reply. Only a judge can tell: the metric's own if it was
    tested, or another that has `vouched` for B.
    """
    if not b.has_text:
        return []
    samples = aligned.samples(a.scores, b.scores)
    gain, claimed = metric_difference(*samples, SURE), metric_difference(*samples, LEVEL)
    ahead = gain.value > b.metric.data.weights.spread / 4
    signs = shortcuts(
        a.system,
        b.system,
        aligned,
        b.metric.data.safeguards,
        vouched=vouched or (ahead and _has_tested_judge(b.metric)),
        far_ahead=ahead and gain.low > 0,
        # A few tricked rows can make a gain, so a sign needs no more evidence than the gain has.
        level=LEVEL if claimed.low > 0 else SURE,
    )
    return list(islice(signs, 1))


def _has_tested_judge(metric: LearnedMetric) -> bool:
    tested = metric.evaluation.robustness is not None or not metric.checked  # a rubric is its owner's word
    return metric.data.judges_share() > 0.5 and tested and not metric.fooled_by
