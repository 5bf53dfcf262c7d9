"""The answers on offer: thumbs, a side of a pair, or a number from LOW to HIGH."""

import math
import re
from typing import Any

from steelyard.core.errors import InputError
from steelyard.programs.learned.metric import LearnedMetric

_MOST_BUTTONS = 11
_WORDS: dict[str, list[tuple[Any, ...]]] = {
    "pairs": [("a", "A is better", "a", "ArrowLeft"), ("tie", "Tie", "t"), ("b", "B is better", "b", "ArrowRight")],
    "thumbs": [(0, "Bad", "n", "0"), (1, "Good", "y", "1")],
}


def choices(scale: str) -> list[dict[str, Any]]:
    """The page's buttons, each with what to type for it. A number is always typed as itself."""
    if scale in _WORDS:
        return [{"value": value, "text": text, "keys": keys} for value, text, *keys in _WORDS[scale]]
    low, high = _ends(scale)
    marks = [round(low + step * (high - low) / 4, 3) for step in range(5)]
    values = marks if open_range(scale) else range(int(low), int(high) + 1)
    return [{"value": value, "text": f"{value:g}", "keys": [f"{value:g}"]} for value in values]


def open_range(scale: str) -> tuple[float, float] | None:
    """The ends of a scale too fine for a button each, on which any number between them may be typed."""
    if scale in _WORDS:
        return None
    low, high = _ends(scale)
    return None if low.is_integer() and high.is_integer() and 2 <= high - low < _MOST_BUTTONS else (low, high)


def is_on_scale(value: Any, scale: str) -> bool:
    if isinstance(value, bool):
        return False
    if ends := open_range(scale):
        return isinstance(value, int | float) and ends[0] <= value <= ends[1]
    return value in [choice["value"] for choice in choices(scale)]


def scale_of(metric: LearnedMetric | None) -> str:
    """The scale that the metric's labels had, as far as their range shows it."""
    if metric is None or metric.agreement is None or metric.evaluation.label_kind == "pairs":
        return "1-5"
    low, high = metric.data.weights.label_range
    return "thumbs" if metric.evaluation.label_kind == "thumbs" else f"{math.floor(low)}-{math.ceil(high)}"


def _ends(scale: str) -> tuple[float, float]:
    found = re.fullmatch(r"\s*(-?\d+(?:\.\d+)?)\s*-\s*(-?\d+(?:\.\d+)?)\s*", scale)
    if not found or float(found[1]) >= float(found[2]):
        raise InputError(f"--scale takes thumbs or LOW-HIGH, as in 1-5, not {scale!r}.")
    return float(found[1]), float(found[2])
