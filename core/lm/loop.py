"""The event loop on which every LM call runs, and what a forked child must make anew."""

import asyncio
import functools
import os
import threading
import weakref
from typing import Protocol


class Forkable(Protocol):
    def after_fork(self) -> None:
        """Replace the threads, locks and connections that belong to the parent."""


_starting = threading.Lock()
_forkable: "weakref.WeakSet[Forkable]" = weakref.WeakSet()


def background_loop() -> asyncio.AbstractEventLoop:
    """One per process, so that it serves threads, notebooks and other loops alike and keeps connections open."""
    with _starting:
        return _start(os.getpid())


def renew_after_fork(owner: Forkable) -> None:
    _forkable.add(owner)


@functools.cache
def _start(process_id: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"steelyard-lm-{process_id}", daemon=True).start()
    return loop


def _renew() -> None:
    global _starting
    _starting = threading.Lock()
    for owner in list(_forkable):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)
