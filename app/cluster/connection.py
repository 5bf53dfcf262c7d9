"""The driver's side of Dask: submitting, waiting, leases, and its failures as one-line errors."""

import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, Event, Future, KilledWorker, Queue
from distributed.client import ClosedClientError

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.failures import redact

CONNECT_SECONDS = 10.0
WORKER_PATIENCE = 60.0  # for a cluster that is starting, or replacing its last worker
POLL_SECONDS = 1.0


class Cluster:
    def __init__(self, client: Client, run: str) -> None:
        self._client = client
        self._stop = Event(run, client)
        self._finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

    def workers(self) -> list[str]:
        """Their addresses, once there is at least one."""
        deadline = time.monotonic() + WORKER_PATIENCE
        while not (addresses := sorted(self._client.nthreads())):
            if time.monotonic() > deadline:
                raise SteelyardError(
                    f"The Dask cluster has had no worker for {WORKER_PATIENCE:g} s. "
                    "Start one with `dask worker ADDRESS`, then run this again."
                )
            time.sleep(0.2)
        return addresses

    def lease(self) -> Queue:
        """A queue with one token. Taking it is atomic on the Dask scheduler, which outlives any worker."""
        lease = Queue(client=self._client)
        lease.put(1)
        return lease

    def submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Future:
        future = self._client.submit(function, *arguments, workers=[worker], allow_other_workers=True, pure=False)
        future.add_done_callback(self._finished.put)
        return future

    def next_finished(self, timeout: float = POLL_SECONDS) -> Future | None:
        try:
            return self._finished.get(timeout=max(0.0, timeout))
        except queue.Empty:
            return None

    def result(self, future: Future) -> Any:
        """None if the task was lost with its worker."""
        try:
            return future.result(timeout=WORKER_PATIENCE)
        except (KilledWorker, TimeoutError):
            return None
        except (ImportError, AttributeError, RuntimeError) as error:  # how Dask reports code that it cannot load
            cause = redact(" ".join(str(error).split()))[:200]
            raise SteelyardError(
                f"The cluster could not run a task ({type(error).__name__}: {cause}). "
                "Install the same versions of Steelyard and Dask on its scheduler and workers as here."
            ) from error

    def stop_tasks(self) -> None:
        self._stop.set()

    def close(self, *, tasks_running: bool) -> None:
        """Tasks that still run must go on finding the stop signal."""
        if not tasks_running:
            self._stop.clear()


@contextmanager
def connected(address: str, run: str) -> Iterator[Cluster]:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({' '.join(str(error).split())[:200]}). "
            "Give `scheduler` the address that `dask scheduler` printed, such as tcp://10.0.0.5:8786."
        ) from error
    try:
        yield Cluster(client, run)
    except (OSError, CancelledError, ClosedClientError) as error:
        raise SteelyardError(
            f"Lost the Dask scheduler at {address}. Start it and run this again: replies that arrived are stored."
        ) from error
    finally:
        with suppress(OSError):
            client.close(timeout=2)
