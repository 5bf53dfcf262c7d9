"""What a learned metric says of one row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.rules import PASSES_AT
from steelyard.programs.learned.weights import Weights

RESULT_FIELDS = ("id", "score", "parts", "reason", "error", "failed")
PARTS_IN_REASON = 3
CHECKS_PART = "Must-pass checks"  # the part that holds what breaking one took off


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
        return {name: getattr(self, name) for name in RESULT_FIELDS} | {"failed": list(self.failed)}


def weighed(
    row_id: str, scores: Mapping[str, Score], shortened: bool, weights: Weights, cards: Mapping[str, MetricCard]
) -> Result:
    details = {name: scores[name] for name in weights.terms}
    if error := _errors(details):
        return Result(row_id, None, dict.fromkeys(details), "", error, details, shortened)
    values = np.array([[score.value for score in details.values()]], dtype=float)
    parts = dict(zip(details, map(float, weights.contributions(values)[0]), strict=True))
    ranked = sorted(parts, key=lambda name: -abs(parts[name]))
    # A judge explains only a few of its scores, and those are the ones worth reading.
    unexplained = [name for name in ranked if cards[name].cost == "lm" and not details[name].reason]
    largest = [*(name for name in ranked if name not in unexplained), *unexplained][:PARTS_IN_REASON]
    reason = "; ".join(f"{name} {parts[name]:+.2g} ({_why(details[name])})" for name in largest)
    return Result(row_id, weights.baseline + sum(parts.values()), {**parts}, reason, None, details, shortened)


def with_checks(result: Result, ruled: Mapping[str, Score], checks: Sequence[str], weights: Weights) -> Result:
    """`result` at the bottom of the scale if it breaks one of `checks`. `ruled` holds the rules' own scores.

    A broken check settles the score even if another part failed. One that could not be run is never a pass.
    """
    if not checks:
        return result
    details = {**result.details, **ruled}
    failed = tuple(name for name in checks if (value := details[name].value) is not None and value < PASSES_AT)
    if not failed:
        if error := _errors(ruled):
            return replace(result, score=None, parts=dict.fromkeys(result.parts), reason="", error=error)
        return replace(result, details=details)
    broken = "; ".join(f"It breaks the must-pass check {name} ({_why(details[name])})" for name in failed)
    lowest = weights.label_range[0] if result.score is None else min(weights.label_range[0], result.score)
    parts = {name: part or 0.0 for name, part in result.parts.items()}
    parts[CHECKS_PART] = lowest - weights.baseline - sum(parts.values())
    reason, details = "; ".join(filter(None, [broken, result.reason])), {**details, CHECKS_PART: Score(0.0, broken)}
    return replace(result, score=lowest, parts={**parts}, reason=reason, error=None, details=details, failed=failed)


def _errors(scores: Mapping[str, Score]) -> str:
    causes = {score.error.removeprefix(f"{name} "): name for name, score in scores.items() if score.error}
    return "; ".join(f"{name}: {cause}" for cause, name in causes.items())


def _why(score: Score) -> str:
    return score.reason or ("undefined" if score.value is None else f"value {score.value:.3g}")
