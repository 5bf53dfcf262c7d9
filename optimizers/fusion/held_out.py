"""Cross-validation by group, with scaling, selection and fitting repeated in every fold."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from steelyard.core.stats.arrays import Floats, Ints, Mask
from steelyard.optimizers.fusion.labels import Labels
from steelyard.optimizers.fusion.selection import Candidates, Rule, Scaler, correlation, select

FOLDS = 5
REPEATS = 3


@dataclass(frozen=True)
class Fold:
    """All the rows, scaled by the training rows alone."""

    candidates: Candidates
    labels: Labels
    train: Mask
    test: Mask
    scaler: Scaler
    plain: Floats  # z-scores
    z: Floats  # the same, with pairs contrasted

    @classmethod
    def of(cls, candidates: Candidates, labels: Labels, train: Mask, test: Mask, *, clip: bool) -> "Fold":
        scaler = Scaler.fit(candidates.rows(train), labels.rated[train], labels.contrasted(candidates.values)[train])
        plain = scaler.apply(candidates.values, candidates.withheld, clip=clip)
        return cls(candidates, labels, train, test, scaler, plain, labels.contrasted(plain))

    @classmethod
    def whole(cls, candidates: Candidates, labels: Labels) -> "Fold":
        everything = np.ones(len(labels.values), dtype=bool)
        return cls.of(candidates, labels, everything, everything, clip=False)

    def select(self, targets: Floats, rule: Rule, most_calls: int | None = None) -> Floats:
        groups = self.labels.groups[self.train]
        return select(self.z[self.train], targets[self.train], groups, self.candidates, rule, most_calls)


@dataclass(frozen=True)
class HeldOut:
    """Rows by target columns, each the mean over the repeats."""

    scores: Floats  # centred and scaled by each fold's training rows, so that folds can be pooled
    training_r: Floats  # the correlation on those training rows, which sets the slope to the labels


def draw_repeats(labels: Labels, rng: np.random.Generator) -> list[Ints]:
    return [labels.draw_folds(FOLDS, rng) for _ in range(REPEATS)]


def each_test_set(repeats: Sequence[Ints]) -> Iterator[Mask]:
    return (folds == fold for folds in repeats for fold in np.unique(folds))


def make_folds(candidates: Candidates, labels: Labels, repeats: Sequence[Ints], rule: Rule) -> list[Fold]:
    return [Fold.of(candidates, labels, ~test, test, clip=rule == "default") for test in each_test_set(repeats)]


def cross_validate(folds: Sequence[Fold], targets: Floats, fit: Callable[[Fold], Floats]) -> HeldOut:
    """`fit` gives a column of weights for each column of `targets`, from the fold's training rows alone."""
    scores, training_r = np.zeros(targets.shape), np.zeros(targets.shape)
    for fold in folds:
        composite = fold.z @ fit(fold)
        spread = composite[fold.train].std(axis=0)
        if fold.candidates.anchor is not None:
            # Folds share the anchor's scale, or pooling them would shuffle its order. No label is used.
            composite, spread = composite - composite.mean(axis=0), composite.std(axis=0)
        scores[fold.test] += composite[fold.test] / np.where(spread > 0, spread, np.inf)
        training_r[fold.test] += correlation(composite[fold.train], targets[fold.train])
    repeats = sum(fold.test[0] for fold in folds)
    return HeldOut((scores / repeats).round(10), training_r / repeats)
