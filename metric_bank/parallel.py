"""Scoring many rows with the metrics that need no model, on several cores when that is quicker."""

import time
from collections.abc import Sequence
from itertools import chain

from joblib import Parallel, cpu_count, delayed  # type: ignore[import-untyped]

from steelyard.core.rows import Row
from steelyard.metric_bank.catalog import BankMetric
from steelyard.metric_bank.protocol import Score

_SLICE_ROWS = 50  # so few that their words are still cached when the next metric asks for them
_MOST_WORKERS = 8
WORTH_WORKERS_SECONDS = 2.0  # a worker process takes about this long to start


def score_free(metrics: Sequence[BankMetric], rows: Sequence[Row]) -> list[list[Score]]:
    """For each row, its score on each metric."""
    scored = _score(metrics, rows[:1])  # which imports the metrics' libraries, so is not timed
    started = time.process_time()
    scored += _score(metrics, rows[1:_SLICE_ROWS])
    rest = rows[_SLICE_ROWS:]
    seconds = (time.process_time() - started) * len(rest) / _SLICE_ROWS
    if seconds <= WORTH_WORKERS_SECONDS:
        return scored + _score(metrics, rest)
    workers = min(cpu_count(), _MOST_WORKERS)
    size = -(-len(rest) // (2 * workers))
    parts = (delayed(_score)(metrics, rest[start : start + size]) for start in range(0, len(rest), size))
    return [*scored, *chain.from_iterable(Parallel(workers)(parts))]


def _score(metrics: Sequence[BankMetric], rows: Sequence[Row]) -> list[list[Score]]:
    scored = []
    for start in range(0, len(rows), _SLICE_ROWS):
        some = rows[start : start + _SLICE_ROWS]
        columns = [metric.score(some) for metric in metrics]
        scored += [[column[place] for column in columns] for place in range(len(some))]
    return scored
