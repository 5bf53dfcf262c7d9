"""Scoring many rows with the metrics that need no model, on several cores when that is quicker."""

import gc
import multiprocessing
import sys
import time
from collections.abc import Sequence
from itertools import chain

from joblib import Parallel, cpu_count, delayed  # type: ignore[import-untyped]

from steelyard.core.rows import Row
from steelyard.metric_bank.catalog import BankMetric
from steelyard.metric_bank.protocol import Score

_SLICE_ROWS = 16  # so few that their words and n-grams are still cached when the next metric asks for them
_MOST_WORKERS, _PARTS_PER_WORKER = 8, 8
# A forked worker starts at once, with nltk already imported. Elsewhere forking is unsafe, and one takes two seconds.
_FORKS = sys.platform == "linux"
WORTH_WORKERS_SECONDS = 0.5 if _FORKS else 4.0


def score_free(metrics: Sequence[BankMetric], rows: Sequence[Row]) -> list[list[Score]]:
    """For each row, its score on each metric."""
    scored = _score(metrics, rows[:1])  # which imports the metrics' libraries, so is not timed
    started = time.thread_time()
    scored += _score(metrics, rows[1:_SLICE_ROWS])
    rest = rows[_SLICE_ROWS:]
    seconds = (time.thread_time() - started) * len(rest) / _SLICE_ROWS
    if seconds <= WORTH_WORKERS_SECONDS or (workers := min(cpu_count(), _MOST_WORKERS)) == 1:
        return scored + _score(metrics, rest)
    size = -(-len(rest) // (_PARTS_PER_WORKER * workers))
    parts = (delayed(_score)(metrics, rest[start : start + size]) for start in range(0, len(rest), size))
    backend = multiprocessing.get_context("fork") if _FORKS else "loky"
    pool = Parallel(workers, backend, batch_size=1, max_nbytes=None, initializer=_collect_seldom)
    return [*scored, *chain.from_iterable(pool(parts))]


def _collect_seldom() -> None:
    """N-grams are a great many small tuples, and collecting garbage after every few hundred takes a tenth longer."""
    gc.freeze()
    gc.set_threshold(100_000)


def _score(metrics: Sequence[BankMetric], rows: Sequence[Row]) -> list[list[Score]]:
    scored = []
    for start in range(0, len(rows), _SLICE_ROWS):
        some = rows[start : start + _SLICE_ROWS]
        columns = [metric.score(some) for metric in metrics]
        scored += [[column[place] for column in columns] for place in range(len(some))]
    return scored
