"""Finding the records in one JSON object: under a key, by column, or by id."""

from collections.abc import Iterator, Mapping
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import plain_name
from steelyard.core.reading.exports import text_export
from steelyard.core.reading.names import tier
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.transcripts import transcript_in

_USUAL_KEYS = ("results", "simulations", "data", "rows", "records", "items", "examples", "instances", "traces")


def records_in(document: dict[str, Any], name: str, notes: Notes) -> list[Any]:
    """The records that an object holds, or the object itself when it is one record."""
    if _is_split_frame(document):
        return [dict(zip(map(str, document["columns"]), row, strict=True)) for row in document["data"]]
    if text_export(document) and not _by_column(document):
        return [document]
    values = list(document.values())
    lists = dict(_record_lists(document))
    if any(_names_text(key) for key in document if key not in lists):
        return _by_column(document) or [document]
    usual = [path for path in lists if plain_name(path.rpartition(".")[2]) in _USUAL_KEYS]
    if of_a_tool := [path for path in lists if text_export(lists[path][0])]:
        return lists[of_a_tool[0]]
    if len(usual or lists) > 1:
        raise InputError(f"{name} holds several lists of rows: {listed(usual or lists)}. Choose with `sheet`.")
    if lists:
        path = (usual or list(lists))[0]
        if len(lists) > 1:
            notes.add(f"{name}: the rows are those under {path!r}, not {listed(key for key in lists if key != path)}.")
        return lists[path]
    if values and all(isinstance(value, dict) and any(map(_names_text, value)) for value in values):
        return [value if "id" in value else {"id": key, **value} for key, value in document.items()]
    return _by_column(document) or [document]


def _names_text(key: Any) -> bool:
    return any(tier(role, str(key)) == 0 for role in ("output", "messages", "a"))


def _is_split_frame(document: Mapping[str, Any]) -> bool:
    columns, rows = document.get("columns"), document.get("data")
    if not isinstance(columns, list) or not isinstance(rows, list):
        return False
    return all(isinstance(row, list) and len(row) == len(columns) for row in rows)


def _record_lists(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if isinstance(value, list) and value and isinstance(value[0], dict) and not transcript_in(value[:1]):
            yield f"{prefix}{key}", value
        elif isinstance(value, dict) and prefix.count(".") < 2:
            yield from _record_lists(value, f"{prefix}{key}.")


def _by_column(document: Mapping[str, Any]) -> list[Any]:
    """Records from {column: [values]}, or from {column: {index: value}} as pandas saves by default."""
    columns = list(document.values())
    if not columns or any(transcript_in(column) for column in columns):
        return []
    if all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        return [{name: column[index] for name, column in document.items()} for index in columns[0]]
    return []
