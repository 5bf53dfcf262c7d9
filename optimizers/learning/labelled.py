"""The labels that one metric is learned from."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from steelyard.core.reading import ReadOptions
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import OVERALL, RATING, Criterion
from steelyard.programs.judging.items import inert
from steelyard.programs.judging.label_scale import LabelScale
from steelyard.programs.learned.evaluation import RaterProfile


@dataclass(frozen=True)
class Labelled:
    rows: Sequence[Row]
    kind: Literal["numeric", "thumbs", "pairs"]
    mapping: ReadOptions
    scale: LabelScale = field(default_factory=lambda: LabelScale(0, 1, "numeric"))
    aspect: str = ""  # the label column, when each of several has a metric of its own
    raters: Sequence[RaterProfile] = ()
    notes: Sequence[str] = ()
    description: str = ""  # of how the data was read

    @property
    def plain(self) -> Criterion:
        """What the untaught judge is asked."""
        return self._on_aspect(OVERALL, "overall", "How good is the output in this one respect: {}?")

    @property
    def rating(self) -> Criterion:
        """What the taught judge is asked."""
        return self._on_aspect(RATING, "rating", "How highly would these raters rate the output on {}?")

    def digest(self) -> str:
        return _hash(repr(sorted((fingerprint(row), row.label, row.comment) for row in self.rows)))

    def _on_aspect(self, criterion: Criterion, prefix: str, question: str) -> Criterion:
        if not self.aspect:
            return criterion
        name = re.sub(r"\W+", "_", f"{prefix} {self.aspect.lower()}").strip("_")
        return replace(criterion, name=name, question=question.format(inert(self.aspect)))


def all_rows(aspects: Sequence[Labelled]) -> Sequence[Row]:
    """Every row that has a label for some aspect, once."""
    if len(aspects) == 1:
        return aspects[0].rows
    return list({judged_text(row): row for each in reversed(aspects) for row in each.rows}.values())


def fingerprint(row: Row) -> str:
    """Recognises a row in another file, whatever its id there, without holding its text."""
    return _hash(f"{row.input.strip()}\0{row.output.strip()}")


def judged_text(row: Row) -> str:
    """The same for two rows only if a judge sees the same."""
    return repr((row.input, row.context, row.output, row.references, row.messages))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
