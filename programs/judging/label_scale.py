"""The scale on which people rated, so that a judge sees their ratings as they meant them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

_USUAL = ((0, 1), (1, 3), (0, 2), (0, 3), (1, 5), (0, 5), (1, 7), (1, 10), (0, 10), (0, 100))


@dataclass(frozen=True)
class LabelScale:
    low: float
    high: float
    kind: Literal["numeric", "thumbs", "pairs"] = "numeric"

    @classmethod
    def of(cls, labels: Iterable[float]) -> "LabelScale":
        """The smallest usual scale that holds `labels`. Their own range would make the worst good output a zero."""
        seen = set(labels)
        if seen <= {0, 1}:
            return cls(0, 1, "thumbs")
        low, high = min(seen), max(seen)
        usual = next((each for each in _USUAL if each[0] <= low and high <= each[1]), (low, high))
        return cls(*usual) if high - low >= (usual[1] - usual[0]) / 5 or low == high else cls(low, high)

    def share(self, label: float) -> float:
        """`label` from 0 to 1."""
        return min(max((label - self.low) / (self.high - self.low), 0.0), 1.0) if self.high > self.low else 0.5

    def label(self, share: float) -> float:
        return self.low + share * (self.high - self.low)

    def said(self, share: float) -> str:
        """A rating in the raters' own terms."""
        if self.kind == "numeric":
            return f"{self.label(share):.3g}"
        if self.kind == "thumbs":
            return "thumbs up" if share > 0.5 else "thumbs down"
        return "a tie" if share == 0.5 else "the preferred side" if share > 0.5 else "the rejected side"

    def describe(self) -> str:
        if self.kind == "numeric":
            return f"The raters score from {self.low:g} (worst) to {self.high:g} (best)."
        if self.kind == "thumbs":
            return "The raters give a thumbs up or a thumbs down."
        return "The raters choose the better of two outputs for one input."
