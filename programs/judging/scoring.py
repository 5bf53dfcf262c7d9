"""Scoring a stream of rows with panels and bank metrics: concurrently, in order, in constant memory."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from itertools import islice
from typing import TypeAlias

import dspy

from steelyard.core.errors import SteelyardError
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.parallel import thread_pool
from steelyard.core.rows import Row
from steelyard.metric_bank.protocol import Metric
from steelyard.programs.judging.faithfulness import Faithfulness
from steelyard.programs.judging.judges import Panel, Verdict

CHUNK_ROWS = 16
CHUNKS_AHEAD = 16  # at least; enough that one slow call does not leave the provider idle
FAILURES_IN_A_ROW = 25

AnyJudge: TypeAlias = Panel | Faithfulness
_Chunk = tuple[list[Row], list[list[Future[Verdict]]]]


class TooManyUnscored(SteelyardError):
    def __init__(self, failed: int, total: int, what: str, sample: str) -> None:
        super().__init__(
            f"{failed} of {total} {what} could not be scored; for example: {sample}. "
            "Fix that cause or use another judge model. Valid replies are stored and will not be bought again."
        )


def score_rows(
    rows: Iterable[Row],
    panels: Sequence[AnyJudge],
    metrics: Sequence[Metric],
    lm: ScheduledLM | None,
    *,
    traced: bool = False,
) -> Iterator[Verdict]:
    """Every part's score for each row. Stops early when a judge fails on row after row.

    Calls join DSPy's trace, which optimisers read, only if `traced`: it would otherwise grow with every row.
    """

    def judge(panel: AnyJudge, row: Row) -> Verdict:
        with dspy.context(lm=lm, trace=dspy.settings.trace if traced else None, send_stream=None):
            return panel.judge(row)

    concurrency = lm.scheduler.concurrency if lm else 1
    # A local chat model reuses a row's prefix only if that row's calls come one after another.
    # Otherwise spare threads keep the scheduler full while others parse replies or wait to retry.
    threads = 1 if lm and lm.info.kind == "local-chat" else 2 * concurrency
    ahead: deque[_Chunk] = deque()
    failures = 0
    with lm.scheduler if lm else nullcontext(), thread_pool(threads) as pool:
        if lm and lm.scheduler.batch:
            rows = everything = list(rows)
            lm.prefetch(lambda: [judge(panel, row) for row in everything for panel in panels])
        source = iter(rows)
        while True:
            while len(ahead) < max(CHUNKS_AHEAD, concurrency) and not (ahead and _is_done(ahead[0])):
                if not (chunk := list(islice(source, CHUNK_ROWS))):
                    break
                ahead.append((chunk, [[pool.submit(judge, panel, row) for panel in panels] for row in chunk]))
            if not ahead:
                return
            for verdict in _finish(*ahead.popleft(), metrics):
                errors = [verdict.scores[name].error for panel in panels for name in panel.names]
                failures = failures + 1 if errors and all(errors) else 0
                yield verdict
                if failures == FAILURES_IN_A_ROW:
                    raise TooManyUnscored(failures, failures, "consecutive rows", errors[0])


def _is_done(chunk: _Chunk) -> bool:
    return all(future.done() for futures in chunk[1] for future in futures)


def _finish(rows: list[Row], judged: list[list[Future[Verdict]]], metrics: Sequence[Metric]) -> Iterator[Verdict]:
    measured = {metric.card.name: metric.score(rows) for metric in metrics}
    for index, futures in enumerate(judged):
        verdicts = [future.result() for future in futures]
        scores = {name: column[index] for name, column in measured.items()}
        for verdict in verdicts:
            scores |= verdict.scores
        yield Verdict(scores, any(verdict.shortened for verdict in verdicts))
