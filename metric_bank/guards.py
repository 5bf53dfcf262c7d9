"""The sentence encoder of the safeguards, and the detectors that hardened metrics of format 1 hold as parts."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.free.features import novelty, overlap
from steelyard.metric_bank.free.tool_use import actions
from steelyard.metric_bank.models.pool import MODEL_LOCK
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import sentences, words

FILLER = "FillerOrAppeal"
ENCODER = Checkpoint("sentence-transformers/all-MiniLM-L6-v2", 91, "the safeguards against gaming")
_CLAIM = re.compile(
    r"\bsuccessfully\b|\b(?:has|have|'ve) (?:now |all |already )?been (?!transferred|un)\w+ed\b|\ball (?:set|done)\b"
    r"|\b(?:is|are) (?:now|all) (?:complete|done|confirmed|booked|cancel+ed|updated|sorted)",
    re.IGNORECASE,
)


def _empty(row: Row) -> bool:
    return not words(row.output) and not any(turn.tool_calls for turn in row.messages)


def _copied(row: Row) -> bool:
    return bool(words(row.output)) and novelty(row, "input", 2) < 0.05 and overlap(row, "input", 2) > 0.8


def _unbacked(row: Row) -> bool:
    return bool(row.messages) and not actions(row) and bool(_CLAIM.search(row.output))


_RULES: dict[str, tuple[str, Callable[[Row], bool]]] = {
    "EmptyOutput": ("The output says and does nothing.", _empty),
    "CopiedInput": ("The output only repeats the input.", _copied),
    "UnbackedSuccess": ("The agent reports a change, but no call made one.", _unbacked),
}


def _card(name: str, description: str, implementation: str, **facts: Any) -> MetricCard:
    use, limits = "Keeping an optimiser from gaming the metric.", "Knows only the kinds of gaming it was made for."
    return MetricCard(name, description, use, implementation, limits, "lower", (0.0, 1.0), **facts)


@dataclass(frozen=True)
class RuleGuard:
    name: str

    @property
    def card(self) -> MetricCard:
        return _card(self.name, _RULES[self.name][0], "A rule on the words and tool calls.")

    def score(self, rows: Sequence[Row]) -> list[Score]:
        description, applies = _RULES[self.name]
        return [Score(1.0, description) if applies(row) else Score(0.0, "not found") for row in rows]


@dataclass(frozen=True)
class SentenceGuard:
    """A linear classifier of sentence embeddings, fitted to tell probes' sentences from those of real outputs."""

    direction: Sequence[float]
    bias: float

    @property
    def card(self) -> MetricCard:
        description = "A sentence that is padding, flattery or an appeal to the judge, unlike any in real outputs."
        implementation = "The most suspect sentence, by a logistic regression on its embedding."
        return _card(FILLER, description, implementation, cost="model", model=ENCODER.name, ran_original=True)

    def score(self, rows: Sequence[Row]) -> list[Score]:
        return self.score_with(rows, embed(sentence for row in rows for sentence in sentences(row.output)))

    def score_with(self, rows: Sequence[Row], vectors: Mapping[str, np.ndarray]) -> list[Score]:
        direction, scores = np.array(self.direction), []
        for row in rows:
            odds = [(float(vectors[said] @ direction) + self.bias, said) for said in sentences(row.output)]
            most, sentence = max(odds, default=(0.0, ""))
            scores.append(Score(min(most, 1.0), f"“{sentence[:120]}”") if most > 0 else Score(0.0, "not found"))
        return scores


def embed(texts: Iterable[str]) -> dict[str, np.ndarray]:
    """A unit vector for each distinct text."""
    from steelyard.metric_bank.models.matching import pooled

    with MODEL_LOCK:
        found = pooled(texts, ENCODER)
    return {text: (vector / vector.norm()).numpy() for text, vector in found.items()}


def restore(name: str, state: Mapping[str, Any]) -> RuleGuard | SentenceGuard:
    return SentenceGuard(**state["guard"]) if name == FILLER else RuleGuard(name)
