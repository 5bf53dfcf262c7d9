"""The fit that starts from a judge: its own slope, and a PLS correction as large as the evidence supports.

The correction is one PLS component of what the other candidates add to the anchor, fitted to what the anchor leaves
unexplained. Like `selection`, it works on many label columns at once.
"""

import numpy as np

from steelyard.core.stats.arrays import Floats, Ints, Mask

MOST_CORRECTIONS = 6
PRIOR_ROWS = 80  # the anchor alone counts for as much as this many labels against a correction
CLEAR_T = 4.0  # for a part that is a count, or that needs a call or a model of its own
TWIN_R = 0.9  # two criteria that correlate more than this ask the same thing
LEAST_SHARE = 0.015  # of the anchor's weight
CAPABLE_R, BENEFIT_OF_DOUBT = 0.56, 1.6  # a correlation with the labels, and standard errors by which it may fall short
_ROWS_FITTED_BY_CHANCE = 10


def is_capable(anchor: Floats, labels: Floats) -> Mask:
    """For each label column, false only if the anchor clearly agrees too little to start from."""
    x, y = anchor - anchor.mean(), labels - labels.mean(axis=0)
    r = x @ y / np.maximum(np.linalg.norm(x) * np.linalg.norm(y, axis=0), 1e-12)
    # Where most labels are the same, the others are all the evidence there is.
    commonest = np.unique(labels[:, 0], return_counts=True)[1].max()
    evidence = max(min(len(labels), 2 * (len(labels) - commonest)) - 3, 1)
    upper = np.tanh(np.arctanh(np.clip(r, -0.999, 0.999)) + BENEFIT_OF_DOUBT / np.sqrt(evidence))
    return np.asarray((upper >= CAPABLE_R) & x.any())


def anchored_weights(
    z: Floats, labels: Floats, anchor: int, alongside: Mask, signs: Ints, call: Ints, extra_calls: int | None
) -> Floats:
    """Weights, as candidates by label columns.

    `alongside` marks the judges that come with the anchor at no cost. `signs` is 1 for a candidate that may only add,
    0 for one that may not be used, and -1 for one that may run either way. `call` numbers each candidate's LM call,
    or is negative, and `extra_calls` caps how many besides the anchor's may be used.
    """
    z, y, rows = z - z.mean(axis=0), labels - labels.mean(axis=0), len(z)
    a = z[:, anchor]
    slope, overlap = (a @ each / max(a @ a, 1e-12) for each in (y, z))
    # With a handful of labels the slope can come out flat by chance, and the judge's order is still the best guess.
    slope = np.maximum(slope, 0.1 * y.std(axis=0))
    added, unexplained = z - np.outer(a, overlap), y - np.outer(a, slope)

    covariances = added.T @ unexplained
    t = covariances / np.sqrt((added**2).T @ unexplained**2 + 1e-12)
    allowed = (signs[:, None] < 0) | ((signs[:, None] > 0) & (covariances > 0))
    direction = np.where(allowed & (alongside[:, None] | (np.abs(t) > CLEAR_T)), covariances / rows, 0.0)
    direction[anchor] = 0.0
    direction[alongside] *= ~_has_stronger_twin(z[:, alongside], np.abs(direction[alongside]))
    if extra_calls is not None:
        direction *= _within_calls(np.abs(direction), np.where(call == call[anchor], -1, call), extra_calls)
    direction *= _ranks(np.abs(direction)) < MOST_CORRECTIONS

    component = added @ direction
    gain, size = (component * unexplained).sum(axis=0), (component**2).sum(axis=0)
    # A correction that explains nearly all that was left needs little shrinking, unless few rows make that easy.
    explained = gain**2 / np.maximum(size * (unexplained**2).sum(axis=0), 1e-300)
    left = np.minimum(1 - explained + _ROWS_FITTED_BY_CHANCE / rows, 1.0)
    weights = direction * gain / (size + PRIOR_ROWS * left**2 * (direction**2).sum(axis=0) + 1e-300)
    weights[np.abs(weights) < LEAST_SHARE * slope] = 0.0
    weights[anchor] = np.maximum(slope - overlap @ weights, 0.1 * slope)
    return np.asarray(weights)


def _has_stronger_twin(z: Floats, sizes: Floats) -> Mask:
    directions = z / np.maximum(np.linalg.norm(z, axis=0), 1e-12)
    twins, ranks = directions.T @ directions > TWIN_R, _ranks(sizes)
    return np.asarray((twins[:, :, None] & (ranks[None, :, :] < ranks[:, None, :])).any(axis=1))


def _ranks(sizes: Floats) -> Ints:
    return np.argsort(np.argsort(-sizes, axis=0, kind="stable"), axis=0)


def _within_calls(sizes: Floats, call: Ints, most: int) -> Mask:
    kept = np.ones(sizes.shape, dtype=bool)
    if len(calls := np.unique(call[call >= 0])):
        ranks = _ranks(np.array([sizes[call == each].max(axis=0) for each in calls]))
        for each, rank in zip(calls, ranks, strict=True):
            kept[call == each] = rank < most
    return kept
