"""Shares and paired differences over rows that come in groups."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from steelyard.core.stats.arrays import Floats
from steelyard.core.stats.intervals import LEVEL, Interval, student_margin, student_p, wilson

RESAMPLES = 2000
_MOST_GROUPS_ENUMERATED = 11  # 2,048 subsets
_MOST_GROUPS_FLIPPED = 100  # with more that differ, Student's t is as good


@dataclass(frozen=True)
class Share:
    """With a 95% interval, from `n` rows."""

    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.0f}–{100 * self.high:.0f})"


def share(hits: ArrayLike, chances: ArrayLike, groups: ArrayLike) -> Share | None:
    """Sum of `hits` over sum of `chances`, or None without any. A row has at most one chance.

    The interval is Wilson's, on the number of independent rows that would vary as much as these groups do.
    A bootstrap would claim certainty wherever every row agrees, as is common in a small slice.
    """
    counted = np.asarray(chances, dtype=float) > 0
    if not (rows := int(counted.sum())):
        return None
    won, tried = (_group_sums(np.asarray(v)[counted], np.asarray(groups)[counted]) for v in (hits, chances))
    p, size = float(won.sum() / tried.sum()), len(tried)
    if size == 1:
        return Share(p, 0.0, 1.0, rows)
    variance = ((won - p * tried) ** 2).sum() / tried.sum() ** 2 * size / (size - 1)
    effective = min(rows, p * (1 - p) / variance) if variance > 1e-12 else size
    return Share(p, *wilson(p, effective, size - 1), rows)


def paired_difference(first: ArrayLike, second: ArrayLike, groups: ArrayLike, seed: int = 0) -> Interval:
    """The mean of `first - second` for values in 0-1, tested by flipping the signs of whole groups.

    The interval holds the differences that this test does not reject, so it leaves out zero exactly when p is at most
    0.05. Fewer than six groups can reject nothing, and give -1 to 1.
    """
    gaps = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    sums, sizes = _group_sums(gaps, groups).round(9), _group_sums(np.ones(len(gaps)), groups)
    mean, count = float(gaps.mean()), len(sums)
    if np.count_nonzero(sums) > _MOST_GROUPS_FLIPPED:
        error = np.sqrt(((sums - mean * sizes) ** 2).sum() * count / (count - 1)) / sizes.sum()
        margin = student_margin(error, count - 1)
        return Interval(mean, max(mean - margin, -1.0), min(mean + margin, 1.0), student_p(mean, error, count - 1))
    # Inverting the test gives quantiles of the means of subsets of the groups (Hartigan, 1969).
    means = np.sort(_subset_means(sums, sizes, np.random.default_rng(seed)))
    p_value = min(1.0, 2 * (1 + int(min((means <= 0).sum(), (means >= 0).sum()))) / (1 + len(means)))
    beyond = int((1 - LEVEL) / 2 * (1 + len(means)))
    low, high = (float(means[beyond - 1]), float(means[-beyond])) if beyond else (-1.0, 1.0)
    return Interval(mean, min(low, mean), max(high, mean), p_value)


def holm(p_values: ArrayLike) -> list[float]:
    """P-values that allow for how many tests were made."""
    given = np.asarray(p_values, dtype=float)
    order = np.argsort(given)
    adjusted = np.empty(len(given))
    adjusted[order] = np.minimum(1, np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1)))
    return [float(p) for p in adjusted]


def _subset_means(sums: Floats, sizes: Floats, rng: np.random.Generator) -> Floats:
    groups = np.column_stack([sums, sizes])
    if len(groups) <= _MOST_GROUPS_ENUMERATED:
        totals = np.array(list(product((0, 1), repeat=len(groups)))) @ groups
    else:
        # Equal groups are taken in one binomial draw, so that many draws are cheap enough to survive Holm.
        kinds, counts = np.unique(groups, axis=0, return_counts=True)
        totals = rng.binomial(counts, 0.5, (25 * RESAMPLES, len(kinds))) @ kinds
    totals = totals[totals[:, 1] > 0]
    return np.asarray((totals[:, 0] / totals[:, 1]).round(9))


def _group_sums(values: ArrayLike, groups: ArrayLike) -> Floats:
    numbers = np.unique(np.asarray(groups), return_inverse=True)[1]
    return np.bincount(numbers, np.asarray(values, dtype=float)).astype(float)
