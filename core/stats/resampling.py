"""Splitting and shuffling rows without breaking up their groups. Groups are numbered from zero."""

import numpy as np

from steelyard.core.stats.arrays import Floats, Ints


def is_thumbs(labels: Floats) -> bool:
    return len(np.unique(labels)) == 2


def renumbered(groups: Ints) -> Ints:
    return np.unique(groups, return_inverse=True)[1]


def assign_folds(groups: Ints, count: int, rng: np.random.Generator, stratify_by: Floats | None = None) -> Ints:
    """Each row's fold. Groups are dealt out like cards, in order of their mean `stratify_by` if given."""
    groups = renumbered(groups)
    order = rng.permutation(groups.max() + 1)
    if stratify_by is not None:
        means = np.bincount(groups, stratify_by) / np.bincount(groups)
        order = order[np.argsort(means[order], kind="stable")]
    count = min(count, len(order))
    deals = [rng.permutation(count) for _ in range(0, len(order), count)]
    fold_of_group = np.empty(len(order), dtype=np.intp)
    fold_of_group[order] = np.concatenate(deals)[: len(order)]
    return fold_of_group[groups]


def shuffled_labels(labels: Floats, groups: Ints, count: int, rng: np.random.Generator) -> Floats:
    """`count` columns of labels unrelated to the rows, in which labels of one group still go together.

    Whole groups trade labels. With unequal sizes a group's labels spill over into its neighbour's rows.
    """
    columns = np.empty((len(labels), count))
    size = groups.max() + 1
    for column in columns.T:
        givers = np.lexsort((rng.random(len(labels)), rng.permutation(size)[groups]))
        takers = np.argsort(rng.permutation(size)[groups], kind="stable")
        column[takers] = labels[givers]
    return columns


def resampled_counts(groups: Ints, count: int, rng: np.random.Generator) -> Floats:
    """How often each row appears in each of `count` bootstrap samples of whole groups."""
    size = groups.max() + 1
    return rng.multinomial(size, np.full(size, 1 / size), count)[:, groups].astype(float)
