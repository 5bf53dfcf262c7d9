"""The difference between two systems' means, from a metric's scores and perhaps a few labels.

Every estimate is a weighted sum, so its variance comes from each cluster's share of that sum. Rows of both systems that
share a cluster are thereby paired.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from steelyard.core.stats.arrays import Floats, Ints, Mask

FEWEST_LABELLED_CLUSTERS = 8


@dataclass(frozen=True)
class Sample:
    """One system's rows."""

    scores: Floats
    labels: Floats  # NaN where there is none
    clusters: Ints  # rows in different clusters are independent
    weights: Floats

    @property
    def labelled(self) -> Mask:
        return np.asarray(~np.isnan(self.labels))


@dataclass(frozen=True)
class Interval:
    """B less A, with a 95% interval."""

    difference: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.difference:+.3g} (95% interval {self.low:+.3g} to {self.high:+.3g})"


@dataclass(frozen=True)
class Corrected:
    interval: Interval
    labels_only: Interval
    labels: int
    worth: int  # the labels that would give an interval this narrow without the metric


def metric_difference(a: Sample, b: Sample) -> Interval:
    clusters = min(len(np.unique(side.clusters)) for side in (a, b))
    return _interval(*_difference(a, b, labels=False, labelled_only=False), clusters, fitted=1)


def corrected_difference(a: Sample, b: Sample) -> Corrected | None:
    """Prediction-powered inference (PPI++, Angelopoulos et al., 2023); None with too few labels.

    The labels' own difference is adjusted by how far the labelled rows' scores lie from those of all rows. The
    adjustment is weighted to give the least variance, so a useless metric gets no weight and does no harm.
    """
    clusters = min(len(np.unique(side.clusters[side.labelled])) for side in (a, b))
    if clusters < FEWEST_LABELLED_CLUSTERS:
        return None
    by_labels, label_shares = _difference(a, b, labels=True, labelled_only=True)
    everywhere, where_labelled = (_difference(a, b, labels=False, labelled_only=only) for only in (False, True))
    gap, gap_shares = everywhere[0] - where_labelled[0], everywhere[1] - where_labelled[1]
    spread = gap_shares @ gap_shares
    trust = float(np.clip(-(label_shares @ gap_shares) / spread, 0, 2)) if spread > 1e-18 else 0.0
    corrected = _interval(by_labels + trust * gap, label_shares + trust * gap_shares, clusters, fitted=2 + (trust > 0))
    plain = _interval(by_labels, label_shares, clusters, fitted=1)
    count = int(a.labelled.sum() + b.labelled.sum())
    narrowing = (plain.high - plain.low) / (corrected.high - corrected.low) if corrected.high > corrected.low else 1.0
    return Corrected(corrected, plain, count, round(count * narrowing**2))


def _difference(a: Sample, b: Sample, *, labels: bool, labelled_only: bool) -> tuple[float, Floats]:
    """B's mean less A's, and each cluster's share of its error."""
    size, total = max(a.clusters.max(), b.clusters.max()) + 1, 0.0
    shares = np.zeros(size)
    for sign, side in ((-1, a), (1, b)):
        rows = side.labelled if labelled_only else np.ones(len(side.scores), dtype=bool)
        values, weights = (side.labels if labels else side.scores)[rows], side.weights[rows] / side.weights[rows].sum()
        total += sign * float(weights @ values)
        shares += sign * np.bincount(side.clusters[rows], weights * (values - weights @ values), size)
    return total, shares


def _interval(value: float, shares: Floats, clusters: int, fitted: int) -> Interval:
    freedom = clusters - fitted
    margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(shares @ shares * clusters / freedom))
    return Interval(value, value - margin, value + margin)
