"""Reading back what `steelyard score` wrote, and the user's other columns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading import Record
from steelyard.core.reading.cells import ABSENT, CellError, as_key, as_text, decoded, is_blank, lookup
from steelyard.core.reading.labels import read_score
from steelyard.core.reading.notes import listed
from steelyard.core.rows import Row
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result, with_checks

Fields = Mapping[str, Any]
_ROUNDING = 1e-3  # of a standard deviation of the scores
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


def with_current_rules(metric: LearnedMetric, row: Row, stored: Result) -> Result:
    """Rules need no model, so those added or tightened since the row was scored are applied to its stored result."""
    ruled = {rule.name: rule.check(row) for rule in metric.data.rules if rule.name not in stored.failed}
    result = with_checks(stored, ruled, list(ruled), metric.data.weights)
    return replace(result, failed=(*stored.failed, *(name for name in result.failed if name in ruled)))


def is_outdated(metric: LearnedMetric, row: Row, stored: Result) -> bool:
    """Whether the row was scored with other weights, or failed a check that has since been removed or loosened."""
    passes_now = {rule.name for rule in metric.data.rules if rule.name in stored.failed and rule.check(row).value}
    if passes_now or set(stored.failed).difference(metric.data.checks()):
        return True
    total = metric.baseline + sum(part or 0.0 for part in stored.parts.values())
    return stored.score is not None and abs(stored.score - total) > _ROUNDING * metric.data.weights.spread


def _parts(record: Fields) -> Fields:
    if isinstance(nested := decoded(record.get("parts")), Mapping):
        return nested
    return {name.removeprefix(_PART): value for name, value in record.items() if name.startswith(_PART)}


def _failed(record: Fields) -> tuple[str, ...]:
    names = decoded(record.get("failed"))
    if isinstance(names, str):
        names = names.replace(";", ",").split(",")
    return tuple(str(name).strip() for name in names if not is_blank(name)) if isinstance(names, list | tuple) else ()
