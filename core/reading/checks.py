"""Signs that data was not read as it was meant, looked for before any model is called."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, permutations

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import decoded
from steelyard.core.reading.labels import Scale, Written
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.options import ReadOptions
from steelyard.core.rows import Row

FEWEST_ROWS = 5  # among fewer, sameness may be chance
_ASPECT = re.compile("(ness|[ie]ty|[ae]nc[ey]|acy|tone)(?![a-z])", re.IGNORECASE)


def check_text(name: str, rows: Iterator[Row], unused_prose: Sequence[str], is_named: bool, notes: Notes) -> str:
    """Returns a message if every output is the same. Only then are rows past the first few read."""
    top = list(islice(rows, 50))
    for role in ("input", "output"):
        if 2 * sum(isinstance(decoded(getattr(row, role)), dict | list) for row in top) > len(top):
            notes.add(
                f"The {role}s are JSON, and judges read them so. For one field, give `{role}` a path: column.key."
            )
    if len(top) < FEWEST_ROWS or any(_said(row) != _said(top[0]) for part in (top, rows) for row in part):
        return ""
    fix = (
        f"If the text is in {listed(unused_prose)}, name it" if unused_prose else "If another column has them, name it"
    )
    problem = f"Every output of {name} is {listed(_said(top[0])) or 'empty'}. {fix} with `output`."
    if unused_prose and not is_named and not _said(top[0]):
        raise InputError(f"{problem} To score the empty column, name that.")
    notes.add(problem)
    return "" if is_named and _said(top[0]) else problem


def _said(row: Row) -> list[str]:
    return [text for text in (row.output.strip(), *(str(c) for turn in row.messages for c in turn.tool_calls)) if text]


def check_raters(
    by_column: Mapping[str, Counter[Written]], places: Mapping[Written, str], options: ReadOptions, notes: Notes
) -> None:
    """Several label columns are averaged as raters, which they cannot be if their scales differ."""
    tops = {}
    for name, counts in by_column.items():
        values = Scale.fit({label: places[label] for label in counts}, replace(options, lower_is_better=False)).values
        if values and counts.total() >= FEWEST_ROWS and not options.label_order:
            tops[name] = max(values.values())
    for low, high in permutations(tops, 2):
        if tops[high] >= max(3, 2 * tops[low]) and any(tops[low] <= top < tops[high] for top in (1, 5, 10)):
            raise InputError(
                f"{low!r} goes up to {tops[low]:g} and {high!r} to {tops[high]:g}, so they are not raters on one scale "
                "and cannot be averaged. Learn a metric for each with `aspect`, or give `label` only one."
            )
    if len({re.sub(r"\d", "", name) for name in by_column if _ASPECT.search(name)}) > 1:
        notes.add(
            f"{listed(by_column)} are averaged as raters. If they are different qualities, name each with `aspect`."
        )
