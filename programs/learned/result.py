"""What a learned metric says of one row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from steelyard.metric_bank.protocol import Score

RESULT_FIELDS = ("id", "score", "parts", "reason", "error")


@dataclass(frozen=True)
class Result:
    id: str
    score: float | None  # None when a part failed, as a partial sum would not be comparable
    parts: dict[str, float | None]  # contributions, which sum to the score less the metric's baseline
    reason: str
    error: str | None
    details: Mapping[str, Score]  # each part's own value and reason
    shortened: bool = False
    failed: tuple[str, ...] = ()  # the must-pass checks that the row broke
    guarded: tuple[str, ...] = ()  # the safeguards that capped the row

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RESULT_FIELDS}
