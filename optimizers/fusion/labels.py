"""Ratings and pairwise preferences as one kind of observation, so that both take the same path through a fit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from steelyard.core.stats.arrays import Floats, Ints, Mask
from steelyard.core.stats.resampling import assign_folds, is_thumbs, renumbered, shuffled_labels

NO_PARTNER = -1
# A pair is two rows, each centred on their mean. At this size the two count for as much as one rating.
_PREFERENCE = np.sqrt(0.5)


@dataclass(frozen=True)
class Labels:
    values: Floats  # a pair's sides are only compared with each other
    groups: Ints
    partner: Ints  # the other side of the row's pair, or NO_PARTNER
    sampled: Mask  # False where the row was picked for what it would teach, and so would bias an estimate

    @cached_property
    def rated(self) -> Mask:
        return np.asarray(self.partner == NO_PARTNER)

    @cached_property
    def pairs(self) -> Mask:
        """One side of each pair."""
        return np.asarray(self.partner > np.arange(len(self.partner)))

    @cached_property
    def measured(self) -> Mask:
        """The observations that agreement is reported on: the ratings if there are any, else the pairs."""
        return (self.rated if self.rated.any() else self.pairs) & self.sampled

    @cached_property
    def targets(self) -> Floats:
        """What a fit predicts: the standardised rating, or which way a preference went."""
        centre, spread = self.scale
        preference = _PREFERENCE * np.sign(self.values - self.values[self.partner])
        return np.where(self.rated, (self.values - centre) / spread, preference)

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The score of an average output, and score units for each unit of `targets`.

        With pairs alone, a score is about the chance of being preferred to an average output.
        """
        ratings = self.values[self.rated]
        return (float(ratings.mean()), float(ratings.std()) or 1.0) if len(ratings) else (0.5, _PREFERENCE / 2)

    @property
    def range(self) -> tuple[float, float]:
        ratings = self.values[self.rated]
        return (float(ratings.min()), float(ratings.max())) if len(ratings) else (0.0, 1.0)

    def contrasted(self, values: Floats) -> Floats:
        """`values`, one for each row or a row of them, with each pair's sides centred on their mean."""
        return np.where(self.rated, values.T, (values - values[self.partner]).T / 2).T

    def shuffled(self, count: int, rng: np.random.Generator) -> Floats:
        """`count` columns of targets unrelated to the rows. All of a group's preferences flip together."""
        columns = np.empty((len(self.values), count))
        if self.pairs.any():
            columns = self.targets[:, None] * rng.choice([-1.0, 1.0], (self.groups.max() + 1, count))[self.groups]
        if self.rated.any():
            groups = renumbered(self.groups[self.rated])
            columns[self.rated] = shuffled_labels(self.targets[self.rated], groups, count, rng)
        return columns

    def draw_folds(self, count: int, rng: np.random.Generator) -> Ints:
        """Each fold gets its share of the scarcer thumbs, and of both ratings and pairs."""
        if is_thumbs(self.values[self.rated]):
            return assign_folds(self.groups, count, rng, np.where(self.rated, self.targets, -100.0))
        mixed = self.rated.any() and self.pairs.any()
        return assign_folds(self.groups, count, rng, self.rated.astype(float) if mixed else None)
