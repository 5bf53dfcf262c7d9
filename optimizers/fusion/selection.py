"""Which candidates a recipe keeps, and their one-component PLS weights, for many label columns at once.

With z-scored candidates Z and labels y, the first PLS weight vector is proportional to Z'y, and scaling a column by s
multiplies its weight by s². That closed form lets cross-validation and the permutation test repeat selection and
fitting thousands of times in a second.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from steelyard.core.stats.arrays import Floats, Ints, Mask
from steelyard.core.stats.resampling import assign_folds
from steelyard.optimizers.fusion.anchored import anchored_weights, is_capable

Rule = Literal["default", "paper", "best-single"]

FREE = -1
PAPER_KEEPS = 5
LEAST_GAIN = 0.01  # in cross-validated correlation, for a call or a model to be worth paying for
INNER_FOLDS = 5


@dataclass(frozen=True)
class Candidates:
    values: Floats  # rows by candidates; NaN where unscored
    withheld: Mask  # cells whose judge saw that row's label
    is_judge: Mask  # per candidate: the sign rule applies
    is_guard: Mask  # per candidate: it detects gaming, from 0 to 1, and only hardening gives it a weight
    unit: Ints  # per candidate: the call or model that it needs, or FREE
    paper_keeps: int = PAPER_KEEPS
    anchor: int | None = None  # the judge that the default fit starts from

    @classmethod
    def single(cls, column: Floats) -> "Candidates":
        no = np.array([False])
        return cls(column[:, None], np.zeros((len(column), 1), dtype=bool), no, no, np.array([FREE]))

    def rows(self, chosen: Mask) -> "Candidates":
        return replace(self, values=self.values[chosen], withheld=self.withheld[chosen])

    def columns(self, chosen: Mask) -> "Candidates":
        """Some of the candidates, with no anchor."""
        facts = self.is_judge[chosen], self.is_guard[chosen], self.unit[chosen]
        return Candidates(self.values[:, chosen], self.withheld[:, chosen], *facts, self.paper_keeps)

    def paid_units(self) -> tuple[Ints, Floats]:
        """Each unit, and the LM calls that it makes for a row."""
        units = np.unique(self.unit[self.unit != FREE])
        return units, (units[:, None] == self.unit[self.is_judge]).any(axis=1).astype(float)


@dataclass(frozen=True)
class Scaler:
    mean: Floats
    scale: Floats
    low: Floats
    high: Floats
    visible: Floats  # the share of rows that are not withheld

    @classmethod
    def fit(cls, candidates: Candidates, rated: Mask, contrasted: Floats) -> "Scaler":
        """Centred on the rated rows if there are any, as theirs is the mean label that scores start from.

        A pair's sides count towards the spread only by how they differ from each other, which is `contrasted`.
        """
        withheld, guard = candidates.withheld, candidates.is_guard
        known = np.where(withheld, np.nan, candidates.values)
        mean = _column_means(known)
        if rated.any() and not rated.all():
            mean = _column_means(known[rated], mean)
        squares = np.where(rated[:, None], (contrasted - mean) ** 2, 2 * contrasted**2)
        scale = np.sqrt(_column_means(np.where(withheld, np.nan, squares)))
        scale[scale <= 1e-12 * np.abs(mean)] = np.inf  # a constant says nothing
        low, high = np.nan_to_num([np.fmin.reduce(known), np.fmax.reduce(known)])
        if candidates.anchor is not None:  # a judge's scale means the same beyond the values that were seen
            low, high = np.where(candidates.is_judge, -np.inf, low), np.where(candidates.is_judge, np.inf, high)
        scale[guard], low[guard], high[guard] = 1.0, 0.0, 1.0  # real rows seldom move a guard
        return cls(mean, scale, low, high, np.maximum((~withheld).mean(axis=0), 1 / len(withheld)))

    def apply(self, values: Floats, withheld: Mask, *, clip: bool) -> Floats:
        """Z-scores, with the mean for cells that are unscored or withheld.

        A cross-fitted judge speaks for only some rows, so it is scaled up to unit variance over all of them.
        """
        values = np.clip(values, self.low, self.high) if clip else values
        return np.where(withheld, 0.0, np.nan_to_num((values - self.mean) / self.scale / np.sqrt(self.visible)))


def _column_means(values: Floats, if_empty: Floats | float = 0.0) -> Floats:
    """Of the cells that are not NaN."""
    counts = (~np.isnan(values)).sum(axis=0)
    return np.where(counts > 0, np.nansum(values, axis=0) / np.maximum(counts, 1), if_empty)


def select(
    z: Floats, labels: Floats, groups: Ints, candidates: Candidates, rule: Rule, most_calls: int | None = None
) -> Floats:
    """Weights, as candidates by label columns, with zero for every candidate that `rule` drops."""
    if rule == "paper":
        return _sign_rule(_largest(_covariances(z, labels), candidates.paper_keeps), candidates.is_judge)
    if rule == "best-single":
        return _largest(_allowed(z, labels, candidates), 1)
    weights, anchored = np.zeros((z.shape[1], labels.shape[1])), starts_from_anchor(z, labels, candidates, most_calls)
    if anchored.any():
        weights[:, anchored] = _from_anchor(z, labels[:, anchored], candidates, most_calls)
    if len((others := labels[:, ~anchored]).T):
        bought = _worth_paying_for(z, others, groups, candidates, most_calls)
        weights[:, ~anchored] = all_weights(z, others, candidates) * bought
    return weights


def starts_from_anchor(z: Floats, labels: Floats, candidates: Candidates, most_calls: int | None) -> Mask:
    """For each label column. A weak anchor is one candidate among the others."""
    if candidates.anchor is None or most_calls == 0:
        return np.zeros(labels.shape[1], dtype=bool)
    return is_capable(z[:, candidates.anchor], labels)


def _from_anchor(z: Floats, labels: Floats, candidates: Candidates, most_calls: int | None) -> Floats:
    assert candidates.anchor is not None
    is_judge, unit = candidates.is_judge, candidates.unit
    alongside = is_judge & ((unit == FREE) | (unit == unit[candidates.anchor]))
    signs = np.where(candidates.is_guard, 0, np.where(is_judge, 1, -1))
    extra_calls = None if most_calls is None else most_calls - 1
    return anchored_weights(z, labels, candidates.anchor, alongside, signs, np.where(is_judge, unit, FREE), extra_calls)


def all_weights(z: Floats, labels: Floats, candidates: Candidates) -> Floats:
    """For every candidate, under the sign rule, each scaled by its relevance and by its share among its likes.

    Unscaled, ten variants of one weak signal would outvote one strong one. A candidate shares only with those that are
    sure to be kept beside it: the free ones, and those of its own unit.
    """
    covariances, unit = _allowed(z, labels, candidates), candidates.unit
    norms = np.linalg.norm(z, axis=0)
    directions = z / np.where(norms > 0, norms, np.inf)
    likeness = (directions.T @ directions) ** 2 * ((unit == FREE) | (unit == unit[:, None]))
    # A cross-fitted judge is as relevant as it is on the rows that it speaks for.
    evidence = covariances**2 / np.maximum((~candidates.withheld).mean(axis=0), 1e-9)[:, None]
    own_share = evidence / np.maximum(likeness @ evidence, 1e-300)
    weights: Floats = covariances * np.sqrt(evidence) * own_share
    return weights


def _allowed(z: Floats, labels: Floats, candidates: Candidates) -> Floats:
    return _sign_rule(_covariances(z, labels), candidates.is_judge) * ~candidates.is_guard[:, None]


def _covariances(z: Floats, labels: Floats) -> Floats:
    covariances: Floats = z.T @ (labels - labels.mean(axis=0)) / len(z)
    return covariances


def _sign_rule(weights: Floats, is_judge: Mask) -> Floats:
    """A judge that disagrees with people is broken, whereas a bank metric may simply run the other way."""
    return np.where(is_judge[:, None] & (weights < 0), 0.0, weights)


def _largest(weights: Floats, count: int) -> Floats:
    ranks = np.argsort(np.argsort(-np.abs(weights), axis=0, kind="stable"), axis=0)
    return np.where(ranks < count, weights, 0.0)


def _worth_paying_for(z: Floats, labels: Floats, groups: Ints, candidates: Candidates, most_calls: int | None) -> Mask:
    """Start from the free candidates and add the best unit for as long as one gains `LEAST_GAIN` on unseen groups."""
    paid, calls = candidates.paid_units()
    kept = np.ones((z.shape[1], labels.shape[1]), dtype=bool)
    if not len(paid):
        return kept
    current, *rest = held_out_shares(z, labels, groups, candidates, [FREE, *paid])
    shares, every = np.array(rest), np.arange(labels.shape[1])
    bought = np.zeros((len(paid), labels.shape[1]), dtype=bool)
    # With nothing free, the best unit is kept whatever it scores.
    to_beat = np.where(current.any(axis=0), correlation(current, labels) + LEAST_GAIN, -2.0)
    for _ in paid:
        too_dear = calls @ bought + calls[:, None] > (np.inf if most_calls is None else most_calls)
        offers = np.where(bought | too_dear, -np.inf, correlation(current + shares, labels))
        best = offers.argmax(axis=0)
        buying = offers[best, every] >= to_beat
        if not buying.any():
            break
        bought[best, every] |= buying
        current = current + shares[best, :, every].T * buying
        to_beat = np.where(buying, offers[best, every] + LEAST_GAIN, to_beat)
    for unit, wanted in zip(paid, bought, strict=True):
        kept[candidates.unit == unit] = wanted
    return kept


def held_out_shares(z: Floats, labels: Floats, groups: Ints, candidates: Candidates, units: list[int]) -> Floats:
    """What each unit adds to each row's prediction, under weights fitted on other groups."""
    shares = np.zeros((len(units), *labels.shape))
    folds = assign_folds(groups, INNER_FOLDS, np.random.default_rng(0))
    for fold in np.unique(folds):
        test = folds == fold
        train = test if test.all() else ~test  # one group leaves nothing to hold out
        weights, unseen = all_weights(z[train], labels[train], candidates), z[test]
        for share, unit in zip(shares, units, strict=True):
            members = candidates.unit == unit
            share[test] = unseen[:, members] @ weights[members]
    return shares


def correlation(predictions: Floats, labels: Floats) -> Floats:
    """Pearson's r down each column; zero where either side is constant."""
    x, y = predictions - predictions.mean(axis=-2, keepdims=True), labels - labels.mean(axis=0)
    xx, yy, xy = (np.einsum("...ij,...ij->...j", *pair) for pair in ((x, x), (y, y), (x, y)))
    spread = np.sqrt(xx * yy)
    r: Floats = np.divide(xy, spread, out=np.zeros_like(spread), where=spread > 0)
    return r
