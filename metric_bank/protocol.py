"""The one interface shared by judges, bank metrics, users' functions and columns of scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from steelyard.core.rows import Row
from steelyard.metric_bank.card import MetricCard


@dataclass(frozen=True, slots=True)
class Score:
    """A finite value, or `None` with its cause.

    `error` means the measurement failed. `None` with only a `reason` means the quantity is undefined for this
    row, as the reading grade of an empty output is.
    """

    value: float | None
    reason: str = ""
    error: str = ""

    def __reduce__(self) -> tuple[type["Score"], tuple[float | None, str, str]]:
        return Score, (self.value, self.reason, self.error)  # worker processes send many, and the default is slow


@runtime_checkable
class Metric(Protocol):
    @property
    def card(self) -> MetricCard: ...

    def score(self, rows: Sequence[Row]) -> list[Score]:
        """One score per row, in order, each independent of the other rows.

        One row's failure is returned as data. A failure that would hit every row raises `SteelyardError`.
        """
        ...
