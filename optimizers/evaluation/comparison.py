"""Is system B better than A? Pairing their rows, and the verdict."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, Literal

import numpy as np

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.usage import Usage
from steelyard.core.rows import Row
from steelyard.core.stats import differences
from steelyard.core.stats.differences import Corrected, Interval, Sample
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result
from steelyard.programs.learned.weights import MOSTLY_FAMILIAR, strange_share

Verdict = Literal["better", "worse", "inconclusive"]
Key = Callable[[Row], str]

FEWEST_CLUSTERS = 5
WORST_SHOWN = 5
MANY_UNSCORED = 0.05


@dataclass(frozen=True)
class System:
    name: str
    rows: Sequence[Row]
    has_ids: bool  # its own, and not just positions


@dataclass(frozen=True)
class Regression:
    id: str
    input: str
    change: float | None  # None when the rows are not paired
    score: float
    output: str
    reason: str


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict | None  # None when the metric is no better than chance
    margin: float
    by_metric: Interval
    corrected: Corrected | None
    paired_by: str | None
    rows: tuple[int, int]  # of A and of B, that were compared
    unscored: tuple[int, int]
    unmatched: tuple[int, int]
    means: tuple[float, float]
    parts: dict[str, float]  # each part's mean contribution to the difference, largest first
    worst: Sequence[Regression]
    warnings: Sequence[str]
    usage: Usage

    @property
    def interval(self) -> Interval:
        """The one that the verdict rests on."""
        return self.corrected.interval if self.corrected else self.by_metric

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self.interval), **asdict(self)}


def pairing(a: System, b: System) -> tuple[str, Key] | None:
    """The first key that matches at least half of the smaller system's rows."""
    keys: dict[str, Key] = {"id": lambda row: row.id, "input": lambda row: row.input, "group": lambda row: row.group}
    for name, key in keys.items():
        mine, theirs = ({key(row): row for row in system.rows if key(row)} for system in (a, b))
        shared = mine.keys() & theirs.keys()
        if len(shared) < max(1, min(len(mine), len(theirs)) / 2):
            continue
        # Unrelated logs may both count from 1. Conversations differ even on one task, so their ids are believed.
        same_question = fmean(mine[k].input == theirs[k].input or bool(mine[k].messages) for k in shared) >= 0.5
        if name != "id" or (a.has_ids and b.has_ids and same_question):
            return name, key
    return None


def check_comparable(a: System, b: System, margin: float) -> None:
    if not margin >= 0:
        raise InputError("--margin is the smallest difference that matters, so it must be zero or more.")
    for system in (a, b):
        if (count := len({row.group for row in system.rows})) < FEWEST_CLUSTERS:
            raise InputError(
                f"An interval needs {FEWEST_CLUSTERS} distinct inputs, and {system.name} has {count}. Add rows."
            )
    if found := pairing(a, b):
        wanted = set(map(found[1], a.rows))
        if (present := len(wanted.intersection(map(found[1], b.rows)))) < len(wanted) / 2:
            raise InputError(
                f"{b.name} has only {present} of the {len(wanted)} cases in {a.name}, as if its run broke off. "
                f"Complete it, or cut {a.name} down to the same cases."
            )


def compare(
    metric: LearnedMetric, a: System, b: System, results: tuple[Sequence[Result], Sequence[Result]], margin: float
) -> Comparison:
    """`results` are the metric's on the rows of each."""
    paired_by, key = pairing(a, b) or (None, None)
    scored = [_scored(system, each) for system, each in zip((a, b), results, strict=True)]
    kept = scored
    if key:
        shared = {key(row) for row, _ in scored[0]} & {key(row) for row, _ in scored[1]}
        kept = [[(row, result) for row, result in side if key(row) in shared] for side in scored]
    first, second = _samples(kept, key)
    if min(len(np.unique(sample.clusters)) for sample in (first, second)) < 2:
        raise InputError(f"{a.name} and {b.name} share under two groups of scored rows. Run both on the same inputs.")
    by_metric, corrected = differences.metric_difference(first, second), differences.corrected_difference(first, second)
    interval = corrected.interval if corrected else by_metric
    verdict: Verdict = "better" if interval.low > margin else "worse" if interval.high < -margin else "inconclusive"
    parts = {
        name: _mean(second, [r.parts[name] for _, r in kept[1]]) - _mean(first, [r.parts[name] for _, r in kept[0]])
        for name in metric.weights
    }
    return Comparison(
        verdict if metric.agreement.significant else None,
        margin,
        by_metric,
        corrected,
        paired_by,
        rows=(len(kept[0]), len(kept[1])),
        unscored=(len(a.rows) - len(scored[0]), len(b.rows) - len(scored[1])),
        unmatched=(len(scored[0]) - len(kept[0]), len(scored[1]) - len(kept[1])),
        means=(_mean(first, first.scores), _mean(second, second.scores)),
        parts=dict(sorted(parts.items(), key=lambda part: -abs(part[1]))),
        worst=_worst(kept, key),
        warnings=[*_warnings(metric, (a, b), scored, corrected), *_pairing_warnings(scored[0], kept, key)],
        usage=metric.usage,
    )


