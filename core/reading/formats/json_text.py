"""JSON and JSON Lines. An array or a run of values is streamed; a single wrapping object is read whole."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from steelyard.core.errors import InputError
from steelyard.core.reading import limits
from steelyard.core.reading.cells import decoded, lookup
from steelyard.core.reading.formats.grid import grid_entries
from steelyard.core.reading.formats.parts import Entry
from steelyard.core.reading.formats.text import TextFile
from steelyard.core.reading.formats.wrappers import records_in
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.options import ReadOptions
from steelyard.core.reading.transcripts import transcript_in

# Between records: space, commas, the marks that joined files leave, a code fence, or a line of comment.
_GAP = re.compile(r"(?:[\s,\ufeff\x1e]+|(?:```|//|#)[^\r\n]*)*+")
_MESSAGE_KEYS = frozenset(("role", "content", "name", "parts", "from", "value", "type"))
_JSON_LINES = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)


class _WithRepeatedKey(dict[str, Any]):
    """An object in which JSON's usual reading, that the last value wins, would lose one."""

    repeated: str


def _object_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    repeated = [key for key, value in pairs if value != found[key]] if len(found) < len(pairs) else None
    if repeated:
        found = _WithRepeatedKey(found)
        found.repeated = repeated[0]
    return found


_DECODE = json.JSONDecoder(strict=False, object_pairs_hook=_object_of).raw_decode


class _Scanner:
    """JSON values from a file, one at a time, with the line that each starts on."""

    def __init__(self, name: str, text: TextIO) -> None:
        self._name, self._text = name, text
        self._buffer, self._at = "", 0
        self._line = 1

    @property
    def place(self) -> str:
        return f"{self._name}, line {self._line}"

    def next_character(self) -> str:
        """Skip to the next value or bracket and return its first character, or nothing at the end."""
        if self._buffer.startswith("\n{", self._at):  # nearly always so in JSON Lines
            self._at += 1
            self._line += 1
            return "{"
        while (end := _GAP.match(self._buffer, self._at).end()) + 3 > len(self._buffer):  # type: ignore[union-attr]
            if end - self._at > limits.ROW_SIZE:
                raise limits.row_too_large(self.place, limits.ROW_SIZE)
            if not self._read_more():
                break
        self._advance(end)
        return self._buffer[end : end + 1]

    def skip_bracket(self) -> None:
        self._at += 1

    def value(self, size_limit: int) -> Any:
        while True:
            try:
                value, end = _DECODE(self._buffer, self._at)
                break
            except RecursionError:
                raise limits.nested_too_deeply(self.place) from None
            except json.JSONDecodeError as error:
                may_continue = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if may_continue and len(self._buffer) - self._at > size_limit:
                    raise limits.row_too_large(self.place, size_limit) from None
                if not (may_continue and self._read_more()):
                    value, end = self._python_line(error)
                    break
            except ValueError:
                raise InputError(f"{self.place}: a number has thousands of digits. Put it in quotes.") from None
        if end - self._at > 2 * limits.NESTING:
            openings = self._buffer.count("{", self._at, end) + self._buffer.count("[", self._at, end)
            if openings > limits.NESTING and limits.is_too_deep(value):
                raise limits.nested_too_deeply(self.place)
        self._advance(end)
        return value

    def _python_line(self, error: json.JSONDecodeError) -> tuple[Any, int]:
        """A line that is not JSON may be a dict that Python printed."""
        line = self._line + self._buffer.count("\n", self._at, error.pos)
        problem = f"{error.msg.removesuffix(' at')} at line {line}, column {error.colno}"
        while (end := self._buffer.find("\n", self._at)) < 0 and len(self._buffer) < limits.ROW_SIZE:
            if not self._read_more():
                break
        end = len(self._buffer) if end < 0 else end
        if isinstance(value := decoded(self._buffer[self._at : end].strip().rstrip(",")), dict):
            return {str(key): item for key, item in value.items()}, end
        raise InputError(
            f"{self.place}: the record that starts here is not valid JSON ({problem}). Correct it, or export the file "
            "again if it was cut short."
        ) from None

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        more = self._text.read(max(limits.MB, len(self._buffer) - self._at))
        if more:
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


def read_json(file: TextFile, options: ReadOptions, notes: Notes) -> Iterator[Entry]:
    with file.open() as text:
        scanner = _Scanner(file.name, text)
        while character := scanner.next_character():
            place = scanner.place
            if character == "[":
                yield from _array(file.name, scanner, options, notes)
                continue
            yield from _object(file.name, place, scanner, options, notes)
            break
        while scanner.next_character():
            yield _entry(scanner.place, scanner.value(limits.ROW_SIZE))


def _object(name: str, place: str, scanner: _Scanner, options: ReadOptions, notes: Notes) -> Iterator[Entry]:
    """The first object of a file: one of many records, or if it is alone, perhaps a wrapper of them."""
    may_wrap = not _JSON_LINES.search(name)
    document = scanner.value(limits.JSON_OBJECT_SIZE if may_wrap else limits.ROW_SIZE)
    if scanner.next_character() or not may_wrap or type(document) is not dict:
        yield _entry(place, document)
        return
    records = lookup(document, options.sheet) if options.sheet else records_in(document, name, notes)
    if not isinstance(records, list):
        raise InputError(f"{name} has no list {options.sheet!r} for `sheet`. Its keys are {listed(document)}.")
    for number, record in enumerate(records, 1):
        yield _entry(f"{name}, record {number}", record)


def _array(name: str, scanner: _Scanner, options: ReadOptions, notes: Notes) -> Iterator[Entry]:
    place = scanner.place
    items = _items(scanner)
    for item_place, item in items:
        if isinstance(item, dict) and item.keys() <= _MESSAGE_KEYS and transcript_in([item]):
            yield Entry(place, {"messages": [item, *(later for _, later in items)]})
        elif isinstance(item, list) and item and all(isinstance(cell, str) for cell in item):
            rows = [item, *(later if isinstance(later, list) else [later] for _, later in items)]
            yield from grid_entries(name, enumerate(rows, 1), options, notes)
        else:
            yield _entry(item_place, item)
            yield from (_entry(*later) for later in items)


def _items(scanner: _Scanner) -> Iterator[tuple[str, Any]]:
    scanner.skip_bracket()
    while (character := scanner.next_character()) != "]":
        if not character:
            raise InputError(f"{scanner.place}: the file ends before its list does. Export it again in full.")
        yield scanner.place, scanner.value(limits.ROW_SIZE)
    scanner.skip_bracket()


def _entry(place: str, value: Any) -> Entry:
    if isinstance(value, _WithRepeatedKey):
        raise InputError(f"{place}: the record has the key {value.repeated!r} twice. Remove or rename one.")
    record = value if isinstance(value, dict) else decoded(value)  # some tools encode each record twice
    if isinstance(record, dict):
        return Entry(place, record)
    if transcript_in(record):
        return Entry(place, {"messages": record})
    raise InputError(f'{place}: {listed([value])} is not a record. Each must be an object such as {{"output": "..."}}.')
