"""Silencing DSPy's optimisers, which print tables and bars and log whole prompts, and nothing else."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import dspy

# The switch is a DSPy setting, as those alone follow an optimiser into its worker threads.
_MUTED = "steelyard_muted"


class _MutableStream:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return len(text) if dspy.settings.get(_MUTED) else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class _Wrapping:
    """The first optimiser to start wraps the standard streams, and the last to finish restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._optuna_level = logging.NOTSET  # MIPROv2 changes it for good

    def __enter__(self) -> None:
        with self._lock:
            self._running += 1
            if self._running == 1:
                self._optuna_level = logging.getLogger("optuna").level
            for name in ("stdout", "stderr"):
                if not isinstance(stream := getattr(sys, name), _MutableStream | None):
                    setattr(sys, name, _MutableStream(stream))

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._running -= 1
            if self._running == 0:
                logging.getLogger("optuna").setLevel(self._optuna_level)
                for name in ("stdout", "stderr"):
                    if isinstance(stream := getattr(sys, name), _MutableStream):
                        setattr(sys, name, stream.stream)


_wrapping = _Wrapping()


@contextmanager
def quiet_optimizer() -> Iterator[None]:
    """Drop what this thread and DSPy's workers for it print. Other threads are heard as usual."""
    with _wrapping, dspy.context(**{_MUTED: True}):
        yield


def audible() -> Any:
    """For the program and the metric that an optimiser calls, whose output is not the optimiser's."""
    return dspy.context(**{_MUTED: False})
