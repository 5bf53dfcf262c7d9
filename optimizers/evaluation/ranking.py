"""Any number of systems in order, with the ranks that each could truly have."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from steelyard.core.lm.usage import Usage
from steelyard.core.stats import differences
from steelyard.core.stats.intervals import Interval, level_for
from steelyard.optimizers.evaluation.comparison import Comparison, Verdict, compare_scored
from steelyard.optimizers.evaluation.doubts import ScoredSystem
from steelyard.optimizers.evaluation.systems import Alignment

MOST_DOUBTS_SHOWN = 3


@dataclass(frozen=True)
class RankedSystem:
    name: str
    mean: float
    low: float
    high: float
    rank_low: int  # the best place that it could have; 1 is best
    rank_high: int
    rows: int
    unscored: int
    failed: int  # rows that broke a must-pass check
    doubts: Sequence[str]  # why its score cannot be believed


@dataclass(frozen=True)
class RankedPair:
    """B less A, where B has the higher mean. The interval and p-value allow for the number of pairs."""

    a: str
    b: str
    difference: float
    low: float
    high: float
    p_value: float
    verdict: Verdict | None
    paired_by: str | None
    doubts: Sequence[str]  # why there is no verdict


@dataclass(frozen=True)
class Ranking:
    systems: Sequence[RankedSystem]  # best first, and last those that are mostly degenerate
    pairs: Sequence[RankedPair]
    labels: int  # how many corrected the means; 0 if the metric stands alone
    checked: bool  # whether the metric was measured against people's labels
    warnings: Sequence[str]
    usage: Usage

    @property
    def best(self) -> str | None:
        """The system that is clearly ahead of all others, if there is one."""
        return next((system.name for system in self.systems if system.rank_high == 1), None)

    def to_dict(self) -> dict[str, Any]:
        return {"best": self.best, **asdict(self)}


def rank(systems: Sequence[ScoredSystem], margin: float) -> Ranking:
    """Every pair goes through `compare`, at a level such that all the rank intervals hold together 95% of the time."""
    metric, warnings = systems[0].metric, []
    samples = {one.name: _sample(one) for one in systems}
    corrected = {name: found for name, sample in samples.items() if (found := differences.corrected_mean(sample))}
    if len(corrected) < len(systems):
        if any(sample.labelled.any() for sample in samples.values()):
            fewest = differences.FEWEST_LABELLED_CLUSTERS
            warnings.append(f"The labels were not used: every system needs random outputs of {fewest} inputs rated.")
        systems, corrected = [_without_labels(one) for one in systems], {}
    means = {n: corrected[n].interval if corrected else differences.metric_mean(each) for n, each in samples.items()}
    ordered = sorted(systems, key=lambda one: -means[one.name].value)
    pairs = list(combinations(ordered, 2))
    compared = {(a.name, b.name): compare_scored(a, b, margin, level_for(len(pairs))) for b, a in pairs}
    doubts = {one.name: [] if corrected else _doubts(one) for one in ordered}
    ranked = [_ranked(one, means[one.name], compared, len(ordered), doubts[one.name]) for one in ordered]
    warnings += [said for found in compared.values() for said in found.warnings]
    warnings += [
        f"No verdict on {b} against {a}. {' '.join(found.doubts)}" for (a, b), found in compared.items() if found.doubts
    ][:MOST_DOUBTS_SHOWN]
    return Ranking(
        sorted(ranked, key=lambda one: bool(one.doubts)),
        [_pair(*names, found, len(pairs)) for names, found in compared.items()],
        labels=sum(found.labels for found in corrected.values()),
        checked=metric.agreement is not None,
        warnings=list(dict.fromkeys(warnings)),
        usage=metric.usage,
    )


def _sample(one: ScoredSystem) -> differences.Sample:
    return Alignment(one.system, one.system).samples(one.scores, one.scores)[0]


def _without_labels(one: ScoredSystem) -> ScoredSystem:
    return replace(one, system=replace(one.system, rows=[replace(row, label=None) for row in one.system.rows]))


def _doubts(one: ScoredSystem) -> list[str]:
    """Lesser doubts only withhold a pair's verdict, which widens both systems' ranks."""
    degenerate = np.maximum(one.guarded, one.empty * one.has_text).mean()
    return [f"{degenerate:.0%} of its outputs are empty or capped by a safeguard."] if degenerate > 0.5 else []


def _ranked(
    one: ScoredSystem, mean: Interval, compared: dict[tuple[str, str], Comparison], count: int, doubts: list[str]
) -> RankedSystem:
    decided = [  # winner, then loser
        (b, a) if found.verdict == "better" else (a, b)
        for (a, b), found in compared.items()
        if found.verdict in ("better", "worse")
    ]
    best = 1 + sum(loser == one.name for _, loser in decided)
    worst = count if doubts else count - sum(winner == one.name for winner, _ in decided)
    # The unscored rows could lie anywhere on the scale.
    bottom, top = one.metric.data.weights.label_range
    lost = one.unscored / len(one.scores)
    low, high = mean.low - lost * max(0.0, mean.low - bottom), mean.high + lost * max(0.0, top - mean.high)
    failed = sum(bool(result.failed) for result in one.results)
    return RankedSystem(one.name, mean.value, low, high, best, worst, len(one.scores), one.unscored, failed, doubts)


def _pair(a: str, b: str, found: Comparison, tests: int) -> RankedPair:
    interval = found.interval
    p_value = float(np.minimum(1.0, interval.p_value * tests))
    return RankedPair(
        a, b, interval.value, interval.low, interval.high, p_value, found.verdict, found.paired_by, found.doubts
    )
