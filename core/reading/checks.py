"""Signs that data was not read as it was meant, looked for before any model is called."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, permutations
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import decoded
from steelyard.core.reading.labels import Scale, Written, plain_word
from steelyard.core.reading.names import tier
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.options import ReadOptions
from steelyard.core.rows import Row

_FEWEST = 5  # among fewer rows or labels, a pattern may be chance
_PROSE = re.compile(r"(?![\[{])(.*?[^\W\d]{2,},? ){2}|.*[^\x00-\u2e7f]{4}")  # a few words, with or without spaces
_QUALITY = re.compile("(ness|[ie]ty|[ae]nc[ey]|acy|tone)(?![a-z])", re.IGNORECASE)


def check_text(
    name: str, rows: Iterator[Row], unused: Mapping[str, Sequence[Any]], is_named: bool, notes: Notes
) -> str:
    """If every output is the same, a message that says so. `unused` has a few values of each column with no role."""
    top = list(islice(rows, 50))
    for role in ("input", "output"):
        if 2 * sum(isinstance(decoded(getattr(row, role)), dict | list) for row in top) > len(top):
            notes.add(f"The {role}s are JSON. To judge one field, give `{role}` a path such as column.key.")
    if len(top) < _FEWEST or top[0].scores or any(_said(row) != _said(top[0]) for row in chain(top, rows)):
        return ""
    prose = [column for column, cells in unused.items() if tier("comment", column) is None and _holds_text(cells)]
    where = listed(prose or unused) or "another column"
    problem = (
        f"Every output of {name} is {listed(_said(top[0])) or 'empty'}. If they are in {where}, name it with `output`."
    )
    if prose and not is_named and not _said(top[0]):
        raise InputError(f"{problem} If they really are empty, name the empty column.")
    notes.add(problem)
    return "" if is_named and _said(top[0]) else problem


def _said(row: Row) -> list[str]:
    return [text for text in (row.output.strip(), *(str(c) for turn in row.messages for c in turn.tool_calls)) if text]


def _holds_text(cells: Sequence[Any]) -> bool:
    return len({cell for cell in cells if isinstance(cell, str) and _PROSE.match(cell[:200])}) > 2


def checked_scale(
    by_name: Mapping[str, Counter[Written]], places: Mapping[Written, str], options: ReadOptions, notes: Notes
) -> Scale:
    """The scale of the labels. `by_name` counts those of each column, and `places` has where each first appears."""
    if len(by_name) > 1 and not options.label_order:
        _check_raters(by_name, places, replace(options, lower_is_better=False), notes)
    scale, counts = Scale.fit(places, options), sum(by_name.values(), Counter[Written]())
    if scale.values and counts.total() >= _FEWEST:
        odd, *others = sorted(scale.values, key=lambda label: -abs(scale.values[label]))
        if len(set(scale.values.values())) == 1:
            notes.add(f"Every label in {listed(by_name)} is the same. If the ratings are elsewhere, give `label`.")
        elif counts[odd] == 1 and abs(scale.values[odd]) > 4 * max(1, abs(scale.values[others[0]])):
            notes.add(f"{places[odd]}: the label {plain_word(odd)} is far from the others. Is it a typing error?")
    return scale


def _check_raters(
    by_name: Mapping[str, Counter[Written]], places: Mapping[Written, str], options: ReadOptions, notes: Notes
) -> None:
    """Several label columns are averaged as raters, which they cannot be if their scales differ."""
    scales = {name: Scale.fit({label: places[label] for label in counts}, options) for name, counts in by_name.items()}
    tops = {name: max(s.values.values()) for name, s in scales.items() if s.values and by_name[name].total() >= _FEWEST}
    apart = [(a, b) for a, b in permutations(tops, 2) if any(tops[a] <= end < tops[b] for end in (1, 5, 10))]
    for low, high in apart:
        if tops[high] >= max(3, 2 * tops[low]):
            raise InputError(
                f"{low!r} goes up to {tops[low]:g} and {high!r} to {tops[high]:g}, so they are not raters on one scale "
                "and cannot be averaged. Learn a metric for each with `aspect`, or give `label` only one."
            )
    if apart or len({re.sub(r"\d", "", name) for name in by_name if _QUALITY.search(name)}) > 1:
        notes.add(f"{listed(by_name)} are averaged as raters. If they rate different things, name each with `aspect`.")
