"""What describes one tool's export."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from steelyard.core.reading.cells import ABSENT, decoded, first, lookup

Fields = Mapping[str, Any]


class Rating(NamedTuple):
    name: str
    value: Any  # None for a comment on its own
    comment: Any = None
    by_person: bool | None = True  # None where the export does not say
    rater: Any = None


@dataclass(frozen=True)
class Export:
    """A file of the rated text, in which a tool may also keep the ratings."""

    tool: str
    matches: Callable[[Fields], bool]  # asked of the first record
    text: Callable[[Fields], dict[str, Any]]  # a record's text and id, under names that the reader knows
    ratings: Callable[[Fields], Iterable[Rating]] = lambda record: ()
    trace: Callable[[Fields], tuple[Any, bool]] = lambda record: (None, False)  # its trace, and whether it is the root
    rates_last_reply: bool = False
    item_id: str = ""  # where each rating has a record of its own: the column that the records of one item share


@dataclass(frozen=True)
class RatingsExport:
    """A file of ratings alone, each pointing to its text by an id."""

    tool: str
    matches: Callable[[Fields], bool]
    target: Callable[[Fields], Any]
    rating: Callable[[Fields], Rating]


def has(record: Fields, *paths: str) -> bool:
    return all(lookup(record, path) is not ABSENT for path in paths)


def list_at(record: Any, *paths: str) -> list[Any]:
    found = decoded(first(record, *paths))
    return list(found) if isinstance(found, list | tuple) else []


def object_at(record: Any, *paths: str) -> dict[str, Any]:
    found = decoded(first(record, *paths))
    return {str(key): value for key, value in found.items()} if isinstance(found, Mapping) else {}


def given(**columns: Any) -> dict[str, Any]:
    """The columns that have a value. An optional one that no record fills then stays out of the mapping."""
    return {name: value for name, value in columns.items() if value is not None}
