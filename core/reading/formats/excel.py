"""Workbooks: the sheet that holds the table, with merged cells filled in."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import plain_name
from steelyard.core.reading.formats.grid import filled, grid_entries, known_names
from steelyard.core.reading.formats.parts import Entry
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.options import ReadOptions

_UNCALCULATED = re.compile(rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def read_excel(name: str, path: Path, options: ReadOptions, notes: Notes) -> Iterator[Entry]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            title = _choose_sheet(name, book, options, notes)
            place = f"{name}, sheet {title!r}" if len(book.sheet_names) > 1 else name
            sheet = book.get_sheet_by_name(title)
    except CalamineError as error:
        raise InputError(
            f"{name} is a damaged or locked workbook ({error}). Save it as .xlsx with no password."
        ) from error
    rows = [list(map(_as_typed, cells)) for cells in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for cells in rows[top + 1 : bottom + 1]:
            if filled(cells):
                cells[left : left + 1] = rows[top][left : left + 1]
    return grid_entries(place, enumerate(rows, 1), options, notes)


def _as_typed(cell: Any) -> Any:
    return None if cell == "" else int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _choose_sheet(name: str, book: CalamineWorkbook, options: ReadOptions, notes: Notes) -> str:
    if options.sheet is not None:
        if named := [title for title in book.sheet_names if plain_name(title) == plain_name(options.sheet)]:
            return named[0]
        raise InputError(f"{name} has no sheet {options.sheet!r}. Its sheets are {listed(book.sheet_names)}.")
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    tops = {title: list(filter(filled, book.get_sheet_by_name(title).to_python(nrows=300))) for title in visible}
    used = [title for title, top in tops.items() if top]
    tables = [title for title in used if any(known_names(cells, options) > 1 for cells in tops[title][:-1])]
    chosen, *others = tables or used or book.sheet_names[:1] or [""]
    if others:
        raise InputError(f"{name} has data in the sheets {listed([chosen, *others])}. Choose one with `sheet`.")
    if others := [title for title in used if title != chosen]:
        notes.add(f"{name}: the sheet {chosen!r} is read, and not {listed(others)}. Choose another with `sheet`.")
    return chosen


def note_uncalculated(name: str, archive: Any, notes: Notes) -> None:
    """A program that writes a formula leaves its value for Excel to work out."""
    for member in archive.namelist():
        if member.startswith("xl/worksheets/") and (found := _UNCALCULATED.search(archive.read(member))):
            notes.add(
                f"{name}: formulas such as {found[1].decode()} have no saved value and are blank. Save it from Excel."
            )
