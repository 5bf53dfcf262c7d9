"""The formulas behind every interval: Student's for a mean or a difference, and Wilson's for a share."""

from dataclasses import dataclass

import numpy as np
from scipy import special

LEVEL = 0.95


@dataclass(frozen=True)
class Interval:
    """A mean or a difference. The two-sided p-value is below `1 - level` exactly when the interval leaves out zero."""

    value: float
    low: float
    high: float
    p_value: float = 1.0

    def __str__(self) -> str:
        return f"{self.value:+.3g} (95% interval {self.low:+.3g} to {self.high:+.3g})"


def student_margin(standard_error: float, freedom: float, level: float = LEVEL) -> float:
    """Half the width of an interval."""
    return float(special.stdtrit(freedom, (1 + level) / 2) * standard_error)


def student_p(value: float, standard_error: float, freedom: float) -> float:
    """Two-sided, so that it is below `1 - level` exactly when the interval leaves out zero."""
    if not standard_error:
        return float(not value)
    return float(2 * special.stdtr(freedom, -abs(value) / standard_error))


def wilson(share: float, rows: float, freedom: float) -> tuple[float, float]:
    """scipy's takes only whole counts, and rows that come in groups are worth a fractional number."""
    spread = student_margin(1.0, freedom) ** 2 / rows
    centre, reach = share + spread / 2, np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    low, high = (float(np.clip(end / (1 + spread), 0, 1)) for end in (centre - reach, centre + reach))
    return min(low, share), max(high, share)


def level_for(tests: int) -> float:
    """The level at which this many intervals all hold 95% of the time (Bonferroni)."""
    return 1 - (1 - LEVEL) / max(1, tests)
