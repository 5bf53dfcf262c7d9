"""What else the labels can tell: whether more would help, how settled each part is, and how well raters agree."""

from collections.abc import Sequence

import numpy as np

from steelyard.core.stats.arrays import Floats
from steelyard.core.stats.resampling import resampled_counts
from steelyard.optimizers.fusion.agreement import kendall_tau, measured_tau
from steelyard.optimizers.fusion.held_out import Fold, cross_validate
from steelyard.optimizers.fusion.selection import Rule, select
from steelyard.programs.learned.evaluation import CurvePoint

CURVE_SHARES = (0.25, 0.5, 1.0)
RESAMPLED_FITS = 40
FEWEST_DOUBLY_RATED = 10


def learning_curve(
    folds: Sequence[Fold], rule: Rule, most_calls: int | None, rng: np.random.Generator
) -> list[CurvePoint]:
    """Held-out τ when the weights are fitted on a share of each fold's groups. The candidates stay the same.

    Each repeat is measured alone: their mean prediction would pool the labels of several small samples.
    """
    labels, targets = folds[0].labels, folds[0].labels.targets[:, None]
    orders = [rng.permutation(np.unique(labels.groups[fold.train])) for fold in folds]
    ends = np.flatnonzero(np.cumsum([fold.test.sum() for fold in folds]) % len(targets) == 0) + 1
    points = []
    for share in CURVE_SHARES:
        trains = [np.isin(labels.groups, order[: max(2, round(share * len(order)))]) for order in orders]
        smaller = [
            Fold.of(fold.candidates, labels, train, fold.test, clip=rule == "default")
            for fold, train in zip(folds, trains, strict=True)
        ]
        repeats = [smaller[start:end] for start, end in zip((0, *ends), ends, strict=False)]
        scores = [cross_validate(one, targets, lambda fold: fold.select(targets, rule, most_calls)) for one in repeats]
        count = np.mean([(train & (labels.rated | labels.pairs)).sum() for train in trains])
        tau = np.mean([measured_tau(each.scores[:, 0], labels) for each in scores])
        points.append(CurvePoint(round(float(count)), float(tau)))
    distinct = list({point.count: point for point in points}.values())  # with few groups, shares take the same ones
    return distinct if len(distinct) > 1 else []


def chosen_shares(whole: Fold, weights: Floats, rule: Rule, most_calls: int | None, rng: np.random.Generator) -> Floats:
    """For each candidate, the share of resampled fits that keep it, with the sign that it has in `weights`."""
    labels, same = whole.labels, []
    for counts in resampled_counts(labels.groups, RESAMPLED_FITS, rng):
        rows = np.repeat(np.arange(len(counts)), counts.astype(int))
        refitted = select(
            whole.z[rows], labels.targets[rows, None], labels.groups[rows], whole.candidates, rule, most_calls
        )
        same.append(refitted[:, 0] * weights > 0)
    return np.asarray(np.mean(same, axis=0))


def rater_agreement(ratings: Sequence[Sequence[float]], seed: int) -> float | None:
    """τ between one rater of each row and the mean of its other raters, over 20 draws of that rater."""
    several = [np.array(each, dtype=float) for each in ratings if len(each) > 1]
    if len(several) < FEWEST_DOUBLY_RATED:
        return None
    rng, taus = np.random.default_rng(seed), []
    for _ in range(20):
        drawn = [rng.permutation(each) for each in several]
        taus.append(kendall_tau(np.array([each[0] for each in drawn]), np.array([each[1:].mean() for each in drawn])))
    return float(np.mean(taus))
