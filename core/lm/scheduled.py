"""The DSPy face of the scheduler: an LM that any DSPy module or optimiser can use."""

import asyncio
import json
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import dspy
import json_repair
from dspy import lm15
from dspy.clients import base_lm
from dspy.clients.lm15_boundary import request_kwargs

from steelyard.core.errors import SteelyardError
from steelyard.core.lm.backend import Backend, Call, ModelInfo, Reply, Token, estimate_tokens
from steelyard.core.lm.caching import cacheable_tokens, prefix_of
from steelyard.core.lm.failures import CallFailed, NotBought, RunStopped
from steelyard.core.lm.scheduler import Accept, Request, Scheduler
from steelyard.core.lm.usage import Usage

DEFAULT_MAX_TOKENS = 2048
KEPT_HISTORY = 1000  # DSPy would keep 10,000 calls, each with its prompt and token probabilities
BATCH_ROUNDS = 6  # a reply can lead to another call, as when a prompt was too long


@dataclass
class _Rehearsal:
    """The calls that some work would make. Stored replies are given to it, and any other call raises `NotBought`."""

    missing: dict[str, Request] = field(default_factory=dict)
    stored: Usage = field(default_factory=Usage)


_accept: ContextVar[Accept | None] = ContextVar("accept", default=None)
_replicate: ContextVar[int | str] = ContextVar("replicate", default=0)
_rollout: ContextVar[Any] = ContextVar("rollout", default=None)
_judging: ContextVar[bool] = ContextVar("judging", default=False)
_rehearsal: ContextVar[_Rehearsal | None] = ContextVar("rehearsal", default=None)
_tokens: ContextVar[list[Token] | None] = ContextVar("tokens", default=None)
_history: deque[Any] = deque()


@contextmanager
def _holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def accepting(accept: Accept) -> Any:
    """Within this block, only replies that pass `accept` are answers. Elsewhere any non-empty reply is."""
    return _holding(_accept, accept)


def replicate(number: int | str) -> Any:
    """Within this block, calls are deliberate repeats: only the same `number` finds them in the store."""
    return _holding(_replicate, number)


def judging() -> Any:
    """Within this block, calls are a judge's: a model that reasons unasked is told to use low effort."""
    return _holding(_judging, True)


@contextmanager
def reading_tokens() -> Iterator[list[Token]]:
    """The token probabilities of a call in this block go into the list, and not into DSPy's response.

    DSPy takes as long to wrap a panel's probabilities in objects as to do all the rest of the call.
    """
    tokens: list[Token] = []
    with _holding(_tokens, tokens):
        yield tokens


def current_replicate() -> int | str:
    return _replicate.get()


def without_thinking(text: str) -> str:
    """The answer after any thinking. Empty when the thinking never closes."""
    opened = re.match(r"\s*<(think|thinking|reasoning)>", text)
    # Some chat templates open the block themselves, so that the reply only closes it, on a line of its own.
    closed = re.search(rf"</{opened[1]}>" if opened else r"</think>[ \t]*\n|^</think>", text, re.MULTILINE)
    return text[closed.end() :] if closed else "" if opened else text


