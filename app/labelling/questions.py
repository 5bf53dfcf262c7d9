"""What a person is asked to rate, and in which order."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from steelyard.core.pair_file import is_pair_file, read_pair_file, row_fields
from steelyard.core.progress import track
from steelyard.core.reading import ReadOptions
from steelyard.core.reading.building import digest
from steelyard.core.reading.source import Source
from steelyard.core.rows import Pair, Row
from steelyard.optimizers.evaluation import sampling
from steelyard.programs.learned.metric import LearnedMetric

logger = logging.getLogger(__name__)

MOST_CANDIDATES = 200  # scored by the metric, to choose from


@dataclass(frozen=True)
class Question:
    id: str
    sides: tuple[Row, ...]  # one, or the two of a pair
    criterion: str = ""
    origin: str = ""  # shown only after the answer
    kept: Mapping[str, Any] = field(default_factory=dict)  # copied into the answer's line
    chosen: bool = False

    @property
    def key(self) -> str:
        """The same for this text in any file, whatever its id there."""
        return digest(repr([self.criterion, *(row_fields(side) for side in self.sides)]))

    @property
    def swapped(self) -> bool:
        """Whether side b is shown first, so that a file's order tells nothing."""
        return len(self.sides) == 2 and int(self.key, 16) % 2 == 1

    def line(self) -> dict[str, Any]:
        names = ("a", "b") if len(self.sides) == 2 else ("",)
        texts = {
            key: value
            for row, name in zip(self.sides, names, strict=True)
            for key, value in row_fields(row, name).items()
        }
        scores = dict(self.sides[0].scores)
        return {"id": self.id, "group": self.sides[0].group, **scores, **texts, **self.kept}


def read_questions(data: Any, options: ReadOptions, metric: LearnedMetric | None) -> list[Question]:
    if is_pair_file(data) and options == ReadOptions():
        questions = []
        for record in read_pair_file(data):
            pair, made = record.to_pair(), f"{record.gap} " if record.gap else ""
            criterion = (
                f"{record.criterion.replace('_', ' ')}: {record.criterion_description}" if record.criterion else ""
            )
            kept = {name: getattr(record, name) for name in ("criterion", "criterion_description", "domain", "gap")}
            origin = f"This {made}pair was made with {{{record.preferred}}} as the better side."
            origin = "This pair was made to be a tie." if record.preferred == "tie" else origin
            questions.append(Question(pair.id, (pair.a, pair.b), criterion, origin if record.preferred else "", kept))
    else:
        source = Source(data, options, labels=False, remembered=metric.data.mapping if metric else None)
        logger.info(source.describe())
        for note in source.notes:
            logger.info(note)
        pairs: Sequence[Pair] = list(source.pairs()) if source.holds_pairs else []
        questions = [Question(pair.id, (pair.a, pair.b)) for pair in pairs]
        questions = questions or [Question(record.row.id, (record.row,)) for record in source]
    return list({question.key: question for question in reversed(questions)}.values())[::-1]


def in_order(questions: Sequence[Question], metric: LearnedMetric | None, seed: int) -> list[Question]:
    """A diverse random order. With a `metric`, every other question is one that would teach it most."""
    order = sampling.diverse_order([f"{q.sides[0].input[:2000]} {q.sides[0].output[:4000]}" for q in questions], seed)
    if metric is None or len(questions) < 4:
        return [questions[place] for place in order]
    candidates = [questions[place] for place in sampling.candidates_of(order)[:MOST_CANDIDATES]]
    rows = [side for question in candidates for side in question.sides]
    results = track(metric.stream(rows), "Scoring rows to choose from", len(rows))
    parts = np.array([[part.value for part in result.details.values()] for result in results], dtype=float)
    parts = parts if len(rows) == len(candidates) else parts[::2] - parts[1::2]
    return [replace(questions[place], chosen=chosen) for place, chosen in sampling.mixed_order(order, parts)]
