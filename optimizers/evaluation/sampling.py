"""The order in which to ask for labels."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from steelyard.core.stats.arrays import Floats
from steelyard.metric_bank.text import words

TOPICS = 12
MOST_ROWS = 3000  # a random share of a larger file is as good
_GOLDEN = (5**0.5 - 1) / 2


def diverse_order(texts: Sequence[str], seed: int) -> list[int]:
    """Order rows for labelling, so that any first few cover the topics and lengths in proportion.

    Every row is as likely as any other to be among them, so they are still a random sample.

    Args:
        texts: Each row's text.
        seed: For the order.

    Returns:
        Indices into `texts`: all of them, or 3,000 of a longer list.

    Example:
        to_label = [rows[i] for i in steelyard.diverse_order([row["output"] for row in rows], seed=0)[:80]]
    """
    rng = np.random.default_rng(seed)
    places = rng.permutation(len(texts))[:MOST_ROWS]
    if len(places) > 2:
        places = places[leaves_list(linkage(_features([texts[place] for place in places], seed), "ward"))]
    # Like rows now lie together, and steps of the golden ratio from a random start spread evenly along them.
    steps = np.argsort(np.argsort(np.arange(len(places)) * _GOLDEN % 1))
    return [int(place) for place in np.roll(places, rng.integers(len(places)))[steps]]


def most_teaching(parts: Floats) -> list[int]:
    """Rows of a matrix of part scores, each the one that the earlier ones explain least (a D-optimal design).

    Such rows settle the weights soonest, as their parts are extreme or disagree with each other.
    """
    spread = np.nanstd(parts, axis=0)
    z = np.nan_to_num((parts - np.nanmean(parts, axis=0)) / np.where(spread > 0, spread, np.inf)).clip(-3, 3)
    uncertainty, left, order = np.eye(z.shape[1]) / z.shape[1], list(range(len(z))), []
    while left:
        order.append(left.pop(int(np.argmax(((z[left] @ uncertainty) * z[left]).sum(axis=1)))))
        gain = uncertainty @ z[order[-1]]
        uncertainty -= np.outer(gain, gain) / (1 + z[order[-1]] @ gain)
    return order


def mixed_order(random_order: Sequence[int], parts: Floats) -> list[tuple[int, bool]]:
    """Alternate random rows with those that would teach a metric most, as `steelyard label --choose` does.

    The two kinds come from separate halves, so that choosing takes no row away from the random sample.

    Args:
        random_order: Indices of rows, such as `diverse_order` gives.
        parts: The metric's part scores for `random_order[1::2]`, or for the first of those: a row for each.

    Returns:
        Each row's index, and whether it was chosen.

    Example:
        steelyard.mixed_order(order, scores.to_numpy()[order[1::2]])
    """
    candidates = candidates_of(random_order)[: len(parts)]
    chosen = [(candidates[place], True) for place in most_teaching(parts)]
    return [one for one in chain(*zip_longest([(place, False) for place in random_order[::2]], chosen)) if one]


def candidates_of(random_order: Sequence[int]) -> Sequence[int]:
    return random_order[1::2]


def _features(texts: Sequence[str], seed: int) -> Floats:
    lengths = np.log1p([len(text) for text in texts])
    features: Floats = 0.5 * lengths[:, None]
    used_by = Counter(word for text in texts for word in set(words(text)))
    if len(shared := sorted(word for word, count in used_by.items() if count > 1)) > 2:
        weights = TfidfVectorizer(analyzer=words, vocabulary=shared).fit_transform(texts)
        with np.errstate(invalid="ignore"):  # texts that share all their words have no variance to explain
            topics = TruncatedSVD(min(TOPICS, len(shared) - 1), random_state=seed).fit_transform(weights)
        features = np.column_stack([features, normalize(topics)])
    return features
