"""Dealing chunks of rows to workers, and putting their results back in order."""

import json
import logging
import math
import time
import uuid
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import chain, islice
from urllib.parse import urlsplit

from distributed import Future, Queue

from steelyard.cluster import worker
from steelyard.cluster.connection import Cluster, connected
from steelyard.cluster.ledger import Allowance, Ledger
from steelyard.cluster.receipts import Receipts
from steelyard.cluster.worker import Job, Outcome, Task
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.connect import model_name
from steelyard.core.lm.endpoints import split_endpoint
from steelyard.core.lm.failures import BudgetReached
from steelyard.core.lm.usage import Usage
from steelyard.core.rows import Row
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result

logger = logging.getLogger(__name__)

CHUNK_ROWS = 128  # fixed, so that a rerun on another cluster finds the same chunks in the store
CHUNKS_PER_WORKER = 3  # held at once, so that one slow chunk does not leave the other workers idle
MOST_LOSSES = 3  # of one chunk, before its rows are taken to be what kills workers
STOP_SECONDS = 1.5  # after Ctrl-C, for workers to hand back what they have


class ClusterScorer:
    """`metric.stream` and `metric.usage`, with the work done by the Dask cluster at `address`."""

    def __init__(self, metric: LearnedMetric, address: str, *, allow_other_judge: bool = False) -> None:
        options = metric.options
        own_endpoint = split_endpoint(options.lm)[1] if isinstance(options.lm, str) else None
        parts = urlsplit(own_endpoint or options.api_base or "")
        if options.batch:
            raise InputError("With `batch` the provider does the work, so a cluster has none to do. Use one of them.")
        if parts.username or parts.password or parts.query:
            raise InputError(
                "`api_base` holds credentials or a query, and no key is sent to a cluster. "
                "Give the bare URL, and set the key in the workers' environment."
            )
        self.address = address
        self.usage = Usage()
        self._limits = options.scheduler()
        self._judged = bool(metric.data.panels)
        options = replace(options, lm=options.lm and model_name(options.lm), api_base=own_endpoint or options.api_base)
        saved = json.dumps(metric.data.to_dict())
        self._job = Job("", version("steelyard"), saved, options, allow_other_judge)
        self._judges = json.dumps([metric.data.task, [panel.to_dict() for panel in metric.data.panels]])

    def stream(self, rows: Iterable[Row]) -> Generator[Result, None, None]:
        source = iter(rows)
        chunks = iter(lambda: list(islice(source, CHUNK_ROWS)), [])
        job = replace(self._job, name=f"steelyard-{uuid.uuid4().hex}")
        ledger = Ledger(self._limits.budget.max_calls, self._limits.budget.max_cost)
        concurrency = self._limits.concurrency if self._judged else None
        with connected(self.address, job.name) as cluster, closing(Receipts(self._judges)) as receipts:
            run = _Run(cluster, job, ledger, receipts, concurrency, self.usage)
            patience = self._limits.timeout
            try:
                yield from run.results(chunks)
            except (KeyboardInterrupt, GeneratorExit):
                patience = STOP_SECONDS
                raise
            finally:
                run.stop(patience)


@dataclass(eq=False)
class _Chunk:
    rows: list[Row]
    results: list[Result] = field(default_factory=list)
    losses: int = 0
    error: SteelyardError | None = None  # raised after its results, as earlier chunks may still finish

    @property
    def finished(self) -> bool:
        return self.error is not None or len(self.results) == len(self.rows)


@dataclass(frozen=True)
class _Attempt:
    chunk: _Chunk
    worker: str
    task: Task
    lease: Queue
    last: bool  # it holds all that is left of the budget


