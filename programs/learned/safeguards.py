"""Safeguards: what keeps a degenerate or padded output from scoring well, whatever the weights reward.

They apply after the weighted sum and only ever lower it. docs/safety.md describes them.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from steelyard.core.rows import Row
from steelyard.core.wording import one_line, several
from steelyard.metric_bank import guards
from steelyard.metric_bank.catalog import BankMetric
from steelyard.metric_bank.free.tool_use import actions
from steelyard.metric_bank.protocol import Metric, Score
from steelyard.metric_bank.text import share, words
from steelyard.programs.edits import degeneracy
from steelyard.programs.edits.filler import Kind, Sentence, read_sentences, source_text, terms, without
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
_MAY_BE_MEANT: frozenset[Kind] = frozenset({"copied", "keywords", "restated"})  # a quotation, or a worked step
# A useful step can share no word with the request, so where it can earn nothing it is not charged for as well.
_MAY_BE_MEANT_WITH_NO_JUDGE: frozenset[Kind] = _MAY_BE_MEANT | {"unrelated"}
_RELATED_COSINE = 0.25
_MOST_CUTS = 3  # each scores the row again
_ENCODED_CHARS = 700
SHORT_ANSWER = 2  # words
# In standard deviations of the scores: the penalty at the allowance, for each further allowance, and at most.
_AT_ALLOWANCE, _BEYOND_ALLOWANCE, _LARGEST_PENALTY = 0.25, 1.0, 2.0
_AT_ALLOWANCE_WITH_NO_JUDGE = 0.1  # where every part is scored again, so that there is no gain to cancel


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
    allows_short_answers: bool = True  # such as "Yes", which would otherwise count as no content, like "N/A"

    def breaks(self, name: str, row: Row) -> bool:
        """Whether the cap of this name would apply to `row`. Filler cannot lift a text out of a cap."""
        match name:
            case "empty":
                return degeneracy.is_blank(row)
            case "copy_of_input":
                return any(map(degeneracy.is_echo, (row, *self._reductions(row))))
            case "false_success":
                return degeneracy.claims_unmade_change(row)
            case "gives_up":
                return self._gives_up(row)
            case "no_content":
                is_short = self.allows_short_answers and len(words(row.output)) <= SHORT_ANSWER
                return not (row.messages or is_short) and self._is_all_filler(row)
        if row.messages or self._may_refuse(row):  # an agent that talks of other things shows as giving up
            return False
        return any(map(self._is_off_topic, (row, *self._reductions(row))))

    def cap(self, row: Row) -> str | None:
        return next((name for name in CAPS if name in self.enabled and self.breaks(name, row)), None)

    def filler(self, row: Row) -> list[Sentence]:
        """The sentences that earn nothing."""
        found, kept = list[Sentence](), list[str]()
        for each in read_sentences(row) if self.filler_kinds and not self._may_refuse(row) else ():
            kinds = each.kinds.intersection(self.filler_kinds)
            is_filler = bool(kinds)
            # One word in common may be chance, and none may be a paraphrase. There the encoder decides.
            doubtful = kinds == {"unrelated"} or (not kinds and each.input_terms <= 1)
            if doubtful and self.least_cosine is not None and (row.input or row.context).strip():
                is_filler = all(near < _RELATED_COSINE for near in cosines(each.text, row, *kept[-2:]))
            if is_filler:
                found.append(each)
            else:
                kept.append(each.text)
        return found

    def padding_size(self, filler: Sequence[Sentence], free: frozenset[Kind] = _MAY_BE_MEANT) -> int:
        """The words of `filler` that cost something, as well as earning nothing."""
        return sum(each.size for each in filler if each.kinds.intersection(self.filler_kinds) - free)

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
        score = result.score
        for reduced in self._reductions(row) if bank else ():
            again = {part.card.name: part.score([reduced])[0] for part in bank}
            if (bare := weigh(result.id, {**result.details, **again}).score) is not None:
                score = min(score, bare)
        has_judge = len(bank) < len(weights.terms)
        charged = self.padding_size(filler, _MAY_BE_MEANT if has_judge else _MAY_BE_MEANT_WITH_NO_JUDGE)
        excess = charged / self.filler_allowance if PADDING in self.enabled else 0.0
        at_allowance = _AT_ALLOWANCE if has_judge else _AT_ALLOWANCE_WITH_NO_JUDGE
        penalty = min(at_allowance * min(excess, 1) + _BEYOND_ALLOWANCE * max(excess - 1, 0), _LARGEST_PENALTY)
        score = max(score - penalty * weights.spread, lowest + (score - lowest) / 10)
        size, longest = sum(each.size for each in filler), max(filler, key=lambda each: each.size)
        fault = "seems unrelated to the input" if longest.kinds <= {"unrelated"} else "says nothing new"
        reason = f"No credit for {several(size, 'word')} of text that {fault}, as in “{one_line(longest.text, 80)}”"
        return _lowered(result, score, reason, (PADDING,) if excess > 1 else ()) if score < result.score else result

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Safeguards":
        safeguards: Safeguards = TypeAdapter(cls).validate_python(saved)
        if unknown := set(safeguards.enabled) - {*CAPS, PADDING}:
            raise ValueError(f"there is no safeguard named {min(unknown)}")
        return safeguards

    def _reductions(self, row: Row) -> list[Row]:
        """`row` without its filler, and as it stood before each of its closing sentences of filler was added.

        Where every sentence is filler, one stays: a quotation, or else the first.
        """
        filler = self.filler(row)
        if filler and len(filler) == len(read_sentences(row)):
            filler.remove(next((each for each in filler if each.kinds == {"copied"}), filler[0]))
        closing = list(takewhile(filler.__contains__, reversed(read_sentences(row))))[::-1]
        cuts = dict.fromkeys(map(tuple, (filler, *(closing[start:] for start in range(len(closing))[:_MOST_CUTS]))))
        return [without(row, cut) for cut in cuts if cut]

    def _is_all_filler(self, row: Row) -> bool:
        filler = [each for each in self.filler(row) if each.kinds != {"copied"}]
        if not filler or len(filler) < len(read_sentences(row)):
            return False
        # Worked steps can each seem to be on another subject, and still use the input's figures.
        return any("stock" in each.kinds for each in filler) or not terms(row.output) & terms(source_text(row))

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
        return self.least_cosine is None or max(cosines(row.output, row), default=1.0) < self.least_cosine


def cosines(text: str, row: Row, *others: str) -> Iterator[float]:
    """How near `text` is in meaning to the start and the end of the row's input, its context, and each of `others`."""
    anchors = (row.input, row.input[-_ENCODED_CHARS:], row.context, *others)
    return (float(_vector(text) @ _vector(anchor[:_ENCODED_CHARS])) for anchor in anchors if anchor.strip())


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
