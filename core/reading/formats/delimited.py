"""CSV, TSV and their relatives."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

from steelyard.core.errors import InputError
from steelyard.core.reading import limits
from steelyard.core.reading.formats.grid import HEADER_SEARCH, Line, filled, find_header, grid_entries, known_names
from steelyard.core.reading.formats.parts import Entry
from steelyard.core.reading.formats.text import TextFile
from steelyard.core.reading.notes import Notes
from steelyard.core.reading.options import ReadOptions

_SEPARATOR_HINT = re.compile(r'\ufeff?"?sep=(.)"?[ \t,;]*[\r\n]', re.IGNORECASE)  # a first line that Excel obeys
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_DEFUSED = re.compile(r"'+[=+\-@\t\r]")

Dialect = dict[str, Any]


def read_delimited(file: TextFile, options: ReadOptions, notes: Notes) -> Iterator[Entry]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_SIZE))
    hint = _SEPARATOR_HINT.match(file.head)
    separators = _given_separator(options) or (hint and hint[1]) or ",;\t|"
    head = file.head[hint.end() :] if hint else file.head
    dialect = max(_dialects(separators, head), key=lambda dialect: _fit(head, dialect, options))
    with file.open() as text:
        lines = islice(_lines(file.name, text, dialect), 1 if hint else 0, None)
        for entry in grid_entries(file.name, lines, options, notes, is_text=True):
            if "reason" in entry.fields and "error" in entry.fields:
                _restore_formula_like(entry.fields)
            yield entry


def _given_separator(options: ReadOptions) -> str | None:
    given = _SEPARATOR_NAMES.get(options.separator or "", options.separator)
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise InputError(f"`separator` is one character, or 'tab', not {given!r}.")
    return given


def _dialects(separators: str, head: str) -> Iterator[Dialect]:
    """The ways the file may be written, most usual first, which is how ties are settled."""
    for separator in separators:
        yield {"delimiter": separator}
        if f'{separator} "' in head:
            yield {"delimiter": separator, "skipinitialspace": True}
        if '\\"' in head and separator != "\\":
            yield {"delimiter": separator, "escapechar": "\\"}
        if separator in "\t|":
            yield {"delimiter": separator, "quoting": csv.QUOTE_NONE}


def _fit(head: str, dialect: Dialect, options: ReadOptions) -> tuple[float, ...]:
    """How well the start of the file reads this way: a familiar header, then rows of its width."""
    rows, is_broken = [], False
    reader = csv.reader(io.StringIO(head, newline=""), strict=True, **dialect)
    try:
        for cells in reader:
            if filled(cells):
                rows.append(cells)
    except csv.Error as error:
        is_broken = "end of data" not in str(error) or len(head) < TextFile.HEAD
    if len(head) == TextFile.HEAD and len(rows) > 2:
        rows.pop()  # cut short
    if not rows:
        return (-1,)
    at = find_header(rows[:HEADER_SEARCH], options)
    width = len(rows[at])
    even = sum(len(cells) == width for cells in rows[at:]) / (len(rows) - at + is_broken)
    # An unread space before a quote leaves the quotes in the text, without changing the row's width.
    is_spaced = all(cell.startswith(" ") for cell in rows[at][1:])
    return (width > 1, known_names(rows[at], options), even, not is_spaced)


def _lines(name: str, text: TextIO, dialect: Dialect) -> Iterator[Line]:
    number = 1

    def bounded() -> Iterator[str]:
        yield text.readline(limits.ROW_SIZE).removeprefix("\ufeff")
        while line := text.readline(limits.ROW_SIZE):
            if len(line) == limits.ROW_SIZE:
                raise limits.row_too_large(f"{name}, line {number}", limits.ROW_SIZE)
            yield line

    reader = csv.reader(bounded(), strict=True, **dialect)
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise limits.row_too_large(f"{name}, line {number}", limits.ROW_SIZE) from None
        raise InputError(
            f"{name}, line {number}: a quote is not closed, or text follows it ({error}). Double any quote inside a "
            "quoted value, or name the right separator with `separator`."
        ) from None


def _restore_formula_like(fields: dict[str, Any]) -> None:
    """Take off the apostrophe with which `steelyard score` keeps a cell from becoming a formula."""
    for column, cell in fields.items():
        if _DEFUSED.match(cell):
            fields[column] = cell[1:]
