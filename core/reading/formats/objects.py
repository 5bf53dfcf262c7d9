"""Data that is already in Python: a DataFrame, a Dataset, or any iterable of records."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import native
from steelyard.core.reading.formats.grid import unique_names
from steelyard.core.reading.formats.parts import Entry, OneShotPart, Part
from steelyard.core.reading.formats.wrappers import records_in
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.rows import Row

_NAME = "the data"
_BATCH = 2000


def object_part(data: Any, notes: Notes, rereadable: bool) -> Part:
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Part(_NAME, lambda: _entries(_frame_records(data)))
    if hasattr(data, "iter_rows"):  # Polars
        return Part(_NAME, lambda: _entries(data.iter_rows(named=True)))
    if hasattr(data, "to_batches"):  # Arrow
        return Part(_NAME, lambda: _entries(row for batch in data.to_batches(_BATCH) for row in batch.to_pylist()))
    if isinstance(data, Mapping):
        if any(hasattr(split, "features") for split in data.values()):
            raise InputError(f"The data has the splits {listed(data)}. Pass one, as in data[{next(iter(data))!r}].")
        data = records_in({key: native(value) for key, value in data.items()}, _NAME, notes)
    if not isinstance(data, Iterable) or isinstance(data, bytes) or hasattr(data, "read"):
        raise InputError(
            f"Cannot read data of type {type(data).__name__}. Pass a path, a DataFrame or a list of dicts."
        )
    if not isinstance(data, Iterator):
        return Part(_NAME, lambda: _entries(data))
    if not rereadable:
        return OneShotPart(_NAME, _entries(data))
    kept = list(_entries(data))
    return Part(_NAME, lambda: iter(kept))


def _frame_records(frame: Any) -> Iterator[dict[str, Any]]:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = unique_names(".".join(map(str, name)) if isinstance(name, tuple) else name for name in frame.columns)
    for start in range(0, len(frame), _BATCH):
        for values in frame.iloc[start : start + _BATCH].itertuples(index=False, name=None):
            yield dict(zip(names, values, strict=True))


def _entries(items: Iterable[Any]) -> Iterator[Entry]:
    for number, item in enumerate(items, 1):
        place = f"row {number}"
        if isinstance(item, Row):
            fields = {name: value for name, value in asdict(item).items() if value not in ("", (), {}, None)}
            fields = {name: value for name, value in fields.items() if name not in ("ratings", "raters")}
            yield Entry(place, {"output": ""} | fields.pop("scores", {}) | fields, item)
            continue
        record = asdict(item) if is_dataclass(item) and not isinstance(item, type) else native(item)
        if isinstance(record, list):
            record = {"messages": record}
        if not hasattr(record, "items"):
            raise InputError(f"Row {number} is of type {type(item).__name__}. Each must be a dict or a dspy.Example.")
        yield Entry(place, {str(key): value for key, value in record.items()})
