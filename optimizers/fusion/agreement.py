"""How well held-out scores agree with labels, and how sure that is."""

from collections.abc import Mapping

import numpy as np
from scipy import stats

from steelyard.core.stats.arrays import Floats
from steelyard.core.stats.intervals import student_margin
from steelyard.core.stats.resampling import is_thumbs, renumbered, resampled_counts
from steelyard.core.stats.shares import share
from steelyard.optimizers.fusion.labels import Labels
from steelyard.optimizers.fusion.selection import correlation
from steelyard.programs.learned.evaluation import Agreement, Baseline, PairAgreement

RESAMPLES = 1000
# A bootstrap of fixed scores misses how the fit itself varies, and few groups can look alike by luck. So the interval
# of τ is at least this many times as wide as one over independent rows. runs/benchmarks/calibration.py checks it.
REFITTING = 1.25


def measure(
    held_out: Floats,
    training_r: Floats,
    known: Labels,
    null_taus: Floats,
    rivals: Mapping[str, Floats],
    lengths: Floats | None,
    rng: np.random.Generator,
) -> Agreement:
    """`null_taus` come from shuffled labels, and `rivals` are baselines' held-out scores."""
    rows, has_ratings = known.measured, known.rated.any()
    scores, labels, groups = held_out[rows], known.targets[rows], renumbered(known.groups[rows])
    counts, group_count = resampled_counts(groups, RESAMPLES, rng), int(groups.max()) + 1
    resampled = resampled_taus if has_ratings else _resampled_pair_taus
    tau, taus = measured_tau(held_out, known), resampled(scores, labels, counts)

    def somers(values: Floats) -> float | None:
        return somers_d(values[rows], labels) if has_ratings else None

    baselines, own_d = {}, somers(held_out)
    for name, rival in rivals.items():
        lead = tau - measured_tau(rival, known)
        margin = _margin(taus - resampled(rival[rows], labels, counts), group_count)
        baselines[name] = Baseline(tau - lead, lead, max(lead - margin, -2.0), min(lead + margin, 2.0), somers(rival))
    by_row = resampled(scores, labels, resampled_counts(np.arange(len(scores)), RESAMPLES, rng))
    margin = max(_margin(taus, group_count), REFITTING * _margin(by_row, len(scores)))
    up, thumbs = labels == labels.max(), has_ratings and is_thumbs(labels)
    if not has_ratings:  # either side could have come first
        scores, labels = np.concatenate([scores, -scores]), np.concatenate([labels, -labels])
    return Agreement(
        tau=tau,
        low=max(tau - margin, -1.0),
        high=min(tau + margin, 1.0),
        p_value=float(1 + (null_taus >= tau - 1e-12).sum()) / (1 + len(null_taus)),
        n=int(rows.sum()),
        groups=group_count,
        pearson=_pearson(scores, labels),
        spearman=_pearson(stats.rankdata(scores), stats.rankdata(labels)),
        auc=_auc(scores, up) if thumbs else None,
        balanced_accuracy=_balanced_accuracy(scores, training_r[rows], up) if thumbs else None,
        baselines=baselines,
        unit="rows" if has_ratings else "pairs",
        pairs=_pair_agreement(held_out, known, lengths),
        somers_d=own_d,
    )


def measured_tau(scores: Floats, known: Labels) -> float:
    """τ-b over the ratings, or without any over just the pairs that were compared."""
    rows = known.measured
    if known.rated.any():
        return kendall_tau(scores[rows], known.targets[rows])
    return float(measured_taus(scores[:, None], known.targets[:, None], known)[0])


def measured_taus(scores: Floats, targets: Floats, known: Labels) -> Floats:
    """`measured_tau` for each pair of columns."""
    scores, targets = scores[known.measured], targets[known.measured]
    if known.rated.any():
        return kendall_taus(scores, targets)
    x, y = np.sign(scores), np.sign(targets)
    return np.asarray((x * y).sum(axis=0) / np.sqrt(np.maximum((x * x).sum(axis=0) * (y * y).sum(axis=0), 1)))


def _resampled_pair_taus(gaps: Floats, preferences: Floats, counts: Floats) -> Floats:
    x, y = np.sign(gaps), np.sign(preferences)
    return np.asarray(counts @ (x * y) / np.sqrt(np.maximum((counts @ (x * x)) * (counts @ (y * y)), 1)))