class ScheduledLM(dspy.BaseLM):
    """`reconnect` makes the same LM in another process, given a scheduler. It holds no key."""

    def __init__(
        self, backend: Backend, scheduler: Scheduler, reconnect: Callable[[Scheduler], Any] | None = None
    ) -> None:
        engine = _Engine(backend, scheduler)
        super().__init__(
            backend.info.name, cache=False, num_retries=0, engine=engine, async_engine=_AsyncEngine(engine)
        )
        self.backend, self.scheduler, self.reconnect = backend, scheduler, reconnect
        model = backend.info
        self._expected = scheduler.billing.expected(model, scheduler.effort_for(model, judging=True))
        self._batches = scheduler.batch and model.kind == "hosted"

    @property
    def info(self) -> ModelInfo:
        """With the price that estimates should use: allowing for reasoning, and halved in batches."""
        if (price := self.backend.info.price) is None:
            return self.backend.info
        price = replace(price, reasoning_tokens=self._expected.reasoning_tokens)
        return replace(self.backend.info, price=price.in_batch() if self._batches else price)

    def prefetch(self, work: Callable[[], object]) -> None:
        """With `batch`, buy in batches every reply that `work` needs, so that it then runs from the store.

        `work` is run several times with no calls made, and must carry on when one raises `CallFailed`.
        """
        for _ in range(BATCH_ROUNDS if self._batches and _rehearsal.get() is None else 0):
            if not (missing := self._rehearse(work).missing):
                return
            self.scheduler.send_in_batches(missing.values())

    def estimate(self, jobs: Iterable[tuple[Callable[[], object], int]]) -> Usage:
        """What some judging would spend, allowing for the store, repeated calls, prompt caching and reasoning.

        A job is a function that calls this LM, and the tokens that its reply is likely to show. Nothing is called.
        """
        total, model, hidden = Usage(), self.info, self._expected.reasoning_tokens
        caches = self._expected.caches and not self._batches and model.price and model.price.cached_prompt is not None
        keys: set[int] = set()
        prefixes: set[int] = set()
        for work, reply_tokens in jobs:
            rehearsal = self._rehearse(work)
            total.add(rehearsal.stored)
            for key, request in rehearsal.missing.items():
                prompt_tokens = sum(estimate_tokens(str(turn["content"])) for turn in request.call["messages"])
                prefix_tokens = cacheable_tokens(model, request.call) if caches else 0
                warm = (prefix := hash(prefix_of(request.call))) in prefixes
                reply = Reply(
                    "",
                    prompt_tokens=prompt_tokens,
                    completion_tokens=reply_tokens + hidden,
                    cached_tokens=prefix_tokens if warm else 0,
                    cache_write_tokens=prefix_tokens if not warm and model.price and model.price.cache_write else 0,
                    reasoning_tokens=hidden,
                )
                repeated = hash(key) in keys
                spent = replace(Usage.of_reply(reply, model.price), calls=1)
                total.add(Usage.of_stored_reply(reply, model.price) if repeated else spent)
                keys.add(hash(key))
                prefixes.add(prefix)
        return total

    def _rehearse(self, work: Callable[[], object]) -> _Rehearsal:
        rehearsal = _Rehearsal()
        unseen = dspy.context(lm=self, callbacks=[], disable_history=True, usage_tracker=None, trace=None)
        with _holding(_rehearsal, rehearsal), unseen, suppress(CallFailed):
            work()
        return rehearsal

    def update_history(self, entry: Any) -> None:
        with dspy.context(max_history_size=min(KEPT_HISTORY, dspy.settings.max_history_size)):
            super().update_history(entry)
        _history.append(entry)
        if len(_history) > KEPT_HISTORY:
            with suppress(ValueError):  # DSPy, or the user, has dropped it already
                base_lm.GLOBAL_HISTORY.remove(_history.popleft())

    # DSPy keeps `rollout_id` from engines, but the store needs it to tell deliberate repeats apart.
    def __call__(self, *args: Any, rollout_id: Any = None, **kwargs: Any) -> Any:
        with _holding(_rollout, self.kwargs.get("rollout_id") if rollout_id is None else rollout_id):
            return super().__call__(*args, **kwargs)

    async def acall(self, *args: Any, rollout_id: Any = None, **kwargs: Any) -> Any:
        with _holding(_rollout, self.kwargs.get("rollout_id") if rollout_id is None else rollout_id):
            return await super().acall(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ScheduledLM":
        return self  # copies of a program spend from the same budget

    def __copy__(self) -> "ScheduledLM":
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reconnect is None:
            raise TypeError(f"{self.model} cannot be pickled. Name the model, and keep its key in the environment.")
        return self.reconnect, (self.scheduler,), {"kwargs": self.kwargs}


class _Engine:
    def __init__(self, backend: Backend, scheduler: Scheduler) -> None:
        self.backend = backend
        self.scheduler = scheduler
        self.supports_function_calling = backend.info.kind != "local-yes-no"
        self._last_options: tuple[lm15.Config, dict[str, Any]] | None = None

    def submit(self, request: lm15.Request) -> Future[Reply]:
        accept = _accept.get() or (lambda reply: bool(reply.tool_calls or without_thinking(reply.text).strip()))
        number = _replicate.get() if _rollout.get() is None else f"{_replicate.get()}/{_rollout.get()}"
        ours = self.scheduler.request(self.backend, self._call(request), accept, number, _judging.get())
        if (rehearsal := _rehearsal.get()) is None:
            return self.scheduler.send(ours)
        if (reply := self.scheduler.stored(ours)) is None:
            if prefix := prefix_of(ours.call):
                ours.call["messages"][0]["content"] = sys.intern(prefix)  # one copy for thousands of waiting calls
            rehearsal.missing[ours.key] = ours
            raise NotBought("its reply has not been bought")
        rehearsal.stored.add(Usage.of_stored_reply(reply, self.backend.info.price))
        answered: Future[Reply] = Future()
        answered.set_result(reply)
        return answered

    def complete(self, request: lm15.Request) -> lm15.Response:
        with _passing_through_dspy():
            return _response(self.submit(request).result(), request.model)

    def _call(self, request: lm15.Request) -> Call:
        call = self._in_chat_format(request)
        settings = self.backend.info.settings
        wanted = call.pop("max_completion_tokens", None) or call.get("max_tokens") or DEFAULT_MAX_TOKENS
        configured = settings.get("max_completion_tokens") or settings.get("max_tokens") or 0
        return {**call, "max_tokens": max(wanted, configured)}

    def _in_chat_format(self, request: lm15.Request) -> dict[str, Any]:
        """DSPy builds two provider clients for each conversion, so a judge's options are converted only once."""
        (turn, *later), system = request.messages, request.system
        plain = turn.role == "user" and [part.type for part in turn.parts] == ["text"] and not later
        if not (plain and _judging.get() and isinstance(system, str)) or request.tools or request.config.cache:
            return dict(request_kwargs(request, "chat"))
        if (known := self._last_options) is None or known[0] != request.config:
            known = self._last_options = request.config, request_kwargs(request, "chat")
        return known[1] | {"messages": [{"role": "system", "content": system}, {"role": "user", "content": turn.text}]}


class _AsyncEngine:
    def __init__(self, engine: _Engine) -> None:
        self._engine = engine

    async def complete(self, request: lm15.Request) -> lm15.Response:
        with _passing_through_dspy():
            return _response(await asyncio.wrap_future(self._engine.submit(request)), request.model)


@contextmanager
def _passing_through_dspy() -> Iterator[None]:
    try:
        yield
    except SteelyardError as error:
        if isinstance(error, dspy.utils.exceptions.LMError):
            raise
        raise RunStopped(str(error)) from error


def _response(reply: Reply, model: str) -> lm15.Response:
    text = without_thinking(reply.text)
    if (reader := _tokens.get()) is not None:
        reader[:] = reply.tokens
    calls = [lm15.ToolCallPart(made["id"], made["name"], _arguments(made["arguments"])) for made in reply.tool_calls]
    return lm15.Response(
        id=None,
        model=model,
        message=lm15.Message(role="assistant", parts=(*([lm15.TextPart(text)] if text or not calls else []), *calls)),
        finish_reason="tool_call" if calls else "stop",
        usage=lm15.Usage(
            input_tokens=reply.prompt_tokens,
            output_tokens=reply.completion_tokens,
            cache_read_tokens=reply.cached_tokens or None,
            cache_write_tokens=reply.cache_write_tokens or None,
            reasoning_tokens=reply.reasoning_tokens or None,
        ),
        logprobs=tuple(
            lm15.TokenLogprob(token, top.get(token, 0.0), top=tuple(lm15.TopLogprob(*pair) for pair in top.items()))
            for token, top in (reply.tokens if reader is None else ())
        )
        or None,
    )


def _arguments(text: str) -> dict[str, Any]:
    arguments = json_repair.loads(text or "{}")
    return arguments if isinstance(arguments, dict) else {"unparsed": json.dumps(arguments)}
