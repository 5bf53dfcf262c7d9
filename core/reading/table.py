"""A whole data set in memory."""

from dataclasses import dataclass
from typing import Any

from steelyard.core.reading.options import ReadOptions
from steelyard.core.reading.source import Source
from steelyard.core.rows import LabelKind, Pair, Row


@dataclass(frozen=True)
class Table:
    """Rated rows, or for preference data `pairs`. `label_kind` is None when no row has a label."""

    name: str
    rows: list[Row]
    pairs: list[Pair]
    label_kind: LabelKind | None
    mapping: ReadOptions
    notes: list[str]
    columns: list[str]
    _description: str
    sameness: str = ""  # why nothing can be learned, if every output is the same

    def describe(self) -> str:
        """The mapping, one role a line."""
        return self._description


def read_table(data: Any, options: ReadOptions | None = None, *, remembered: ReadOptions | None = None) -> Table:
    """Read all of `data`, which is anything that `open_rows` takes, or preference pairs."""
    source = Source(data, options or ReadOptions(), labels=True, remembered=remembered)
    pairs = list(source.pairs()) if source.holds_pairs else []
    rows = [] if source.holds_pairs else [record.row for record in source]
    found = (source.label_kind, source.mapping, list(source.notes), source.columns, source.describe(), source.sameness)
    return Table(source.name, rows, pairs, *found)
