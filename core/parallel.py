"""The one thread pool."""

import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
T = TypeVar("T")


class ContextPool(ThreadPoolExecutor):
    """Each task runs in its caller's context, so that `dspy.context`, `track_usage` and callbacks reach it."""

    def submit(self, task: Callable[Arguments, T], /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Future[T]:
        context = contextvars.copy_context()
        return super().submit(lambda: context.run(task, *args, **kwargs))


@contextmanager
def thread_pool(threads: int) -> Iterator[ContextPool]:
    """Leaving the block cancels the tasks that have not started, so that an error or Ctrl-C stops the spending."""
    pool = ContextPool(threads)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
