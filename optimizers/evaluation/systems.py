"""A system's rows, and lining up those of two systems case by case."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from steelyard.core.errors import InputError
from steelyard.core.rows import Row
from steelyard.core.stats.arrays import Floats, Ints
from steelyard.core.stats.differences import Sample

Key = Callable[[Row], str]

FEWEST_CLUSTERS = 5


@dataclass(frozen=True)
class System:
    name: str
    rows: Sequence[Row]
    has_ids: bool  # its own, and not just positions

    def labels(self) -> Floats:
        """NaN where a row has none, or was not drawn at random."""
        return np.array([None if row.chosen else row.label for row in self.rows], dtype=float)


def pairing(a: System, b: System) -> tuple[str, Key] | None:
    """The first key that matches at least half of the smaller system's rows."""
    keys: dict[str, Key] = {"id": lambda row: row.id, "input": lambda row: row.input, "group": lambda row: row.group}
    for name, key in keys.items():
        mine, theirs = ({key(row): row for row in system.rows if key(row)} for system in (a, b))
        shared = mine.keys() & theirs.keys()
        if len(shared) < max(1, min(len(mine), len(theirs)) / 2):
            continue
        # Unrelated logs may both count from 1. Conversations differ even on one task, so their ids are believed.
        same_question = fmean(mine[k].input == theirs[k].input or bool(mine[k].messages) for k in shared) >= 0.5
        if name != "id" or (a.has_ids and b.has_ids and same_question):
            return name, key
    return None


def check_comparable(a: System, b: System, margin: float) -> None:
    if not margin >= 0:
        raise InputError("`margin` is the smallest difference that matters, so it must be zero or more.")
    for system in (a, b):
        if (count := len({row.group for row in system.rows})) < FEWEST_CLUSTERS:
            raise InputError(
                f"An interval needs {FEWEST_CLUSTERS} distinct inputs, and {system.name} has {count}. Add rows."
            )
    if found := pairing(a, b):
        wanted = set(map(found[1], a.rows))
        if (present := len(wanted.intersection(map(found[1], b.rows)))) < len(wanted) / 2:
            raise InputError(
                f"{b.name} has only {present} of the {len(wanted)} cases in {a.name}, as if its run broke off. "
                f"Complete it, or cut {a.name} down to the same cases."
            )


def text_of(row: Row) -> str:
    return repr((row.input, row.output, list(map(str, row.messages))))


def shares_labels(a: System, b: System) -> bool:
    """Whether one's labels were copied from the other: the outputs changed, and their labels did not."""
    found = pairing(a, b)
    cases = [defaultdict[str, list[Row]](list) for _ in (a, b)]
    for side, system in zip(cases, (a, b), strict=True):
        for row in system.rows:
            if row.label is not None:
                side[found[1](row) if found else ""].append(row)  # with no key, rows meet in the files' order
    changed = [
        (old.label, new.label)
        for case, rows in cases[0].items()
        for old, new in zip(rows, cases[1][case], strict=False)
        if text_of(old) != text_of(new)
    ]
    if len(changed) < FEWEST_CLUSTERS:
        return False
    before, after = np.array(changed, dtype=float).T
    same = np.any([after == before, *(after == before.round(digits) for digits in range(3))], axis=0)
    # Fresh thumbs often repeat the old ones, and fresh ratings on a fine scale seldom do.
    by_chance = sum((count / len(changed)) ** 2 for count in Counter(before).values())
    return bool(same.mean() >= (0.97 if by_chance > 0.4 else 0.8 if by_chance > 0.1 else 0.6))


class Alignment:
    """Which rows of A and B answer the same case. A paired row takes A's group, and a case counts once."""

    def __init__(self, a: System, b: System) -> None:
        found = pairing(a, b)
        self.paired_by: str | None = found[0] if found else None
        key = found[1] if found else None
        rows = [*a.rows, *b.rows]
        cases = _numbered([key(row) for row in rows]) if key else np.arange(len(rows))
        first_row_of_case = np.unique(cases, return_index=True)[1]
        self._cluster_of_case = _numbered([row.group for row in rows])[first_row_of_case]
        self.cases = cases[: len(a.rows)], cases[len(a.rows) :]
        self._labels = a.labels(), b.labels()
        only_a, only_b = np.setdiff1d(*self.cases), np.setdiff1d(*self.cases[::-1])
        # When each has cases of its own they are two samples. When only A has, B's run lost them.
        self.missing = only_a if key and len(only_a) > 2 * len(only_b) else only_a[:0]

    def kept(self, a: Floats, b: Floats) -> tuple[Ints, Ints]:
        """The places of the rows that have a value, and if paired a partner with one."""
        return self._kept((a, b), self.cases)

    def samples(self, a: Floats, b: Floats, missing: float = np.nan) -> tuple[Sample, Sample]:
        """From a value for each row, or NaN. The cases that B lacks take the value `missing`."""
        values = a, np.append(b, np.full(len(self.missing), missing))
        labels = self._labels[0], np.append(self._labels[1], np.full(len(self.missing), np.nan))
        cases = self.cases[0], np.append(self.cases[1], self.missing)
        first, second = (
            Sample(value[at], label[at], self._cluster_of_case[case[at]], 1 / np.bincount(case[at])[case[at]])
            for value, label, case, at in zip(values, labels, cases, self._kept(values, cases), strict=True)
        )
        return first, second

    def _kept(self, values: tuple[Floats, Floats], cases: tuple[Ints, Ints]) -> tuple[Ints, Ints]:
        a, b = ~np.isnan(values[0]), ~np.isnan(values[1])
        if self.paired_by:
            a, b = a & np.isin(cases[0], cases[1][b]), b & np.isin(cases[1], cases[0][a])
        return np.flatnonzero(a), np.flatnonzero(b)


def _numbered(names: Sequence[str]) -> Ints:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.intp)