def _pair_agreement(gaps: Floats, known: Labels, lengths: Floats | None) -> PairAgreement | None:
    """Over the pairs with a preferred side. Equal scores, or equal lengths, count as wrong."""
    decided = known.pairs & known.sampled & (known.targets != 0)
    if (right := share(gaps * known.targets > 0, decided, known.groups)) is None:
        return None
    longer = None if lengths is None else float((known.contrasted(lengths) * known.targets > 0)[decided].mean())
    return PairAgreement(right.value, right.low, right.high, right.n, longer)


def kendall_tau(scores: Floats, labels: Floats) -> float:
    """Kendall's τ-b; zero for a constant, which orders nothing."""
    if np.ptp(scores) == 0 or np.ptp(labels) == 0:
        return 0.0
    return float(stats.kendalltau(scores, labels, method="asymptotic").statistic)


def somers_d(scores: Floats, labels: Floats) -> float:
    """Over the pairs whose labels differ. It is τ-b without the allowance that flatters a judge for its ties."""

    def untied(values: Floats) -> float:
        return float(len(values) ** 2 - (np.unique(values, return_counts=True)[1] ** 2).sum())

    return kendall_tau(scores, labels) * float(np.sqrt(untied(scores) / max(untied(labels), 1)))


def kendall_taus(scores: Floats, labels: Floats) -> Floats:
    """τ-b for each pair of columns, without the cells that are NaN in both.

    On few rows, comparing all pairs at once beats one scipy call a column.
    """
    if len(scores) > 300:
        columns = zip(scores.T, labels.T, ~np.isnan(labels.T), strict=True)
        return np.array([kendall_tau(x[known], y[known]) if known.any() else 0.0 for x, y, known in columns])
    totals = np.zeros((3, scores.shape[1]))
    for row in range(1, len(scores)):
        x, y = ((each[:row] > each[row]).view(np.int8) - (each[:row] < each[row]) for each in (scores, labels))
        totals += [pairs.sum(axis=0, dtype=np.int16) for pairs in (x * y, x * x, y * y)]
    taus: Floats = totals[0] / np.sqrt(np.maximum(totals[1] * totals[2], 1))
    return taus


def resampled_taus(scores: Floats, labels: Floats, counts: Floats) -> Floats:
    """τ-b for each row of `counts`, which says how often each observation is drawn. NaN if all labels tie."""
    concordance, untied_scores, untied_labels = np.zeros((3, len(counts)))
    for start in range(0, len(scores), 512):  # in blocks, as the pairs grow with the square of the rows
        block = slice(start, start + 512)
        x, y = np.sign(scores[:, None] - scores[block]), np.sign(labels[:, None] - labels[block])
        for total, pairs in ((concordance, x * y), (untied_scores, x * x), (untied_labels, y * y)):
            total += (counts @ pairs * counts[:, block]).sum(axis=1)
    taus = concordance / np.sqrt(np.maximum(untied_scores * untied_labels, 1))
    return np.where(untied_labels > 0, taus, np.nan)


def _margin(resampled: Floats, group_count: int) -> float:
    """Half a 95% interval. A bootstrap over few groups is too narrow, which Student's t and n/(n-1) correct."""
    standard_error = np.nanstd(resampled) * np.sqrt(group_count / (group_count - 1))
    return float(student_margin(standard_error, group_count - 1))


def _pearson(x: Floats, y: Floats) -> float:
    return float(correlation(x[:, None], y[:, None])[0])


def _auc(scores: Floats, up: np.ndarray) -> float:
    ups, downs = up.sum(), (~up).sum()
    return float((stats.rankdata(scores)[up].sum() - ups * (ups + 1) / 2) / (ups * downs))


def _balanced_accuracy(scores: Floats, training_r: Floats, up: np.ndarray) -> float:
    """The threshold lies midway between the two classes' mean scores on each fold's training rows."""
    odds = np.sqrt(up.mean() / (1 - up.mean()))
    called_up = scores > training_r * (1 / odds - odds) / 2
    return float((called_up[up].mean() + (~called_up[~up]).mean()) / 2)
