"""Reading back what `steelyard score` wrote, and the user's other columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading import Record
from steelyard.core.reading.cells import ABSENT, CellError, as_key, as_text, decoded, is_blank, lookup
from steelyard.core.reading.labels import read_score
from steelyard.core.reading.notes import listed
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result

Fields = Mapping[str, Any]
_PART = "part."  # a table has a column for each part, where JSON has one object


def find_column(records: Sequence[Fields], candidates: Sequence[str], argument: str, source: str) -> str:
    """The first of `candidates` that any record has."""
    for name in candidates:
        if any(lookup(record, name) is not ABSENT for record in records):
            return name
    columns = listed(dict.fromkeys(name for record in records for name in record), 30)
    raise InputError(
        f"{source} has no column {' or '.join(map(repr, candidates))}. Give `{argument}` one of its columns: {columns}."
    )


def cell(record: Fields, column: str) -> str:
    return " ".join(as_key(lookup(record, column)).split())


def has_scores_of(metric: LearnedMetric, record: Fields) -> bool:
    """Whether `steelyard score` wrote this record, with a metric of the same parts."""
    return {"score", "reason"} <= record.keys() and _parts(record).keys() >= metric.weights.keys()


def stored_result(record: Record) -> Result:
    fields = record.fields
    try:
        score = read_score(fields.get("score"))
        parts = {
            name: value if isinstance(value, float) else read_score(value) for name, value in _parts(fields).items()
        }
    except CellError as error:
        raise InputError(f"Row {record.row.id}: {error}") from None
    cause = as_text(fields.get("error")) or ("it has no score" if score is None else None)
    return Result(record.row.id, score, parts, as_text(fields.get("reason")), cause, {}, failed=_failed(fields))


def _parts(record: Fields) -> Fields:
    if isinstance(nested := decoded(record.get("parts")), Mapping):
        return nested
    return {name.removeprefix(_PART): value for name, value in record.items() if name.startswith(_PART)}


def _failed(record: Fields) -> tuple[str, ...]:
    names = decoded(record.get("failed"))
    if isinstance(names, str):
        names = names.replace(";", ",").split(",")
    return tuple(str(name).strip() for name in names if not is_blank(name)) if isinstance(names, list | tuple) else ()
