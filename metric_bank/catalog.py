"""The built-in metrics. Each is a table in `cards/*.toml`: its card, and the function that computes it."""

import math
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from importlib import import_module, resources
from importlib.util import find_spec
from typing import Any

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.extras import install_command
from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.models.pool import MODEL_LOCK
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import words


@dataclass(frozen=True, slots=True)
class Entry:
    card: MetricCard
    code: str  # "module:function", relative to this package and imported on first use
    options: Mapping[str, Any] = field(default_factory=dict)  # keyword arguments for that function
    fit: str = ""  # a function of the training rows, whose result is frozen and passed as `statistics`
    word_limit: int = 0  # the longest output or reference that it scores in reasonable time
    reads: Mapping[str, float] = field(default_factory=dict)  # how often each row field passes through the model
    files: Sequence[str] = ()  # what to download, when the checkpoint is not in the transformers layout
    extra: str = ""  # an optional module that it imports, and the package extra of the same name

    def checkpoint(self, card: MetricCard) -> Checkpoint:
        return Checkpoint(card.model, card.download_mb, card.name, tuple(self.files))

    def not_installed(self) -> str:
        return f"needs `{install_command(self.extra)}`" if self.extra and not find_spec(self.extra) else ""


_WIRING = [item.name for item in fields(Entry) if item.name != "card"]
_MODEL_ROWS = 128  # rows whose activations are held at once


@cache
def entries() -> Mapping[str, Entry]:
    found = {}
    for file in sorted((resources.files(__package__) / "cards").iterdir(), key=lambda file: file.name):
        tables = tomllib.loads(file.read_text(encoding="utf-8"))
        shared = tables.pop("defaults", {})
        for name, table in tables.items():
            facts = {"name": name, **shared, **table}
            wiring = {key: facts.pop(key) for key in _WIRING if key in facts}
            # TOML has no null, so an open end of the range is written as inf.
            facts["range"] = [None if math.isinf(end) else float(end) for end in facts["range"]]
            found[name] = Entry(MetricCard.from_dict(facts), **wiring)
    return found


@cache
def resolve(code: str) -> Callable[..., Any]:
    module, function = code.split(":")
    found: Callable[..., Any] = getattr(import_module(f"{__package__}.{module}"), function)
    return found


def unmet_need(card: MetricCard, row: Row) -> str:
    """Why the metric cannot score this row, or an empty string."""
    for need in card.needs:
        if not getattr(row, need):
            return f"needs {'a transcript' if need == 'messages' else need}"
    entry = entries().get(card.name)
    if entry and entry.word_limit and any(_is_longer(text, entry.word_limit) for text in (row.output, *row.references)):
        return f"needs texts of at most {entry.word_limit:,} words"
    return ""


def _is_longer(text: str, word_limit: int) -> bool:
    """Long runs of symbols or letters count too, as they cost as much as words do."""
    return len(text) > word_limit and (len(text) // 10 > word_limit or len(words(text)) > word_limit)


def as_score(result: Score | float | None) -> Score:
    if result is None:
        return Score(None, reason="undefined for this row")
    score = result if isinstance(result, Score) else Score(float(result))
    if score.value is not None and not math.isfinite(score.value):
        return Score(None, error=f"the metric gave {score.value}")
    return score


def score_applicable(
    card: MetricCard, rows: Sequence[Row], measure: Callable[[list[Row]], Sequence[Score | float | None]]
) -> list[Score]:
    """Measure the rows that have what the card needs, and mark the others as unscored."""
    lacking = [unmet_need(card, row) for row in rows]
    ready = [row for row, need in zip(rows, lacking, strict=True) if not need]
    results = iter(measure(ready) if ready else ())
    return [Score(None, error=f"{card.name} {need}") if need else as_score(next(results)) for need in lacking]


@dataclass(frozen=True, slots=True)
class BankMetric:
    card: MetricCard
    entry: Entry
    frozen: Mapping[str, Any]  # keyword arguments fixed at fit time

    def score(self, rows: Sequence[Row]) -> list[Score]:
        return score_applicable(self.card, rows, self._measure)

    def _measure(self, rows: list[Row]) -> Sequence[Score | float | None]:
        if advice := self.entry.not_installed():
            raise ModelUnavailableError(f"{self.card.name} {advice}.")
        arguments = {**self.entry.options, **self.frozen}
        function = resolve(self.entry.code)
        if self.card.cost == "free":
            return [function(row, **arguments) for row in rows]
        results = []
        for start in track(range(0, len(rows), _MODEL_ROWS), self.card.name, unit="batch"):
            with MODEL_LOCK:
                results += function(rows[start : start + _MODEL_ROWS], self.entry.checkpoint(self.card), **arguments)
        return results
