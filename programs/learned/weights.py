"""Fitted weights, and how they turn a row's part scores into one score on the labels' scale."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from steelyard.core.stats.arrays import Floats

_EASED_SHARE = 0.1  # of the label range, at each end
_LEEWAY = 0.25  # standard deviations
_OUT_OF_RANGE = 0.1  # of the weight
MOSTLY_FAMILIAR = 0.75  # of the rows; with fewer, a metric is being used on outputs unlike its own


def out_of_range_share(extrapolation: Sequence[float]) -> float:
    """The share of rows that are unlike those a metric was fitted on."""
    return sum(value > _OUT_OF_RANGE for value in extrapolation) / max(1, len(extrapolation))


@dataclass(frozen=True)
class Term:
    weight: float  # label units per standard deviation of this part
    mean: float
    scale: float
    low: float  # the range seen in training
    high: float
    clipped: bool = True  # false for a judge whose scores count beyond that range


@dataclass(frozen=True)
class Weights:
    """score = baseline + the sum of the parts' contributions.

    When `bounded`, a part earns nothing beyond the range it was fitted on, and the score stays within the labels'
    range while keeping its order. When `logistic`, the weights are in log odds and the score is a probability.
    """

    terms: Mapping[str, Term]
    baseline: float
    label_range: tuple[float, float]
    bounded: bool
    spread: float  # the standard deviation of the training rows' scores
    threshold: float  # where a pass begins: the mean label, which for thumbs is the share that are up
    logistic: bool = False

    def contributions(self, values: Floats) -> Floats:
        """For a matrix with one column per term. NaN counts as the part's training mean, so it adds nothing."""
        weight, mean, scale, low, high = (self._column(name) for name in ("weight", "mean", "scale", "low", "high"))
        if self.bounded:
            values = np.where(self._column("clipped"), np.clip(values, low, high), values)
        parts: Floats = np.nan_to_num(weight * (values - mean) / scale)
        if not self.bounded:
            return parts
        total = parts.sum(axis=1)
        if self.logistic:
            eased = 0.5 + 0.5 * np.tanh((np.log(self.baseline / (1 - self.baseline)) + total) / 2) - self.baseline
        else:
            eased = self._within_range(self.baseline + total) - self.baseline
        shrink: Floats = np.divide(eased, total, out=np.ones_like(total), where=np.abs(total) > 1e-12)
        return parts * shrink[:, None]

    def extrapolation(self, values: Floats) -> Floats:
        """For each row, the share of the weight on parts that lie outside the range they were fitted on."""
        weight, scale, low, high = (self._column(name) for name in ("weight", "scale", "low", "high"))
        outside = (values < low - _LEEWAY * scale) | (values > high + _LEEWAY * scale)
        outside &= self._column("clipped").astype(bool)  # a judge's low score is a verdict, and no surprise
        return np.asarray(outside @ np.abs(weight) / (np.abs(weight).sum() or 1.0))

    def shares(self) -> dict[str, float]:
        """Each weight as a signed share of all of them, largest first."""
        total = sum(abs(term.weight) for term in self.terms.values())
        ranked = sorted(self.terms.items(), key=lambda item: -abs(item[1].weight))
        return {name: term.weight / (total or 1.0) for name, term in ranked}

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Weights":
        weights: Weights = TypeAdapter(cls).validate_python(saved)
        return weights

    def _column(self, name: str) -> Floats:
        values: Sequence[float] = [getattr(term, name) for term in self.terms.values()]
        return np.array(values, dtype=float)

    def _within_range(self, scores: Floats) -> Floats:
        """Clipping would tie the best outputs, so scores near a limit approach it without reaching it."""
        low, high = self.label_range
        above = min(_EASED_SHARE * (high - low), high - self.baseline)
        below = min(_EASED_SHARE * (high - low), self.baseline - low)
        over, under = np.maximum(scores - (high - above), 0), np.maximum((low + below) - scores, 0)
        eased: Floats = scores - over**2 / (over + above) + under**2 / (under + below)
        return eased
