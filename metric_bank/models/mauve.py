"""MAUVE (Pillutla et al., 2021) for one row: the two samples are the tokens of the output and of its references."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank.models.network import load
from steelyard.metric_bank.protocol import Score

Array = NDArray[np.float64]
_SCALING = 5  # the paper's c


def mauve(rows: Sequence[Row], checkpoint: Checkpoint) -> list[float | Score]:
    network = load(checkpoint)

    def features(text: str) -> Array:
        # GPT-2's state at the first position is an outlier that would take a cluster, so a start token fills it.
        # Each text runs alone, as clustering can turn the rounding noise of a padded batch into another score.
        ids = [network.tokenizer.eos_token_id, *network.encode(text, add_special_tokens=False)["input_ids"]]
        return np.asarray(network.states([{"input_ids": ids}])[0][1:].numpy(), dtype=np.float64)

    def score(row: Row) -> float | Score:
        ours, theirs = features(row.output), np.concatenate([features(text) for text in row.references])
        if not (len(ours) and len(theirs)):
            return Score(None, reason="there is no text to compare")
        return frontier_area(*histograms(ours, theirs))

    return [score(row) for row in rows]


def histograms(p_sample: Array, q_sample: Array) -> tuple[Array, Array]:
    """Both samples counted over shared k-means clusters, about one for every ten points of the smaller."""
    points = normalize(np.concatenate([p_sample, q_sample]))
    count = min(max(2, round(min(len(p_sample), len(q_sample)) / 10)), len(np.unique(points.round(6), axis=0)))
    if count == 1:
        return np.ones(1), np.ones(1)
    reduced = PCA(n_components=0.9, svd_solver="full").fit_transform(points)
    clusters = KMeans(count, n_init=5, random_state=0).fit_predict(reduced)
    p, q = (np.bincount(side, minlength=count) / len(side) for side in np.split(clusters, [len(p_sample)]))
    return p, q


def frontier_area(p: Array, q: Array) -> float:
    """The area under (exp(-c KL(q, r)), exp(-c KL(p, r))) as r moves from q to p."""
    weights = np.linspace(1e-6, 1 - 1e-6, 25)[:, None]
    mixtures = weights * p + (1 - weights) * q
    x, y = (np.exp(-_SCALING * rel_entr(side, mixtures).sum(axis=1)) for side in (q, p))
    return min(1.0, float(-np.trapezoid([0, *y, 1], [1, *x, 0])))
