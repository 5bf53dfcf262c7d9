"""Rows of cells, from CSV or a spreadsheet, as records: finding the header, and what is not data around it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise, repeat
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import plain_name
from steelyard.core.reading.formats.parts import Entry
from steelyard.core.reading.names import ROLES, is_usual, tier
from steelyard.core.reading.notes import Notes, Tally, listed
from steelyard.core.reading.options import ReadOptions

Line = tuple[int, Sequence[Any]]  # a row's number in its file, and its cells
HEADER_SEARCH = 30
_SUMMARY = re.compile(r"(grand )?(totals?|sum|average|avg|mean|summe|gesamt|mittelwert|moyenne):?", re.IGNORECASE)
_FIGURE = re.compile(r"[-+\d.,% ]*")
_UNIT = re.compile(r"\([^()]{1,20}\)|-|(Open-Ended )?Response")  # under the header: (1-5), or SurveyMonkey's words
_IMPORT_ID = re.compile(r"""\{\s*["']ImportId["']""")
_DECORATION = re.compile(r"```\w*|:?-{3,}:?")  # a code fence, or the rule under a Markdown table's header


def filled(cells: Sequence[Any]) -> list[str]:
    return [text for cell in cells if cell is not None and (text := str(cell).strip())]


def unique_names(cells: Iterable[Any]) -> list[str]:
    """A header's names. A repeated one gets a number, so that no column hides another."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = ("" if cell is None else str(cell).strip().strip("\ufeff")) or f"column {position}"
        names[f"{name} ({position})" if name in names else name] = None
    return list(names)


def known_names(cells: Sequence[Any], options: ReadOptions) -> int:
    """How many cells of a row are a usual column name or one that the user gave."""
    asked = {plain_name(name.partition(".")[0]) for role in ROLES for name in options.columns(role)}
    return sum(len(text) < 80 and (is_usual(text) or plain_name(text) in asked) for text in set(filled(cells)))


def find_header(rows: Sequence[Sequence[Any]], options: ReadOptions) -> int:
    """Which of a table's first rows names its columns."""
    widths = [len(filled(cells)) for cells in rows]
    usual_width = Counter(widths).most_common(1)[0][0]
    is_words = [not any(map(_FIGURE.fullmatch, filled(cells))) for cells in rows]
    # A header is as wide as the table, or one short when the first column is an index with no name.
    first_wide = next(
        i
        for i, width in enumerate(widths)
        if width >= usual_width or (width == usual_width - 1 and is_words[i] and _names_all_but_first(rows[i]))
    )
    known = [known_names(cells, options) if is_words[i] or i == first_wide else 0 for i, cells in enumerate(rows)]
    best = known.index(max(known))
    if best <= first_wide:
        return best if known[best] and widths[best] > 1 else first_wide
    # Data may hold a familiar word or two by chance, so a later row needs more than that.
    is_clear = 2 * known[best] >= widths[best] or widths[best] > max(widths[:best])
    return best if known[best] > 1 and is_clear else first_wide


def _names_all_but_first(cells: Sequence[Any]) -> bool:
    return len(cells) > 1 and len(filled(cells[1:])) == len(cells) - 1 and _lacks(cells, 0)


def grid_entries(
    name: str, lines: Iterable[Line], options: ReadOptions, notes: Notes, *, is_text: bool = False
) -> Iterator[Entry]:
    """The records under the header. In text, unlike a sheet, a row of another width than the header is a fault."""
    unit = "line" if is_text else "row"
    rows = (line for line in lines if not _is_empty(line[1]))
    top = list(islice(rows, HEADER_SEARCH))
    if not top:
        return
    at = find_header([cells for _, cells in top], options)
    header_number, header = top[at]
    if at:
        above = listed((" ".join(filled(cells)) for _, cells in top[:at]), 3)
        notes.add(f"{name}: the header is on {unit} {header_number}; what is above it is not read: {above}.")
    names = unique_names(header)
    unnamed = [column for column, cell in zip(names, header, strict=True) if not filled([cell])]
    unused = [column for column in unnamed if all(_lacks(cells, names.index(column)) for _, cells in top[at:])]
    start = max(
        (i + 1 for i in range(at + 1, min(at + 3, len(top))) if _is_survey_header(top[i][1], header)), default=at + 1
    )
    if start > at + 1:
        notes.add(f"{name}: the survey's extra header rows, up to {unit} {top[start - 1][0]}, are skipped.")
    tally = Tally()
    for (number, cells), (following, _) in pairwise(chain(top[start:], rows, [(0, ())])):
        place = f"{name}, {unit} {number}"
        if cells[-1] == header[-1] and unique_names(cells) == names:
            tally.count("A repeat of the header is skipped", place)
        elif number == top[at + 1][0] and all(map(_UNIT.fullmatch, filled(cells))) and len(filled(cells)) < len(names):
            notes.add(f"{place} describes the columns ({' '.join(filled(cells))}) and is skipped.")
        elif not following and _is_summary(cells, names):
            notes.add(f"{place} is a summary ({' '.join(filled(cells))}) and is skipped.")
        else:
            if is_text and len(cells) != len(names):
                _check_width(cells, len(names), place, tally)
            fields = dict(zip(names, chain(cells, repeat("" if is_text else None)), strict=False))
            if len(cells) > len(names):
                beyond = enumerate(cells[len(names) :], len(names) + 1)
                fields |= {f"column {position}": cell for position, cell in beyond if filled([cell])}
            for column in unused:
                if not filled([fields[column]]):
                    del fields[column]
            yield Entry(place, fields)
    tally.report(notes)


def _is_survey_header(cells: Sequence[Any], header: Sequence[Any]) -> bool:
    """Qualtrics follows the header with each question's wording, which mostly repeats it, and then its own ids."""
    repeats = sum(
        plain_name(str(cell)) == plain_name(str(name)) for cell, name in zip(cells, header, strict=False) if cell
    )
    return bool(_IMPORT_ID.match(filled(cells)[0])) or (repeats > max(1, len(header) / 2) and cells != header)


def _lacks(cells: Sequence[Any], position: int) -> bool:
    return not filled(cells[position : position + 1])


def _is_empty(cells: Sequence[Any]) -> bool:
    if cells and isinstance(cells[0], str) and cells[0][:1].isalnum():
        return False
    texts = filled(cells)
    return all(map(_DECORATION.fullmatch, texts)) and (len(texts) != 1 or len(cells) == 1)


def _is_summary(cells: Sequence[Any], names: Sequence[str]) -> bool:
    """A word such as Total, with only figures and blanks beside it. As an output, the word may be the real answer."""
    words = [(at, text) for at, cell in enumerate(cells) for text in filled([cell]) if not _FIGURE.fullmatch(text)]
    if len(words) != 1 or len(filled(cells)) >= len(names):
        return False
    at, word = words[0]
    return bool(_SUMMARY.fullmatch(word)) and at < len(names) and (at == 0 or tier("output", names[at]) is None)


def _check_width(cells: Sequence[Any], width: int, place: str, tally: Tally) -> None:
    if filled(cells[width:]):
        raise InputError(
            f"{place} has {len(cells)} cells, but the header has {width}. Put quotes around any value that holds "
            "the separator, or name the right one with `separator`."
        )
    if len(cells) < width:
        tally.count("A row with fewer cells than the header is filled with blanks", place)
