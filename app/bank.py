"""The ready-made metrics from Python: `from steelyard import bank`."""

from collections.abc import Sequence
from typing import Any, Unpack

import pandas as pd

from steelyard.core.reading import ColumnOptions, ReadOptions, open_rows
from steelyard.core.rows import Row
from steelyard.metric_bank import retrieval
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.registry import DEFAULT_DOWNLOAD_BUDGET_MB, cards, find_card
from steelyard.metric_bank.retrieval import relevance
from steelyard.metric_bank.survey import Survey
from steelyard.optimizers.learning.bank_choice import choose_bank

__all__ = ["MetricCard", "candidates", "cards", "find_card", "relevance", "score", "search"]


def search(task: str, top: int = 10, among: Sequence[str] | None = None) -> list[MetricCard]:
    """Find the metrics that suit a task, with ColBERT.

    Args:
        task: What the outputs are for, in a sentence or two.
        top: How many to return.
        among: The names of the metrics to search. By default, the whole bank.

    Returns:
        Their cards, best first.

    Example:
        [card.name for card in bank.search("Summarise clinical notes", top=3)]
    """
    searched = cards() if among is None else [find_card(name) for name in among]
    return [card for card, _ in retrieval.rank(task, searched)[:top]]


def candidates(data: Any, task: str, **columns: Unpack[ColumnOptions]) -> list[str]:
    """Name the metrics that `learn` would try with no key. Nothing is downloaded.

    Args:
        data: A file, a DataFrame or an iterable of rows.
        task: What the outputs are for.
        **columns: Which column holds what, as for `learn`.

    Returns:
        Their names, which `score` takes.

    Example:
        bank.score("rows.csv", bank.candidates("rows.csv", "Summarise the article."))
    """
    return [card.name for card in choose_bank(task, _rows(data, columns), hosted_judge=False).cards]


def score(
    data: Any,
    metrics: str | Sequence[str] = (),
    *,
    models: bool = False,
    download_budget: float = DEFAULT_DOWNLOAD_BUDGET_MB,
    **columns: Unpack[ColumnOptions],
) -> pd.DataFrame:
    """Score rows with bank metrics.

    Args:
        data: A file, a DataFrame or an iterable of rows.
        metrics: The metrics to run. By default, every one that applies and needs no model.
        models: With no `metrics`, also run those that need a local model.
        download_budget: The megabytes that `models` may download in all.
        **columns: Which column holds what, as for `learn`.

    Returns:
        A column for each metric and a row for each row, indexed by id, with NaN where a metric has no value.

    Example:
        bank.score([{"output": "It rained.", "references": ["It was raining."]}], ["CHRF", "TER"])
    """
    rows = _rows(data, columns)
    results = Survey(rows, [metrics] if isinstance(metrics, str) else metrics, models, download_budget).score(rows)
    return pd.DataFrame([result["parts"] for result in results], [row.id for row in rows], dtype=float)


def _rows(data: Any, columns: ColumnOptions) -> list[Row]:
    return [record.row for record in open_rows(data, ReadOptions.of(dict(columns)), labels=False)]
