"""What runs on a Dask worker: a chunk of rows, within an allowance that can be claimed only once."""

import functools
import json
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields
from importlib.metadata import version

from distributed import Event, Queue

from steelyard.cluster.ledger import Allowance
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.backend import Reply
from steelyard.core.lm.budget import Budget
from steelyard.core.lm.failures import BudgetReached
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.lm.store import Store
from steelyard.core.lm.usage import Usage
from steelyard.core.rows import Row
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result
from steelyard.programs.learned.storage import MetricData

STOP_CHECK_SECONDS = 0.5


@dataclass(frozen=True)
class Job:
    """All that a worker is told about a run. It holds no key."""

    name: str  # also that of the event which stops the run
    version: str
    metric: str  # as JSON
    options: LMOptions
    allow_other_judge: bool


@dataclass(frozen=True)
class Task:
    job: Job
    lease: str  # a queue on the Dask scheduler that holds one token
    rows: Sequence[Row]
    replies: Mapping[str, Reply]  # bought for these rows before, perhaps by another worker
    allowance: Allowance
    concurrency: int


@dataclass
class Outcome:
    results: list[Result] = field(default_factory=list)  # for the first rows, or for all
    replies: dict[str, Reply] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    spent: Allowance = field(default_factory=Allowance)  # with timed-out calls, which may yet be billed
    exhausted: bool = False
    error: SteelyardError | None = None


def check(job: Job, rows: Sequence[Row]) -> Outcome:
    """Whether this worker can do the job, without a call. The usage is an estimate for `rows`."""
    try:
        return Outcome(usage=_scorer_for(job).metric.price_of(rows))
    except SteelyardError as error:
        return Outcome(error=_portable(error))


def score(task: Task) -> Outcome | None:
    """None if the lease is gone: Dask is running the task again, and its allowance may be spent already."""
    try:
        scorer = _scorer_for(task.job)
    except SteelyardError as error:
        return Outcome(error=_portable(error))
    with scorer.lock:
        with closing(Queue(task.lease)) as lease:
            if not lease.get(batch=True):
                return None
        return scorer.score(task)


class _JobScorer:
    """A job's metric on this worker. It outlives a chunk, with its models and what it has learned of the provider."""

    def __init__(self, job: Job) -> None:
        if (mine := version("steelyard")) != job.version:
            raise InputError(f"It has Steelyard {mine}. Install {job.version} there, as here.")
        settings = {setting.name: getattr(job.options, setting.name) for setting in fields(LMOptions)}
        data = MetricData.from_dict(json.loads(job.metric))
        self.metric = LearnedMetric(data, _LeasedOptions(**settings), allow_other_judge=job.allow_other_judge)
        lm = self.metric.judge_lm()
        self.scheduler = lm.scheduler if lm else None
        self.lock = threading.Lock()

    def score(self, task: Task) -> Outcome:
        outcome = Outcome()
        if not isinstance(self.scheduler, _LeasedScheduler):
            self._fill(outcome, task)
            return outcome
        budget = self.scheduler.begin(task, outcome.replies)
        self._fill(outcome, task)
        outcome.usage, outcome.spent = budget.usage, Allowance(budget.usage.calls, budget.committed)
        return outcome

    def _fill(self, outcome: Outcome, task: Task) -> None:
        stop, checked = Event(task.job.name), time.monotonic()
        if stop.is_set():
            return
        try:
            with closing(self.metric.stream(task.rows)) as results:
                for result in results:
                    outcome.results.append(result)
                    if time.monotonic() - checked > STOP_CHECK_SECONDS:
                        if stop.is_set():
                            return
                        checked = time.monotonic()
        except BudgetReached:
            outcome.exhausted = True
        except SteelyardError as error:
            outcome.error = _portable(error)


_scorer_for = functools.lru_cache(maxsize=2)(_JobScorer)


class _RelayStore(Store):
    """The worker's own store, which also knows the replies sent with a task and notes those to send back."""

    def __init__(self) -> None:
        super().__init__()
        self.sent: Mapping[str, Reply] = {}
        self.used: dict[str, Reply] = {}

    def get(self, key: str) -> Reply | None:
        reply = self.sent.get(key)
        if reply is None and (reply := super().get(key)):
            self.used[key] = reply
        return reply

    def put(self, key: str, reply: Reply) -> None:
        self.used[key] = reply
        super().put(key, reply)


class _LeasedScheduler(Scheduler):
    def __init__(self, options: LMOptions) -> None:
        super().__init__(
            options.concurrency, options.max_calls, options.max_cost, options.timeout, options.reasoning_effort
        )
        self._store.close()
        self._store = self._relay = _RelayStore()

    def begin(self, task: Task, replies: dict[str, Reply]) -> Budget:
        """Take on the task's share of the limits, and collect in `replies` those that it did not bring."""
        self.concurrency = self._limit.ceiling = task.concurrency
        self._limit.limit = min(self._limit.limit, task.concurrency)
        self._relay.sent, self._relay.used = task.replies, replies
        self.budget = Budget(*task.allowance.caps())
        return self.budget


class _LeasedOptions(LMOptions):
    def scheduler(self) -> Scheduler:
        return _LeasedScheduler(self)


def _portable(error: SteelyardError) -> SteelyardError:
    """The same message and exit code in a class that survives pickling."""
    return (InputError if isinstance(error, InputError) else SteelyardError)(str(error))
