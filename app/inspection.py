"""What `steelyard inspect` counts, in one pass over the data."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from steelyard.core.reading.columns import MAPPED_ROLES
from steelyard.core.reading.options import ReadOptions
from steelyard.core.reading.source import Source
from steelyard.core.rows import Row


@dataclass
class Summary:
    source: Source
    rows: int = 0
    transcripts: int = 0
    groups: set[str] = field(default_factory=set)
    labels: Counter[float] = field(default_factory=Counter)
    preferred: Counter[str] = field(default_factory=Counter)
    first: tuple[Row, ...] = ()  # the first row, or both sides of the first pair

    @property
    def label_mean(self) -> float | None:
        return sum(label * count for label, count in self.labels.items()) / self.labels.total() if self.labels else None

    def to_dict(self) -> dict[str, Any]:
        mapping = self.source.mapping
        return {
            "rows": self.rows,
            "labelled": self.labels.total() + self.preferred.total(),
            "groups": len(self.groups),
            "label_kind": "pairs" if self.source.holds_pairs else self.source.label_kind,
            "label_mean": self.label_mean,
            "columns": {role: _one_or_list(names) for role in MAPPED_ROLES if (names := mapping.columns(role))},
            "transcripts": self.transcripts,
            **({"preferred": dict(sorted(self.preferred.items()))} if self.source.holds_pairs else {}),
            "notes": list(self.source.notes),
        }

    def _count(self, *sides: Row) -> None:
        self.rows += 1
        self.transcripts += bool(sides[0].messages)
        self.groups.add(sides[0].group)
        self.first = self.first or sides


def _one_or_list(names: tuple[str, ...]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


def summarise(data: Any, options: ReadOptions) -> Summary:
    summary = Summary(Source(data, options, labels=True, remembered=None))
    if summary.source.holds_pairs:
        for pair in summary.source.pairs():
            summary._count(pair.a, pair.b)
            summary.preferred.update([pair.preferred] if pair.preferred else [])
    else:
        for record in summary.source:
            summary._count(record.row)
            if record.row.label is not None:
                summary.labels[record.row.label] += 1
    return summary