@dataclass
class _Run:
    cluster: Cluster
    job: Job
    ledger: Ledger
    receipts: Receipts
    concurrency: int | None  # None for a metric that makes no calls
    usage: Usage
    wanted: Allowance = field(default_factory=Allowance)  # for one chunk
    window: deque[_Chunk] = field(default_factory=deque)
    running: dict[Future, _Attempt] = field(default_factory=dict)

    def results(self, chunks: Iterator[list[Row]]) -> Iterator[Result]:
        if (first := next(chunks, None)) is None:
            return
        self._check_workers(first)
        chunks = chain([first], chunks)
        while True:
            shares = self._shares()
            self.window += map(_Chunk, islice(chunks, max(0, CHUNKS_PER_WORKER * len(shares) - len(self.window))))
            if not self.window:
                return
            self._deal(shares)
            if not self.window[0].finished:
                self._collect(self.cluster.next_finished())
                continue
            chunk = self.window.popleft()
            yield from chunk.results
            if chunk.error:
                raise chunk.error

    def stop(self, patience: float) -> None:
        """Tasks still running have spent money, so their replies and usage are collected."""
        if self.running:
            self.cluster.stop_tasks()
            deadline = time.monotonic() + patience
            while self.running and (future := self.cluster.next_finished(deadline - time.monotonic())):
                self._collect(future)
            if self.running:
                logger.warning("Some workers are still stopping, and their last calls are not in the usage.")
        self.cluster.close(tasks_running=bool(self.running))

    def _check_workers(self, rows: list[Row]) -> None:
        """Every worker checks its credentials before any of them spends."""
        checks = {address: self.cluster.submit(address, worker.check, self.job, rows) for address in self._shares()}
        estimate = Usage()
        for address, future in checks.items():
            while not future.done():
                self.cluster.next_finished()
                self.cluster.workers()
            if outcome := self.cluster.result(future):
                if outcome.error:
                    raise type(outcome.error)(f"On the worker at {address}: {outcome.error}")
                estimate = outcome.usage
        # Enough for some retries, and for calls in flight, each of which reserves several times its likely cost.
        if self.concurrency:
            self.wanted = Allowance(math.ceil(1.25 * estimate.calls) + 2, max(2 * (estimate.cost or 0.0), 1e-9))

    def _shares(self) -> dict[str, int]:
        """Each worker's part of the concurrency limit. Workers come and go, so it is worked out afresh."""
        workers = self.cluster.workers()[: self.concurrency]
        each, extra = divmod(self.concurrency or len(workers), len(workers))
        return {address: each + (place < extra) for place, address in enumerate(workers)}

    def _deal(self, shares: dict[str, int]) -> None:
        """The earliest waiting chunks to idle workers, as far as the limit and the budget allow."""
        for chunk in self.window:
            attempts = self.running.values()
            if chunk.error:
                return
            if chunk.finished or any(attempt.chunk is chunk for attempt in attempts):
                continue
            spare = sum(shares.values()) - sum(attempt.task.concurrency for attempt in attempts)
            idle = [address for address in shares if all(attempt.worker != address for attempt in attempts)]
            if spare < 1 or not idle or not (loan := self.ledger.lend(self.wanted)):
                return
            lease, rows = self.cluster.lease(), chunk.rows[len(chunk.results) :]
            replies = self.receipts.replies(chunk.rows)
            task = Task(self.job, lease.name, rows, replies, loan[0], min(spare, shares[idle[0]]))
            future = self.cluster.submit(idle[0], worker.score, task)
            self.running[future] = _Attempt(chunk, idle[0], task, lease, loan[1])

    def _collect(self, future: Future | None) -> None:
        if (attempt := self.running.pop(future, None)) is None:
            return
        chunk, allowance = attempt.chunk, attempt.task.allowance
        outcome: Outcome | None = self.cluster.result(future)
        attempt.lease.close()
        self.ledger.settle(allowance, outcome.spent if outcome else None)
        if outcome is None:
            self._note_loss(attempt)
            return
        self.usage.add(outcome.usage)
        self.receipts.keep(chunk.rows, outcome.replies)
        chunk.results += outcome.results
        chunk.error = outcome.error
        if outcome.exhausted and attempt.last:
            chunk.error = self._budget_reached()
        elif outcome.exhausted:
            self.wanted += self.wanted

    def _note_loss(self, attempt: _Attempt) -> None:
        chunk = attempt.chunk
        rows = f"rows {attempt.task.rows[0].id} to {chunk.rows[-1].id}"
        unknown = " Its calls are missing from the usage; all it was allowed counts towards any cap."
        logger.warning(f"A worker was lost with {rows}.{unknown if self.concurrency else ''}")
        chunk.losses += 1
        if chunk.losses == MOST_LOSSES:
            chunk.error = SteelyardError(
                f"{MOST_LOSSES} workers died on {rows}. Read their logs; they may need a higher --memory-limit."
            )

    def _budget_reached(self) -> BudgetReached:
        caps = {"`max_calls`": self.job.options.max_calls, "`max_cost`": self.job.options.max_cost}
        named = " or ".join(f"{flag} {cap:g}" for flag, cap in caps.items() if cap is not None)
        return BudgetReached(f"Stopped before passing {named}. Run the same command again to continue.")
