"""The one path from a prompt to a reply: store, merge, limit, budget, retry."""

import asyncio
import logging
import random
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, Self

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.backend import Backend, Call, ModelInfo, Price, Reply
from steelyard.core.lm.batches import Batcher, batch_holding, forget_batched
from steelyard.core.lm.billing import BillingRecord
from steelyard.core.lm.budget import Budget
from steelyard.core.lm.caching import CacheWarmer
from steelyard.core.lm.failures import (
    BudgetReached,
    CallFailed,
    Fault,
    PromptTooLong,
    ProviderFault,
    RunStopped,
    redact,
)
from steelyard.core.lm.limiter import AdaptiveLimit
from steelyard.core.lm.loop import background_loop, renew_after_fork
from steelyard.core.lm.quirks import Quirks
from steelyard.core.lm.store import Store, call_key
from steelyard.core.lm.usage import Usage

logger = logging.getLogger(__name__)

Accept = Callable[[Reply], bool]

DEFAULT_CONCURRENCY = 16
DEFAULT_TIMEOUT = 60.0
FIRST_PAUSE = 0.25
LONGEST_BACKOFF = 15.0
LONGEST_PAUSE = 120.0  # when the provider asks for longer
REASONING_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh")
TRIES_FOR_PROBABILITIES = 5
TRIES_BEFORE_WARNING = 7  # about 15 seconds of waiting for one call
FORBIDDEN_CALLS = 3  # with no call answered, this many 403s are about the key and not about the rows
_ATTEMPTS = {Fault.RATE_LIMIT: 30, Fault.TRANSIENT: 8, Fault.UNREACHABLE: 8, Fault.TIMEOUT: 4}
_REMINDER = "\n\nReply in exactly the format that was asked for, with nothing else."


@dataclass(frozen=True, slots=True)
class Request:
    backend: Backend
    call: Call
    accept: Accept  # a reply that it refuses is asked for once more, and never stored
    key: str
    judging: bool = False
    batcher: Batcher | None = None

    @property
    def price(self) -> Price | None:
        price = self.backend.info.price
        return price.in_batch() if price and self.batcher else price


