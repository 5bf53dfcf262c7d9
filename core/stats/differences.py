"""Systems' means and their differences, from a metric's scores and perhaps a few labels.

Every estimate is a weighted sum, so its variance comes from each cluster's share of that sum. Rows of both systems that
share a cluster are thereby paired.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.core.stats.arrays import Floats, Ints, Mask
from steelyard.core.stats.intervals import LEVEL, Interval, student_margin, student_p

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
class Corrected:
    interval: Interval
    labels_only: Interval
    labels: int
    worth: int  # the labels that would give an interval this narrow without the metric


_Terms = Sequence[tuple[int, Sample]]  # each sample's mean, with the sign that it has in the sum


def metric_mean(sample: Sample) -> Interval:
    return _by_metric([(1, sample)], LEVEL)


def metric_difference(a: Sample, b: Sample, level: float = LEVEL) -> Interval:
    return _by_metric([(-1, a), (1, b)], level)


def corrected_mean(sample: Sample) -> Corrected | None:
    return _corrected([(1, sample)], LEVEL)


def corrected_difference(a: Sample, b: Sample, level: float = LEVEL) -> Corrected | None:
    """Prediction-powered inference (PPI++, Angelopoulos et al., 2023); None with too few labels.

    The labels' own difference is adjusted by how far the labelled rows' scores lie from those of all rows. The
    adjustment is weighted to give the least variance, so a useless metric gets no weight and does no harm.
    """
    return _corrected([(-1, a), (1, b)], level)


def against_the_rest(scores: Floats, clusters: Ints, inside: Mask, level: float = LEVEL) -> Interval:
    """The mean of the rows `inside` less that of the others.

    A few rows may happen to be alike, so they are never taken to vary less than the rows as a whole.
    """
    rest, part = (unlabelled(scores[rows], clusters[rows]) for rows in (~inside, inside))
    terms = [(-1, rest), (1, part)]
    least_error = float(scores.std(ddof=1) * np.sqrt(1 / inside.sum() + 1 / (~inside).sum()))
    return _by_metric(terms, level, least_error)


def unlabelled(scores: Floats, clusters: Ints) -> Sample:
    return Sample(scores, np.full(len(scores), np.nan), clusters, np.ones(len(scores)))


def count_clusters(clusters: Ints) -> int:
    return int(np.count_nonzero(np.bincount(clusters)))


def _by_metric(terms: _Terms, level: float, least_error: float = 0.0) -> Interval:
    clusters = min(count_clusters(side.clusters) for _, side in terms)
    return _interval(*_sum(terms, labels=False, labelled_only=False), clusters, 1, level, least_error)


def _corrected(terms: _Terms, level: float) -> Corrected | None:
    clusters = min(count_clusters(side.clusters[side.labelled]) for _, side in terms)
    if clusters < FEWEST_LABELLED_CLUSTERS:
        return None
    by_labels, label_shares = _sum(terms, labels=True, labelled_only=True)
    everywhere, where_labelled = (_sum(terms, labels=False, labelled_only=only) for only in (False, True))
    gap, gap_shares = everywhere[0] - where_labelled[0], everywhere[1] - where_labelled[1]
    spread = gap_shares @ gap_shares
    trust = float(np.clip(-(label_shares @ gap_shares) / spread, 0, 2)) if spread > 1e-18 else 0.0
    corrected = _interval(by_labels + trust * gap, label_shares + trust * gap_shares, clusters, 2 + (trust > 0), level)
    plain = _interval(by_labels, label_shares, clusters, 1, level)
    count = int(sum(side.labelled.sum() for _, side in terms))
    narrowing = (plain.high - plain.low) / (corrected.high - corrected.low) if corrected.high > corrected.low else 1.0
    return Corrected(corrected, plain, count, round(count * narrowing**2))


def _sum(terms: _Terms, *, labels: bool, labelled_only: bool) -> tuple[float, Floats]:
    """The signed sum of the means, and each cluster's share of its error."""
    size, total = max(side.clusters.max() for _, side in terms) + 1, 0.0
    shares = np.zeros(size)
    for sign, side in terms:
        rows = side.labelled if labelled_only else np.ones(len(side.scores), dtype=bool)
        values, weights = (side.labels if labels else side.scores)[rows], side.weights[rows] / side.weights[rows].sum()
        total += sign * float(weights @ values)
        shares += sign * np.bincount(side.clusters[rows], weights * (values - weights @ values), size)
    return total, shares


def _interval(
    value: float, shares: Floats, clusters: int, fitted: int, level: float, least_error: float = 0.0
) -> Interval:
    freedom = clusters - fitted
    value = round(value, 12)  # summing the same scores in another order must not make a difference
    error = max(float(np.sqrt(shares @ shares * clusters / freedom)), least_error)
    margin = student_margin(error, freedom, level)
    return Interval(value, value - margin, value + margin, student_p(value, error, freedom))
