"""Must-pass rules that need no model."""

import json
from dataclasses import dataclass

import regex

from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.protocol import Metric, Score

PASSES_AT = 0.5  # for a user's function and for a judged criterion
_PATTERN_SECONDS = 2.0


@dataclass(frozen=True)
class Rule:
    """It reads the output, which for a conversation is all that the assistant said. Each test must pass."""

    name: str
    forbid: str | None = None
    require: str | None = None
    max_words: int | None = None
    valid_json: bool = False
    function: str | None = None  # registered with @steelyard.metric

    def check(self, row: Row) -> Score:
        """1 for a pass, and 0 with what was wrong."""
        try:
            fault = self._fault(row.output)
        except TimeoutError:
            return Score(None, error=f"its pattern took over {_PATTERN_SECONDS:g} seconds on this output")
        if fault or (function := self.find_function()) is None:
            return Score(float(not fault), fault)
        (score,) = function.score([row])
        if score.value is None:
            return Score(None, error=score.error or f"{self.function} returned no value")
        return Score(1.0) if score.value >= PASSES_AT else Score(0.0, score.reason or f"{self.function} fails it")

    def find_function(self) -> Metric | None:
        """Raises an `InputError` if it has not been registered."""
        return registry.restore(self.function, {"version": registry.STATE_VERSION}) if self.function else None

    def _fault(self, output: str) -> str:
        if self.forbid and (found := regex.search(self.forbid, output, timeout=_PATTERN_SECONDS)):
            return f"the output says “{found[0][:80]}”"
        if self.require and not regex.search(self.require, output, timeout=_PATTERN_SECONDS):
            return f"nothing in the output matches {self.require}"
        if self.max_words is not None and (count := len(output.split())) > self.max_words:
            return f"the output has {count} words, and the limit is {self.max_words}"
        if self.valid_json:
            try:
                json.loads(output, parse_constant=_not_json)
            except (ValueError, RecursionError) as error:
                return f"the output is not valid JSON ({error})"
        return ""


def _not_json(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}")