class Scheduler:
    """Shared by every model and step of one run. Its methods may be called from any thread."""

    def __init__(
        self,
        concurrency: int | None = None,
        max_calls: int | None = None,
        max_cost: float | None = None,
        timeout: float | None = None,
        reasoning_effort: str | None = None,
        batch: bool = False,
    ) -> None:
        self.concurrency = DEFAULT_CONCURRENCY if concurrency is None else concurrency
        self.timeout = DEFAULT_TIMEOUT if timeout is None else timeout
        if self.concurrency < 1 or not self.timeout > 0:
            raise InputError("`concurrency` and `timeout` must be above zero.")
        if not ((max_calls or 0) >= 0 and (max_cost or 0) >= 0):
            raise InputError("`max_calls` and `max_cost` must be zero or more.")
        if reasoning_effort not in (None, *REASONING_EFFORTS):
            raise InputError(f"`reasoning_effort` must be one of {', '.join(REASONING_EFFORTS)}.")
        self.reasoning_effort, self.batch = reasoning_effort, batch
        self.budget = Budget(max_calls, max_cost)
        self.stopped: SteelyardError | None = None
        self._store = Store()
        self.billing = BillingRecord(self._store)
        self._quirks: dict[str, Quirks] = {}
        self._answered: set[str] = set()
        self._forbidden: Counter[str] = Counter()
        self._warned: set[str] = set()
        self._batched: set[str] = set()  # bought in a batch and not yet read, so reading them saves nothing
        self._failed_in_batch: dict[str, CallFailed] = {}
        self.after_fork()
        renew_after_fork(self)
        weakref.finalize(self, self._store.close)

    def after_fork(self) -> None:
        self.budget.forget_open_calls()
        self._limit = AdaptiveLimit(self.concurrency)
        self._warmer = CacheWarmer()
        self._in_flight: dict[str, asyncio.Task[Reply]] = {}
        self._runs = 0
        self._runs_lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets what is left of the caps, and keeps its own count."""
        calls, cost = self.budget.max_calls, self.budget.max_cost
        left = calls and calls - self.usage.calls, cost and max(0.0, cost - self.budget.committed)
        return Scheduler, (self.concurrency, *left, self.timeout, self.reasoning_effort, self.batch)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # copies of a program spend from the same budget

    @property
    def usage(self) -> Usage:
        return self.budget.usage

    @property
    def notes(self) -> list[str]:
        """How the run adapted to its models."""
        return [note for quirks in list(self._quirks.values()) for note in quirks.notes]

    def effort_for(self, model: ModelInfo, judging: bool) -> str | None:
        chosen = self.reasoning_effort if model.reasoning != "never" else None
        return chosen or _default_effort(model, judging)

    def request(self, backend: Backend, call: Call, accept: Accept, replicate: int | str, judging: bool) -> Request:
        """The default effort is no part of a key, so that replies stored before there was one still answer."""
        effort = None if "reasoning_effort" in call else self.effort_for(backend.info, judging)
        sent = {**call, "reasoning_effort": effort} if effort else call
        keyed = call if effort == _default_effort(backend.info, judging) else sent
        return Request(backend, sent, accept, call_key(backend.info, keyed, replicate), judging)

    def submit(self, backend: Backend, call: Call, accept: Accept, replicate: int | str = 0) -> Future[Reply]:
        """The reply to `call`. One that `accept` refuses is asked for once more, and never stored."""
        return self.send(self.request(backend, call, accept, replicate, judging=False))

    def send(self, request: Request) -> Future[Reply]:
        return asyncio.run_coroutine_threadsafe(self._answer(request), background_loop())

    def send_in_batches(self, requests: Iterable[Request]) -> None:
        """Buy the replies at the batch price, and wait until they are in the store."""
        with self:
            asyncio.run_coroutine_threadsafe(self._answer_in_batches(requests), background_loop()).result()

    def stored(self, request: Request) -> Reply | None:
        """Raises if the call has already failed in a batch of this run."""
        if failure := self._failed_in_batch.get(request.key):
            raise type(failure)(failure.message)
        reply = self._store.get(request.key)
        return reply if reply is not None and request.accept(reply) else None

    def raise_if_stopped(self) -> None:
        """DSPy's optimisers swallow errors, so call this after running one."""
        if self.stopped:
            raise self.stopped

    def __enter__(self) -> Self:
        """Begin a run. Runs may nest or overlap; what stopped an earlier one is forgotten."""
        with self._runs_lock:
            self._runs += 1
            if self._runs == 1:
                self.stopped = None
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        """When the last run fails, end its calls. At a cap, those already sent are paid for, so they may finish."""
        with self._runs_lock:
            self._runs = max(0, self._runs - 1)
            if self._runs or error is None:
                return
            self.stopped = self.stopped or RunStopped("The run was cancelled.")
            patience = self.timeout if isinstance(error, BudgetReached) else 0.0
            asyncio.run_coroutine_threadsafe(self._drain(patience), background_loop()).result()

    async def _drain(self, patience: float) -> None:
        if tasks := list(self._in_flight.values()):
            await asyncio.wait(tasks, timeout=patience)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _answer_in_batches(self, requests: Iterable[Request]) -> None:
        batchers: dict[int, Batcher] = {}
        answers = {}
        for request in requests:
            if id(request.backend) not in batchers:
                batchers[id(request.backend)] = Batcher(request.backend, self._store)
            answers[request.key] = self._answer(replace(request, batcher=batchers[id(request.backend)]))
        try:
            outcomes = await asyncio.gather(*answers.values(), return_exceptions=True)
        finally:
            for batcher in batchers.values():
                batcher.close()
        for key, outcome in zip(answers, outcomes, strict=True):
            if isinstance(outcome, CallFailed):
                self._failed_in_batch[key] = outcome
                forget_batched(self._store, key)
            elif isinstance(outcome, Reply):
                self._batched.add(key)
                forget_batched(self._store, key)
        for outcome in outcomes:
            if not isinstance(outcome, Reply | CallFailed):
                raise outcome

    async def _answer(self, request: Request) -> Reply:
        self.raise_if_stopped()
        model, key = request.backend.info, request.key
        try:
            if key in self._in_flight:
                await asyncio.shield(self._in_flight[key])
            if (reply := self.stored(request)) is None:
                task = self._in_flight[key] = asyncio.create_task(self._buy(request))
                return await asyncio.shield(task)
            if key in self._batched:
                self._batched.remove(key)
            else:
                self.budget.credit(reply, model.price)
            self._answered.add(f"stored {model.address}")
            self._quirks_of(model).learn_from_reply(request.call, reply)
            return reply
        except CallFailed:
            raise
        except SteelyardError as error:
            self.stopped = self.stopped or error
            raise
        except asyncio.CancelledError:
            self.raise_if_stopped()
            raise

    async def _buy(self, request: Request) -> Reply:
        model = request.backend.info
        try:
            if not request.batcher and batch_holding(self._store, request.key):
                self._warn("A batch already holds some of these calls. Stop and add `batch` to avoid paying twice.")
            async with nullcontext() if request.batcher else self._warmer.turn(model, request.call):
                reply = await self._usable_reply(request)
            earlier = self._store.put(request.key, reply)
            if earlier and request.accept(earlier) and not request.batcher:
                self._warn("Another run that shares the store is making the same calls, and both are paying for them.")
            if request.judging:
                self.billing.add(model, request.call, reply)
            return reply
        finally:
            self._in_flight.pop(request.key, None)

    async def _usable_reply(self, request: Request) -> Reply:
        reply = await self._ask_for_probabilities(request)
        if not request.accept(reply):
            # At temperature 0 the same prompt would only bring the same reply.
            reply = await self._ask_for_probabilities(replace(request, call=_reminded(request.call)))
        if not request.accept(reply):
            sample = redact(" ".join(reply.text.split()), request.backend.info.secrets)[:200]
            lacking = " with no token probabilities" if request.call.get("logprobs") and not reply.tokens else ""
            raise CallFailed(f"unusable reply{lacking}, twice: {sample!r}")
        return reply

    async def _ask_for_probabilities(self, request: Request) -> Reply:
        """Behind a router such as OpenRouter, only some of a model's hosts return token probabilities."""
        quirks = self._quirks_of(request.backend.info)
        for _ in range(TRIES_FOR_PROBABILITIES):
            reply = await self._ask(request)
            if reply.tokens or "logprobs" not in request.call or quirks.gives_probabilities is False:
                return reply
            # A token with no alternatives is read as the score that it states.
            certain = replace(reply, tokens=((reply.text, {}),))
            if request.accept(reply) or not request.accept(certain):
                return reply
        if not quirks.gives_probabilities:
            quirks.gives_probabilities = False
            return reply
        quirks.note("gave no token probabilities for some rows, however often it was asked; their stated scores count")
        return certain

    async def _ask(self, request: Request) -> Reply:
        """One whole reply, after whatever retries and adaptations that takes."""
        model, call = request.backend.info, request.call
        quirks = self._quirks_of(model)
        faults: Counter[Fault] = Counter()
        truncations, billed = 0, self.usage.prompt_tokens
        while True:
            async with nullcontext(None) if request.batcher else self._limit.slot() as era:
                sent = quirks.apply(call)
                # A slow model is given longer each time. A local one cannot hang, and a batch has its own limit.
                timed = model.kind == "hosted" and not request.batcher
                timeout = self.timeout * 2 ** faults[Fault.TIMEOUT] if timed else None
                try:
                    reply = await self._attempt(request, sent, timeout)
                except ProviderFault as error:
                    fault = error
                    if fault.kind in (Fault.RATE_LIMIT, Fault.TIMEOUT) and era is not None:
                        self._limit.rate_limited(era)
                    if fault.kind is Fault.FORBIDDEN:
                        fault = await self._explain_forbidden(model, fault)
                else:
                    if reply.refusal:
                        raise CallFailed(f"the provider refused this content: {redact(reply.refusal)[:200]}")
                    if not reply.truncated or model.kind != "hosted":
                        quirks.learn_from_reply(call, reply)
                        return reply
                    truncations += 1
                    if truncations <= 2 and quirks.learn_from_truncation(sent):
                        continue
                    raise CallFailed(f"reply cut off after {reply.completion_tokens} tokens, even with a higher limit")
            if fault.kind in (Fault.REJECTED, Fault.OVERFLOW) and quirks.learn_token_limit(call, sent, fault.message):
                continue
            if fault.kind is Fault.REJECTED and quirks.learn_from_refusal(sent, fault.message):
                continue
            faults[fault.kind] += 1
            if fault.kind is Fault.RATE_LIMIT:
                fault = self._explain_rate_limit(model, fault, faults[fault.kind], self.usage.prompt_tokens > billed)
            self._give_up_if_hopeless(model, fault, faults[fault.kind])
            if not request.batcher:
                backoff = min(LONGEST_BACKOFF, FIRST_PAUSE * 2 ** (faults.total() - 1)) * random.uniform(0.5, 1.0)
                await asyncio.sleep(min(LONGEST_PAUSE, max(fault.retry_after or 0.0, backoff)))

    async def _attempt(self, request: Request, call: Call, timeout: float | None) -> Reply:
        self.raise_if_stopped()
        reserved = await self.budget.reserve(call, request.price)
        try:
            async with asyncio.timeout(timeout):
                batcher = request.batcher
                reply = await (batcher.send(request.key, call) if batcher else request.backend.send(call))
        except ProviderFault as fault:
            self.budget.release(reserved, sent=fault.sent, may_be_billed=fault.kind is Fault.TIMEOUT)
            raise
        except BaseException as error:
            self.budget.release(reserved, may_be_billed=True)
            if isinstance(error, TimeoutError) and timeout:
                raise ProviderFault(Fault.TIMEOUT, f"no answer in {timeout:g} s; `timeout` allows longer") from None
            raise
        self.budget.charge(reserved, reply, request.price)
        self._limit.succeeded()
        self._answered.add(request.backend.info.address)
        return reply

    async def _explain_forbidden(self, model: ModelInfo, fault: ProviderFault) -> ProviderFault:
        """A filter forbids some calls, and a key without permission all of them. The calls in flight tell which."""
        self._forbidden[model.address] += 1
        while not (answers := {model.address, f"stored {model.address}"} & self._answered) and self.budget.open_calls:
            await asyncio.sleep(0.05)
        about_key = not answers and self._forbidden[model.address] >= FORBIDDEN_CALLS
        return replace(fault, kind=Fault.CREDENTIALS if about_key else Fault.REJECTED)

    def _explain_rate_limit(self, model: ModelInfo, fault: ProviderFault, times: int, answering: bool) -> ProviderFault:
        """One that lets no call through, however long we wait, is a spent quota in words that we do not know."""
        if times == TRIES_BEFORE_WARNING or (fault.retry_after or 0) > LONGEST_BACKOFF:
            self._warn(f"{model.address} is limiting the rate, so calls are waiting.", f" It says: {fault.message}")
        return fault if answering or times < _ATTEMPTS[Fault.RATE_LIMIT] else replace(fault, kind=Fault.QUOTA)

    def _give_up_if_hopeless(self, model: ModelInfo, fault: ProviderFault, times: int) -> None:
        where, cause = model.address, fault.message
        # A server that has answered may only be restarting; one that never has is the wrong address.
        patience = _ATTEMPTS[Fault.UNREACHABLE] if where in self._answered else 2
        match fault.kind:
            case Fault.CREDENTIALS:
                raise RunStopped(f"{where} refused the credentials ({cause}). {model.credentials_hint}")
            case Fault.QUOTA:
                raise RunStopped(f"{where} is out of quota ({cause}). Add credit or wait, then run this again.")
            case Fault.UNKNOWN_MODEL:
                raise RunStopped(f"{where} was not found ({cause}). Check `lm` and `api_base`.")
            case Fault.UNREACHABLE if times >= patience:
                raise RunStopped(f"Cannot reach {where} ({cause}). Start the server, or check `api_base`.")
            case Fault.OVERFLOW:
                raise PromptTooLong(f"prompt too long for the model: {cause}")
            case Fault.FILTERED:
                raise CallFailed(f"the provider refused this content: {cause}")
            case Fault.REJECTED:
                raise CallFailed(f"request refused: {cause}")
        if times >= _ATTEMPTS[fault.kind]:
            raise CallFailed(f"no reply after {times} attempts: {cause}")

    def _quirks_of(self, model: ModelInfo) -> Quirks:
        if model.address not in self._quirks:
            self._quirks[model.address] = Quirks(model)
        return self._quirks[model.address]

    def _warn(self, message: str, detail: str = "") -> None:
        if message not in self._warned:
            self._warned.add(message)
            logger.warning(message + detail)


def _default_effort(model: ModelInfo, judging: bool) -> str | None:
    """Low for a judge that would otherwise reason at length. Asking any other for it would turn reasoning on."""
    users_own = any("reasoning" in name or "thinking" in name for name in model.settings)
    return "low" if judging and model.reasoning == "by default" and not users_own else None


def _reminded(call: Call) -> Call:
    *earlier, last = call["messages"]
    if last["role"] != "user" or not isinstance(last["content"], str):
        return call
    return {**call, "messages": [*earlier, {**last, "content": last["content"] + _REMINDER}]}
