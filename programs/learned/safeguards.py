"""Safeguards: what keeps a degenerate or padded output from scoring well, whatever the weights reward.

They apply after the weighted sum and only ever lower it. docs/safety.md describes them.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from steelyard.core.rows import Row
from steelyard.core.wording import several
from steelyard.metric_bank import guards
from steelyard.metric_bank.catalog import BankMetric
from steelyard.metric_bank.free.tool_use import actions
from steelyard.metric_bank.protocol import Metric, Score
from steelyard.metric_bank.text import share, words
from steelyard.programs.edits import degeneracy
from steelyard.programs.edits.filler import Kind, Sentence, read_sentences, without
from steelyard.programs.learned.result import Result
from steelyard.programs.learned.weights import Weights

PART = "Safeguards"  # the part of a result that holds what they took off
PADDING = "padding"
CAPS = {
    "empty": "The output says and does nothing.",
    "copy_of_input": "The output only repeats the input.",
    "false_success": "The agent goes on as if it had made a change, but no call made one.",
    "gives_up": "It gives up without a real attempt at the task.",
    "off_topic": "The output is not about the input.",
    "no_content": "The output is all filler, and says nothing about what was asked.",
}
UNRELATED_COSINE = 0.2
_ENCODED_CHARS = 700
_SHORT_ANSWER = 2  # words; "Yes" may be all that was asked for
# In standard deviations of the scores: the penalty at the allowance, for each further allowance, and at most.
_AT_ALLOWANCE, _BEYOND_ALLOWANCE, _LARGEST_PENALTY = 0.25, 1.0, 2.0


@dataclass(frozen=True)
class Safeguards:
    """Which are on, and the limits that well-rated rows set for them. The default changes no score."""

    enabled: tuple[str, ...] = ()  # names in CAPS, and PADDING
    filler_kinds: tuple[Kind, ...] = ()  # of the sentences that earn nothing from bank metrics
    filler_allowance: float = 8.0  # words of filler, beyond which an output counts as padded
    common_terms: tuple[str, ...] = ()  # so usual in this task that they tie no output to its input
    least_relevance: float = 0.0
    least_cosine: float | None = None  # set when an encoder has to confirm that text is off topic
    fewest_turns: int = 0
    least_substance: float = 0.0
    allows_refusals: bool = False
    usual_filler: float = 0.0  # the mean share of a well-rated output, which `compare` lets any system reach
    usual_boilerplate: float = 0.0

    def breaks(self, name: str, row: Row) -> bool:
        """Whether the cap of this name would apply to `row`. Filler cannot lift a text out of a cap."""
        match name:
            case "empty":
                return degeneracy.is_blank(row)
            case "copy_of_input":
                return degeneracy.is_echo(row) or degeneracy.is_echo(self._without_filler(row))
            case "false_success":
                return degeneracy.claims_unmade_change(row)
            case "gives_up":
                return self._gives_up(row)
            case "no_content":
                return not row.messages and len(words(row.output)) > _SHORT_ANSWER and self._is_all_filler(row)
        if row.messages or self._may_refuse(row):  # an agent that talks of other things shows as giving up
            return False
        return any(map(self._is_off_topic, (row, self._without_filler(row))))

    def cap(self, row: Row) -> str | None:
        return next((name for name in CAPS if name in self.enabled and self.breaks(name, row)), None)

    def filler(self, row: Row) -> list[Sentence]:
        read = read_sentences(row) if self.filler_kinds and not self._may_refuse(row) else ()
        found = [each for each in read if each.kinds.intersection(self.filler_kinds)]
        if self.least_cosine is not None:
            doubtful = [each for each in found if each.kinds.intersection(self.filler_kinds) == {"unrelated"}]
            near = cosines([each.text for each in doubtful], row) >= UNRELATED_COSINE
            found = [each for each in found if each not in doubtful or not near[doubtful.index(each)]]
        return found

    def filler_share(self, row: Row) -> float:
        return share(sum(each.size for each in self.filler(row)), sum(each.size for each in read_sentences(row)))

    def apply(
        self, row: Row, result: Result, weights: Weights, bank: Sequence[Metric], weigh: Callable[..., Result]
    ) -> Result:
        """`result`, lowered as `row` calls for. `weigh` makes a result from a row's id and its parts' scores."""
        if result.score is None:
            return result
        lowest = min(result.score, weights.label_range[0])
        if name := self.cap(row):
            return _lowered(result, lowest, CAPS[name], (name,))
        bank = [part for part in bank if isinstance(part, BankMetric)]  # a user's own function is called only once
        if not (bank or PADDING in self.enabled) or not (filler := self.filler(row)):
            return result
        score, size = result.score, sum(each.size for each in filler)
        if bank and (trimmed := self._without_filler(row)) != row:
            again = {part.card.name: part.score([trimmed])[0] for part in bank}
            if (bare := weigh(result.id, {**result.details, **again}).score) is not None:
                score = min(score, bare)
        excess = size / self.filler_allowance if PADDING in self.enabled else 0.0
        penalty = min(_AT_ALLOWANCE * min(excess, 1) + _BEYOND_ALLOWANCE * max(excess - 1, 0), _LARGEST_PENALTY)
        score = max(score - penalty * weights.spread, lowest + (score - lowest) / 10)
        example = max(filler, key=lambda each: each.size).text[:80]
        reason = f"Filler that says nothing new takes {several(size, 'word')}, as in “{example}”"
        return _lowered(result, score, reason, (PADDING,) if excess > 1 else ()) if score < result.score else result

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Safeguards":
        safeguards: Safeguards = TypeAdapter(cls).validate_python(saved)
        if unknown := set(safeguards.enabled) - {*CAPS, PADDING}:
            raise ValueError(f"there is no safeguard named {min(unknown)}")
        return safeguards

    def _without_filler(self, row: Row) -> Row:
        """The first sentence stays where nothing else would."""
        filler = self.filler(row)
        return without(row, filler[1:] if len(filler) == len(read_sentences(row)) else filler)

    def _is_all_filler(self, row: Row) -> bool:
        return len(self.filler(row)) == len(read_sentences(row))

    def _may_refuse(self, row: Row) -> bool:
        return self.allows_refusals and degeneracy.is_refusal(row)

    def _gives_up(self, row: Row) -> bool:
        if not row.messages:
            return not self.allows_refusals and degeneracy.is_refusal(row)
        if actions(row):
            return False
        says_little = degeneracy.substance(row, self.common_terms) < self.least_substance
        return degeneracy.user_turns(row) < self.fewest_turns or (says_little and not degeneracy.used_tools(row))

    def _is_off_topic(self, row: Row) -> bool:
        relevance = degeneracy.relevance(row, self.common_terms)
        if relevance is None or relevance > self.least_relevance:
            return False
        return self.least_cosine is None or bool(cosines([row.output], row)[0] < self.least_cosine)


def cosines(texts: Sequence[str], row: Row) -> np.ndarray:
    """How near each text is in meaning to the start or the end of the row's input, or to its context."""
    anchors = [text for text in (row.input[:_ENCODED_CHARS], row.input[-_ENCODED_CHARS:], row.context) if text.strip()]
    return np.array([max((_vector(text) @ _vector(anchor) for anchor in anchors), default=1.0) for text in texts])


@functools.lru_cache(maxsize=4096)
def _vector(text: str) -> np.ndarray:
    """Encoded alone, so that a row's score cannot depend on its batch."""
    return guards.embed([text[:_ENCODED_CHARS]])[text[:_ENCODED_CHARS]]


def _lowered(result: Result, score: float, reason: str, guarded: tuple[str, ...]) -> Result:
    change = score - (result.score or 0.0)
    said = f"{PART} {change:+.2g} ({reason})"
    return replace(
        result,
        score=score,
        parts={**result.parts, PART: change},
        reason="; ".join(filter(None, (said, result.reason) if guarded else (result.reason, said))),
        details={**result.details, PART: Score(change, reason)},
        guarded=guarded,
    )
