"""Running several bank metrics over a stream of rows, as `steelyard bank score` does."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from steelyard.core.errors import InputError, ModelUnavailableError
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.catalog import BankMetric, unmet_need
from steelyard.metric_bank.parallel import score_free
from steelyard.metric_bank.protocol import Metric, Score

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Tally:
    metric: Metric
    total: float = 0.0
    scored: int = 0
    unscored: int = 0
    cause: str = ""  # of the first unscored row

    @property
    def mean(self) -> float | None:
        return self.total / self.scored if self.scored else None

    def add(self, score: Score) -> None:
        if score.value is None:
            self.unscored += 1
            self.cause = self.cause or score.error or score.reason
        else:
            self.scored += 1
            self.total += score.value


class Survey:
    """The metrics in `names`, or else all that apply, chosen and frozen on the `first` rows.

    A metric that was asked for by name and cannot run is an error. Any other is dropped with its reason.
    """

    def __init__(self, first: Sequence[Row], names: Sequence[str], models: bool, download_budget_mb: float) -> None:
        self._named = bool(names)
        self.dropped: dict[str, str] = {}
        if not names:
            budget = download_budget_mb if models else math.inf  # without `models`, the budget is not the reason
            usable, self.dropped = registry.shortlist(first, download_budget_mb=budget)
            unasked = [card.name for card in usable if card.cost == "model" and not models]
            self.dropped |= dict.fromkeys(unasked, "runs a model: give `models`, or name it with `metrics`")
            names = [card.name for card in usable if card.name not in unasked]
        self.tallies = {name: Tally(registry.prepare(name, first)[0]) for name in names}
        for name, tally in self.tallies.items():
            if all(unmet_need(tally.metric.card, row) for row in first):
                need = unmet_need(tally.metric.card, first[0])
                raise InputError(f"{name} {need}. `steelyard inspect` shows how the data is read.")
            if obstacle := registry.obstacle(tally.metric.card):
                raise InputError(f"{name} cannot run here: {obstacle}.")

    def score(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        """A result for each row. Each metric's value is a part; `score` is set only when there is one metric."""
        metrics = (tally.metric for tally in self.tallies.values())
        free = [metric for metric in metrics if isinstance(metric, BankMetric) and metric.card.cost == "free"]
        by_row = score_free(free, rows)
        ready = {metric.card.name: [scores[place] for scores in by_row] for place, metric in enumerate(free)}
        columns: dict[str, list[Score]] = {}
        for name, tally in list(self.tallies.items()):
            try:
                columns[name] = ready[name] if name in ready else tally.metric.score(rows)
            except ModelUnavailableError as error:
                if self._named:
                    raise
                logger.warning("Dropped %s: %s", name, error)
                self.dropped[name] = str(error)
                del self.tallies[name]
                continue
            for score in columns[name]:
                tally.add(score)
        return [_result(row, {name: scores[i] for name, scores in columns.items()}) for i, row in enumerate(rows)]


def _result(row: Row, scores: dict[str, Score]) -> dict[str, Any]:
    only = next(iter(scores.values())) if len(scores) == 1 else Score(None)
    return {
        "id": row.id,
        "score": only.value,
        "parts": {name: score.value for name, score in scores.items()},
        "reason": only.reason,
        "error": "; ".join(score.error for score in scores.values() if score.error) or None,
    }
