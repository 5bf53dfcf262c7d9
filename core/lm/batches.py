"""Sending calls in batches. The store records each batch before it is submitted, so a later run can find it."""

import asyncio
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from typing import Any

from filelock import AsyncFileLock

from steelyard.core.lm.backend import Backend, Call, Reply
from steelyard.core.lm.batch_apis import batch_api
from steelyard.core.lm.failures import Fault, ProviderFault, RunStopped
from steelyard.core.lm.store import Store
from steelyard.core.wording import several

logger = logging.getLogger(__name__)

GATHERING = 0.1  # seconds without a new call, after which the waiting ones make a batch
FIRST_POLL, LONGEST_POLL = 0.5, 60.0
MOST_FAILED_POLLS = 30
_PASSING = (Fault.TRANSIENT, Fault.RATE_LIMIT, Fault.TIMEOUT, Fault.UNREACHABLE)
_RESUME = "If this run stops, run it again: it will collect the batch, and not submit it twice."


@dataclass(frozen=True)
class _Waiting:
    call: Call
    reply: asyncio.Future[Reply]


_Calls = dict[str, _Waiting]


class Batcher:
    """Each `send` is one attempt, as for a backend. A call that fails and is sent again joins the next batch."""

    def __init__(self, backend: Backend, store: Store) -> None:
        self._api, self._model, self._store = batch_api(backend), backend.info, store
        self._queue: _Calls = {}
        self._most_calls = self._api.most_calls
        self._one_at_a_time = False
        self._failed_submissions = 0
        self._collected: dict[str, str] = {}  # for each key, the last batch whose result this run has taken
        self._submitting: asyncio.Task[None] | None = None
        self._collecting: set[asyncio.Task[None]] = set()

    async def send(self, key: str, call: Call) -> Reply:
        waiting = self._queue[key] = _Waiting(call, asyncio.get_running_loop().create_future())
        if self._submitting is None or self._submitting.done():
            self._submitting = _start(self._submit_all(), self._queue)
        return await waiting.reply

    def close(self) -> None:
        for task in filter(None, (self._submitting, *self._collecting)):
            task.cancel()

    async def _submit_all(self) -> None:
        while count := len(self._queue):
            await asyncio.sleep(GATHERING)
            if self._one_at_a_time and self._collecting:
                await asyncio.wait(self._collecting)
            elif len(self._queue) == count:
                try:
                    async with AsyncFileLock(f"{self._store.path}.batches.lock"):  # another run may want these calls
                        await self._find_unconfirmed()
                        self._rejoin()
                        await self._submit_one()
                except ProviderFault as fault:
                    await self._failed_to_submit(fault)

    async def _find_unconfirmed(self) -> None:
        """A run that was killed or cut off while submitting does not know whether the provider got its batch."""
        unconfirmed = "SELECT label, created, size FROM batches WHERE model = ? AND id IS NULL"
        for label, created, size in self._store.run(unconfirmed, self._model.address):
            known = {batch_id for (batch_id,) in self._store.run("SELECT id FROM batches")}
            if batch_id := await self._api.find(label, created, size, known):
                self._store.run("UPDATE batches SET id = ? WHERE label = ?", batch_id, label)
            else:
                self._store.run("DELETE FROM batches WHERE label = ?", label)

    def _rejoin(self) -> None:
        submitted: defaultdict[str, _Calls] = defaultdict(dict)
        for key in list(self._queue):
            if (batch_id := batch_holding(self._store, key)) and batch_id != self._collected.get(key):
                submitted[batch_id][key] = self._queue.pop(key)
        for batch_id, calls in submitted.items():
            logger.info(f"Waiting for batch {batch_id}, which another run submitted.")
            self._follow(batch_id, calls)

    async def _submit_one(self) -> None:
        if not (lines := self._next_lines()):
            return
        label = uuid.uuid4().hex
        self._store.run_for_each("INSERT OR REPLACE INTO batched_calls VALUES (?, ?)", ((key, label) for key in lines))
        self._store.run(
            "INSERT INTO batches VALUES (?, ?, NULL, ?, ?)", label, self._model.address, time.time(), len(lines)
        )
        try:
            batch_id = await self._api.create(list(lines.values()), label)
        except ProviderFault as fault:
            if fault.kind not in (Fault.TRANSIENT, Fault.TIMEOUT):  # after these, the provider may have it
                self._store.run("DELETE FROM batches WHERE label = ?", label)
            if self._make_smaller(fault, len(lines)):
                return
            raise
        self._store.run("UPDATE batches SET id = ? WHERE label = ?", batch_id, label)
        self._failed_submissions = 0
        logger.info(f"Submitted {several(len(lines), 'call')} as batch {batch_id}, which can take a day. {_RESUME}")
        self._follow(batch_id, {key: self._queue.pop(key) for key in lines})

    def _next_lines(self) -> dict[str, bytes]:
        """As many of the waiting calls as one batch can hold."""
        lines: dict[str, bytes] = {}
        size = 0
        for key, waiting in list(self._queue.items()):
            try:
                line = self._api.line(key, waiting.call)
            except ProviderFault as fault:
                _fail({key: self._queue.pop(key)}, fault)
                continue
            size += len(line) + 1
            if lines and (len(lines) == self._most_calls or size > self._api.most_bytes):
                break
            lines[key] = line
        return lines

    def _make_smaller(self, fault: ProviderFault, size: int) -> bool:
        """Accounts and gateways have lower limits than the API's own, on a batch or on all that is queued."""
        queue_full = "enqueued" in fault.message.lower()
        too_large = fault.kind is Fault.OVERFLOW or any(
            words in fault.message.lower() for words in ("too large", "too many", "maximum", "exceed", "at most")
        )
        if size == 1 or not (queue_full or (too_large and fault.kind not in (Fault.QUOTA, Fault.RATE_LIMIT))):
            return False
        self._one_at_a_time |= queue_full
        self._most_calls = min(self._most_calls, size // 2)
        return True

    async def _failed_to_submit(self, fault: ProviderFault) -> None:
        self._failed_submissions += 1
        if fault.kind is Fault.UNKNOWN_MODEL and self._model.endpoint:
            raise RunStopped(f"{self._model.address} has no batch API ({fault.message}). Run this without `batch`.")
        if fault.kind not in _PASSING or self._failed_submissions > (2 if fault.kind is Fault.UNREACHABLE else 8):
            hint = self._model.credentials_hint if fault.kind is Fault.CREDENTIALS else "Run this again later."
            raise RunStopped(f"{self._model.address} did not take the batch ({fault.message}). {hint}")
        await asyncio.sleep(min(LONGEST_POLL, fault.retry_after or FIRST_POLL * 2**self._failed_submissions))

    def _follow(self, batch_id: str, calls: _Calls) -> None:
        task = _start(self._collect(batch_id, calls), calls)
        self._collecting.add(task)
        task.add_done_callback(self._collecting.discard)

    async def _collect(self, batch_id: str, calls: _Calls) -> None:
        results = await self._wait_for(batch_id)
        self._collected |= dict.fromkeys(calls, batch_id)
        if isinstance(results, ProviderFault):
            smaller = self._make_smaller(results, len(calls))
            _fail(calls, replace(results, kind=Fault.RATE_LIMIT) if smaller else results)
            return
        for key, waiting in calls.items():
            try:
                if key not in results:
                    raise ProviderFault(Fault.TRANSIENT, "the batch ended without it")
                reply = self._api.read(results[key], waiting.call)
            except ProviderFault as fault:
                _fail({key: waiting}, fault)
            else:
                if not waiting.reply.done():
                    waiting.reply.set_result(reply)

    async def _wait_for(self, batch_id: str) -> dict[str, Any] | ProviderFault:
        pause, failures = FIRST_POLL, 0
        while True:
            await asyncio.sleep(pause)
            pause = min(LONGEST_POLL, 1.5 * pause)
            try:
                if (results := await self._api.results(batch_id)) is not None:
                    return results
                failures = 0
            except ProviderFault as fault:
                failures += 1
                if fault.kind is Fault.UNKNOWN_MODEL and failures > 2:  # a 404: providers delete old batches
                    return {}
                if fault.kind not in (*_PASSING, Fault.UNKNOWN_MODEL) or failures == MOST_FAILED_POLLS:
                    raise RunStopped(
                        f"Cannot read batch {batch_id} ({fault.message}). Run this again to collect it."
                    ) from None


def batch_holding(store: Store, key: str) -> str | None:
    """The provider's id of the batch in which this call was last submitted."""
    found = store.run("SELECT id FROM batched_calls JOIN batches USING (label) WHERE key = ?", key)
    return found[0][0] if found else None


def forget_batched(store: Store, key: str) -> None:
    store.run("DELETE FROM batched_calls WHERE key = ?", key)


def _start(work: Coroutine[Any, Any, None], calls: _Calls) -> asyncio.Task[None]:
    """Run `work` in the background. If it raises, so do the calls that wait for it."""

    def pass_on(task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            _fail(calls, error)
            calls.clear()

    task = asyncio.create_task(work)
    task.add_done_callback(pass_on)
    return task


def _fail(calls: _Calls, error: BaseException) -> None:
    for waiting in calls.values():
        if not waiting.reply.done():
            # Providers do not bill the calls that a batch failed to answer.
            waiting.reply.set_exception(replace(error, sent=False) if isinstance(error, ProviderFault) else error)