_Scored = list[tuple[Row, Result]]


def _scored(system: System, results: Sequence[Result]) -> _Scored:
    scored = [(row, result) for row, result in zip(system.rows, results, strict=True) if result.score is not None]
    if len(scored) < len(results) / 2:
        cause = next(result.error for result in results if result.error)
        raise SteelyardError(
            f"{len(results) - len(scored)} of the {len(results)} rows of {system.name} are unscored: {cause}"
        )
    return scored


def _samples(sides: Sequence[_Scored], key: Key | None) -> list[Sample]:
    """Paired rows take A's group, and each key counts once however many rows it has."""
    group_of = {key(row): row.group for row, _ in sides[0]} if key else {}
    numbers: dict[str, int] = {}
    samples = []
    for side in sides:
        rows = [row for row, _ in side]
        clusters = [numbers.setdefault(group_of[key(row)] if key else row.group, len(numbers)) for row in rows]
        repeats = Counter(map(key, rows)) if key else Counter[str]()
        weights = [1 / repeats[key(row)] if key else 1.0 for row in rows]
        labels = np.array([None if row.chosen else row.label for row in rows], dtype=float)
        samples.append(Sample(np.array([r.score for _, r in side]), labels, np.array(clusters), np.array(weights)))
    return samples


def _mean(sample: Sample, values: Any) -> float:
    return float(np.average(values, weights=sample.weights))


def _worst(sides: Sequence[_Scored], key: Key | None) -> list[Regression]:
    before: dict[str, list[float]] = {}
    for row, result in sides[0] if key else ():
        before.setdefault(key(row) if key else "", []).append(result.score or 0.0)
    rows = []
    for row, result in sides[1]:
        score = result.score or 0.0
        change = score - fmean(before[key(row)]) if key else None
        if change is None or change < 0:
            rows.append(Regression(row.id, row.input, change, score, row.output, result.reason))
    return sorted(rows, key=lambda one: one.score if one.change is None else one.change)[:WORST_SHOWN]


def _pairing_warnings(all_of_a: _Scored, kept: Sequence[_Scored], key: Key | None) -> Iterator[str]:
    if key is None:
        yield "The rows share no id or input, so they are compared unpaired: a difference may come from their inputs."
    if (absent := len(all_of_a) - len(kept[0])) > MANY_UNSCORED * len(all_of_a):
        yield f"{absent} rows of A have no scored match in B. If B failed on them, it is flattered."
    old, new = ({(row.output, str(row.messages)) for row, _ in side} for side in kept)
    if old == new:
        yield "A and B hold the very same outputs. If the new ones are in another column, name it with --output."


def _warnings(
    metric: LearnedMetric, systems: Sequence[System], scored: Sequence[_Scored], corrected: Corrected | None
) -> Iterator[str]:
    for system, side in zip(systems, scored, strict=True):
        if (lost := len(system.rows) - len(side)) > MANY_UNSCORED * len(system.rows):
            yield f"{lost} rows of {system.name} are unscored and left out. If they are its worst, it is flattered."
        if (strange := strange_share([metric.strangeness(result) for _, result in side])) > 1 - MOSTLY_FAMILIAR:
            yield f"{strange:.0%} of {system.name} is unlike the outputs that the metric learned from. Label some."
    if not corrected and any(row.label is not None for side in scored for row, _ in side):
        fewest = differences.FEWEST_LABELLED_CLUSTERS
        yield f"The labels were not used: correcting needs random rows of {fewest} inputs labelled in each system."
