"""Counting the failures that DSPy's optimisers swallow."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from steelyard.core.errors import SteelyardError
from steelyard.core.lm.failures import CallFailed
from steelyard.core.wording import one_line
from steelyard.optimizers.compile.quiet import audible
from steelyard.programs.adapters import OptimizerAdapter

EXAMPLE_FAILURES = (CallFailed, AdapterParseError)


class MostlyFailed(SteelyardError):
    """So many calls failed that an optimiser's result would mean nothing."""


class Outcomes:
    """Counts what DSPy's optimisers swallow. Every copy of a program reports to the same one."""

    def __init__(self, what: str) -> None:
        self.what, self.total = what, 0
        self.failures: list[Exception] = []
        self.crash: Exception | None = None
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: dict[int, Any]) -> "Outcomes":
        return self

    @contextmanager
    def counting(self, attempts: int = 1) -> Iterator[None]:
        with self._lock:
            self.total += attempts
        try:
            yield
        except EXAMPLE_FAILURES as error:
            self.failures.append(error)
            raise
        except Exception as error:
            self.crash = self.crash or error
            raise

    def is_hopeless(self) -> bool:
        """For stopping early: enough has failed that the rest is unlikely to go better."""
        return bool(self.crash) or len(self.failures) > max(self.total / 2, 3)

    def check(self) -> None:
        if self.crash:
            raise self.crash
        if len(self.failures) > self.total / 2:
            sample = one_line(self.failures[0], 300)
            raise MostlyFailed(
                f"Nothing was optimised: {len(self.failures)} of {self.total} {self.what} failed; for example: "
                f"{sample}. Fix that or use another model. The replies that worked are stored for the next run."
            )


class Watched(dspy.Module):
    """A program whose runs are counted."""

    def __init__(self, program: dspy.Module, outcomes: Outcomes) -> None:
        super().__init__()
        self.program, self.outcomes = program, outcomes

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with self.outcomes.counting(), audible():
            return self.program(**inputs)


class WatchedAdapter(OptimizerAdapter):
    """Counts the optimiser's requests for new instructions, whose failure would pass for finding none better."""

    def __init__(self, outcomes: Outcomes) -> None:
        super().__init__()
        self.outcomes = outcomes

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> Any:
        if not any(name.endswith("_instruction") for name in signature.output_fields):
            return super().__call__(lm, lm_kwargs, signature, demos, inputs)
        with self.outcomes.counting():
            return super().__call__(lm, lm_kwargs, signature, demos, inputs)
