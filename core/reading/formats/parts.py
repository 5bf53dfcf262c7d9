"""What every format gives: records, each with its place for messages."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property
from itertools import chain, islice, tee
from typing import Any, NamedTuple

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import unquoted
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.rows import Row

FIRST_LOOK = 200  # records read to find the columns when scoring; a column that appears later is added then


class Entry(NamedTuple):
    place: str  # such as "ratings.csv, line 12"
    fields: dict[str, Any]
    row: Row | None = None  # when the caller gave a finished row


class Part:
    """One file or object. `read` starts from the top each time that it is called."""

    def __init__(self, name: str, read: Callable[[], Iterator[Entry]]) -> None:
        self.name = name
        self._read = read

    def entries(self) -> Iterator[Entry]:
        return self._read()

    def look(self) -> Iterator[Entry]:
        """For a glance at the start, which must not use a generator up."""
        return self._read()

    def peek(self, count: int) -> list[Entry]:
        return list(islice(self.look(), count))

    def first_record(self) -> dict[str, Any] | None:
        return self._first_record

    @cached_property
    def _first_record(self) -> dict[str, Any] | None:
        return next((entry.fields for entry in self.look()), None)


class OneShotPart(Part):
    """A generator. What is looked at is kept for the one full reading."""

    def __init__(self, name: str, entries: Iterator[Entry]) -> None:
        self._unread = list(tee(entries, 1))
        super().__init__(name, lambda: islice(copy(self._unread[0]), FIRST_LOOK))

    def entries(self) -> Iterator[Entry]:
        if not self._unread:
            raise InputError("The data is a generator that has been read already. Pass a list to read it twice.")
        return self._unread.pop()


def decoded_columns(entries: Iterator[Entry], notes: Notes) -> Iterator[Entry]:
    """Some tools write each text as a JSON string, quotes and all. One such cell may be a quotation; not a column."""
    top = list(islice(entries, 20))
    cells = {
        name: [cell for entry in top if isinstance(cell := entry.fields.get(name), str) and cell]
        for name in (top[0].fields if top else ())
    }
    quoted = [name for name, texts in cells.items() if len(texts) > 2 and all(unquoted(t) != t for t in texts)]
    if quoted:
        notes.add(f"Cells that are JSON strings are decoded, in {listed(quoted)}.")
    for entry in chain(top, entries):
        for name in quoted:
            if name in entry.fields:
                entry.fields[name] = unquoted(entry.fields[name])
        yield entry
