"""Shares and paired differences over rows that come in groups."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from steelyard.core.stats.arrays import Floats

RESAMPLES = 2000
_MOST_GROUPS_ENUMERATED = 11  # 2,048 sign patterns


@dataclass(frozen=True)
class Share:
    """With a 95% interval, from `n` rows."""

    value: float
    low: float
    high: float
    n: int

    def __str__(self) -> str:
        return f"{self.value:.1%} ({100 * self.low:.0f}–{100 * self.high:.0f})"


@dataclass(frozen=True)
class Difference:
    """A mean difference with its 95% interval and two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float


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
    spread = stats.t.ppf(0.975, size - 1) ** 2 / effective
    centre, reach = p + spread / 2, np.sqrt(spread * p * (1 - p) + spread**2 / 4)
    low, high = (float(np.clip(end / (1 + spread), 0, 1)) for end in (centre - reach, centre + reach))
    return Share(p, min(low, p), max(high, p), rows)


def paired_difference(first: ArrayLike, second: ArrayLike, groups: ArrayLike, seed: int = 0) -> Difference:
    """The mean of `first - second` for values in 0-1: Student's t over groups, and a test that flips whole groups."""
    gaps = np.asarray(first, dtype=float) - np.asarray(second, dtype=float)
    sums, sizes = _group_sums(gaps, groups), _group_sums(np.ones(len(gaps)), groups)
    if len(sums) == 1:
        return Difference(float(gaps.mean()), -1.0, 1.0, 1.0)
    rng = np.random.default_rng(seed)
    mean, count = float(gaps.mean()), len(sums)
    error = np.sqrt(((sums - mean * sizes) ** 2).sum() * count / (count - 1)) / sizes.sum()
    margin = float(stats.t.ppf(0.975, count - 1) * error)
    p_value = _sign_flip_p(sums[np.abs(sums) > 1e-9], rng)
    return Difference(mean, max(mean - margin, -1.0), min(mean + margin, 1.0), p_value)


def holm(p_values: ArrayLike) -> list[float]:
    """P-values that allow for how many tests were made."""
    given = np.asarray(p_values, dtype=float)
    order = np.argsort(given)
    adjusted = np.empty(len(given))
    adjusted[order] = np.minimum(1, np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1)))
    return [float(p) for p in adjusted]


def _sign_flip_p(sums: Floats, rng: np.random.Generator) -> float:
    observed = abs(sums.sum()) - 1e-9
    if len(sums) <= _MOST_GROUPS_ENUMERATED:
        return float(np.mean(np.abs(np.array(list(product((-1, 1), repeat=len(sums)))) @ sums) >= observed))
    # Groups with the same sum flip as one binomial draw, so that many draws are cheap enough to survive Holm.
    sizes, counts = np.unique(np.abs(sums).round(9), return_counts=True)
    draws = 25 * RESAMPLES
    totals = sum(
        size * (2 * rng.binomial(count, 0.5, draws) - count) for size, count in zip(sizes, counts, strict=True)
    )
    return float((1 + (np.abs(totals) >= observed - 1e-6).sum()) / (1 + draws))


def _group_sums(values: ArrayLike, groups: ArrayLike) -> Floats:
    numbers = np.unique(np.asarray(groups), return_inverse=True)[1]
    return np.bincount(numbers, np.asarray(values, dtype=float)).astype(float)
