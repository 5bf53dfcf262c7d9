"""What `diagnose` keeps of a stream of scored rows: a few numbers for each, and the text of a bounded sample."""

import heapq
import random
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from steelyard.core.reading import Record
from steelyard.core.reading.cells import as_text, lookup
from steelyard.optimizers.evaluation.scored_rows import cell
from steelyard.programs.judging.items import shorten
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result

EXAMPLES = 3
TEXT_CHARS, REASON_CHARS = 600, 700


@dataclass(frozen=True, order=True)
class Example:
    place: int  # among the rows, from zero
    id: str
    score: float
    input: str
    output: str
    reason: str


class ScoreLog:
    """A row is low if it scores below the metric's pass threshold, or broke a must-pass check."""

    def __init__(
        self, metric: LearnedMetric, columns: Sequence[str], reason: str | None, sample: int, seed: int
    ) -> None:
        self.metric, self._reason, self._most, self._rng = metric, reason, sample, random.Random(seed)
        self._names, self._threshold = list(metric.weights), metric.threshold
        self._groups: dict[str, int] = {}
        self.scores: list[float | None] = []
        self.clusters: list[int] = []
        self.parts = array("f")  # each row's contributions in the order of the weights, row after row
        self.cells: dict[str, list[str]] = {column: [] for column in columns}
        self.first_error = ""
        self.broke: defaultdict[str, list[int]] = defaultdict(list)  # for each check, the places of its failing rows
        self.low: list[int] = []
        self.weakest: dict[int, str] = {}  # for each low row that broke no check, the part that lost most
        self._lowest: defaultdict[str, list[tuple[float, Example]]] = defaultdict(list)
        self._sample: list[tuple[float, Example]] = []

    def add(self, record: Record, result: Result) -> None:
        place = len(self.scores)
        self.scores.append(result.score)
        self.clusters.append(self._groups.setdefault(record.row.group, len(self._groups)))
        self.parts.extend([result.parts.get(name) or 0.0 for name in self._names])
        for column, cells in self.cells.items():
            cells.append(cell(record.fields, column))
        if result.score is None:
            self.first_error = self.first_error or result.error or ""
        elif result.failed or result.score < self._threshold:
            example = self._example(place, record, result)
            self.low.append(place)
            for check in result.failed:
                self.broke[check].append(place)
            if not result.failed:
                self.weakest[place] = min(result.parts, key=lambda name: result.parts[name] or 0.0, default="")
                _keep_largest(self._sample, self._rng.random(), example, self._most)
            for cause in result.failed or [self.weakest[place]]:
                _keep_largest(self._lowest[cause], -result.score, example, EXAMPLES)

    def sample(self) -> list[Example]:
        """Low rows that broke no check, drawn at random and in random order."""
        return [example for _, example in sorted(self._sample)]

    def lowest(self, cause: str) -> list[Example]:
        """The worst rows of a check or a part."""
        return [example for _, example in sorted(self._lowest[cause], reverse=True)]

    def _example(self, place: int, record: Record, result: Result) -> Example:
        reason = (self._reason and as_text(lookup(record.fields, self._reason))) or result.reason
        texts = shorten(record.row.input, TEXT_CHARS), shorten(record.row.output, TEXT_CHARS)
        return Example(place, record.row.id, result.score or 0.0, *texts, shorten(reason, REASON_CHARS))


def _keep_largest(heap: list[tuple[float, Example]], key: float, example: Example, most: int) -> None:
    (heapq.heappush if len(heap) < most else heapq.heappushpop)(heap, (key, example))
