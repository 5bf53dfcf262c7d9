"""`steelyard.compare` and `steelyard.rank`, and the assertion that gates a test on a comparison."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice
from pathlib import Path
from statistics import fmean
from typing import Any, Unpack

from steelyard.core.errors import InputError
from steelyard.core.lm.usage import Usage
from steelyard.core.progress import track
from steelyard.core.reading import ColumnOptions, ReadOptions, Record, open_rows
from steelyard.core.rows import Row
from steelyard.optimizers.evaluation import ranking
from steelyard.optimizers.evaluation.comparison import Comparison, compare_scored
from steelyard.optimizers.evaluation.doubts import ScoredSystem
from steelyard.optimizers.evaluation.ranking import Ranking
from steelyard.optimizers.evaluation.scored_rows import cell, find_column
from steelyard.optimizers.evaluation.systems import System, check_comparable, shares_labels, text_of
from steelyard.pages.comparison import as_text
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.saved import opened

SYSTEM_COLUMNS = ("system", "model", "variant", "version")
MOST_SYSTEMS = 100


def compare(  # type: ignore[misc]  # `a` and `b` are also the column options for pairs, which do not apply
    metric: LearnedMetric | str | Path,
    a: Any,
    b: Any,
    *,
    margin: float = 0.0,
    use_labels: bool = True,
    answers: Any = None,
    **columns: Unpack[ColumnOptions],
) -> Comparison:
    """Is system B better than system A?

    Args:
        metric: A learned metric, or its folder. Give caps and a model to `steelyard.load`.
        a: The outputs of the old system: a file, a DataFrame or a list of dicts.
        b: The outputs of the new system.
        margin: The smallest difference that matters, on the labels' scale.
        use_labels: Whether labels in `a` and `b` correct the metric's bias.
        answers: Ratings of some of the outputs, such as `steelyard label` writes. They also correct it.
        **columns: Which columns to read, where they are not found by name.

    Returns:
        The `verdict`, its `interval`, and whether B `passed` the gate.

    Example:
        >>> steelyard.compare("my-metric", "old.csv", "new.csv", margin=0.1).verdict
        'better'
    """
    return Comparer(opened(metric), a, b, margin=margin, use_labels=use_labels, answers=answers, **columns).run()


def assert_not_worse(  # type: ignore[misc]
    metric: LearnedMetric | str | Path,
    a: Any,
    b: Any,
    *,
    margin: float = 0.0,
    use_labels: bool = True,
    answers: Any = None,
    **columns: Unpack[ColumnOptions],
) -> Comparison:
    """For pytest: fail if B is worse than A, clearly breaks more must-pass checks, or can be given no verdict.

    Args:
        metric, a, b, margin, use_labels, answers, **columns: As for `compare`.

    Returns:
        The comparison, if B passed.

    Example:
        >>> steelyard.assert_not_worse("my-metric", "old.csv", "new.csv", margin=0.1)
    """
    __tracebackhide__ = True
    found = compare(metric, a, b, margin=margin, use_labels=use_labels, answers=answers, **columns)
    if not found.passed:
        raise AssertionError(as_text(found))
    return found


def rank(
    metric: LearnedMetric | str | Path,
    *systems: Any,
    system: str | None = None,
    margin: float = 0.0,
    use_labels: bool = True,
    answers: Any = None,
    **columns: Unpack[ColumnOptions],
) -> Ranking:
    """Put any number of systems in order.

    Args:
        metric: A learned metric, or its folder. Give caps and a model to `steelyard.load`.
        *systems: Each system's outputs, a list of files, a dict of them by name, or one table that holds them all.
        system: The column that names each row's system. With one table, `system` or `model` is found by itself.
        margin: The smallest difference that matters, on the labels' scale.
        use_labels: Whether labels in the data correct the metric's bias.
        answers: Ratings of some of the outputs, such as `steelyard label` writes. They also correct it.
        **columns: Which columns to read, where they are not found by name.

    Returns:
        The `systems`, best first, each with its mean and the ranks that it could have, and all `pairs`.

    Example:
        >>> steelyard.rank("my-metric", "small.csv", "large.csv", "tuned.csv").best
        'tuned'
    """
    settings: dict[str, Any] = {"system": system, "margin": margin, "use_labels": use_labels, "answers": answers}
    return Ranker(opened(metric), systems, **settings, **columns).run()


class _Systems:
    """Making one reads and checks the systems, and spends nothing."""

    def __init__(self, metric: LearnedMetric, margin: float, use_labels: bool, columns: Mapping[str, Any]) -> None:
        self.metric, self.margin, self._use_labels = metric, margin, use_labels
        self.systems: list[System] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []
        reading, mapping = ReadOptions.of(columns), metric.data.mapping
        labels: dict[str, Any] = {"lower_is_better": mapping.lower_is_better, "label_order": mapping.label_order}
        self._reading = replace(reading, **{name: getattr(reading, name) or saved for name, saved in labels.items()})

    def estimate(self) -> Usage:
        return self.metric.estimate(row for system in self.systems for row in system.rows)

    def _scored(self) -> list[ScoredSystem]:
        rows = [row for system in self.systems for row in system.rows]
        results = iter(list(track(self.metric.stream(rows), "Scoring", len(rows))))
        return [ScoredSystem(self.metric, each, list(islice(results, len(each.rows)))) for each in self.systems]

    def _read(self, data: Any, name: str, by: Sequence[str] = ()) -> None:
        """Add one system, or one for each value in the first column of `by` that the data has."""
        source = open_rows(data, self._reading, labels=self._use_labels, remembered=self.metric.data.mapping)
        records = list(source)
        self.metric.check_fields([record.row for record in records], source.name)
        self.notes += [source.describe() if by else f"{name} is {source.name}\n{source.describe()}", *source.notes]
        split = _by_system(records, by, source.name) if by else {name: [record.row for record in records]}
        self.systems += [System(title, rows, has_ids=bool(source.mapping.id)) for title, rows in split.items()]

    def _settle_labels(self, answers: Any) -> None:
        if copied := next((pair for pair in combinations(self.systems, 2) if shares_labels(*pair)), None):
            self.systems = [replace(one, rows=[replace(row, label=None) for row in one.rows]) for one in self.systems]
            self.warnings.append(
                f"{copied[1].name} has {copied[0].name}'s labels beside other outputs, as if the column was copied, so "
                "the label columns were ignored. Remove it, or give fresh ratings with `answers`."
            )
        if answers is not None:
            rated = defaultdict(list)
            for row in (each.row for each in open_rows(answers) if each.row.label is not None):
                rated[text_of(row)].append(row)
            if not any(text_of(row) in rated for one in self.systems for row in one.rows):
                raise InputError("No rated output in `answers` is among these systems' outputs. Label their files.")
            self.systems = [replace(one, rows=[_answered(row, rated) for row in one.rows]) for one in self.systems]
        low, high = self.metric.data.weights.label_range
        for one in self.systems:
            for label in (row.label for row in one.rows if row.label is not None):
                if not 2 * low - high <= label <= 2 * high - low:
                    raise InputError(
                        f"{one.name} has the label {label:g}, and the metric's run from {low:g} to {high:g}. "
                        "Name labels on that scale with `label`, or ignore them: --no-labels in a command, "
                        "or use_labels=False in Python."
                    )


class Comparer(_Systems):
    def __init__(
        self,
        metric: LearnedMetric,
        a: Any,
        b: Any,
        /,
        *,
        margin: float = 0.0,
        use_labels: bool = True,
        answers: Any = None,
        **columns: Any,
    ) -> None:
        super().__init__(metric, margin, use_labels, columns)
        self._read(a, "A")
        self._read(b, "B")
        self._settle_labels(answers)
        self.a, self.b = self.systems
        check_comparable(self.a, self.b, margin)

    def run(self) -> Comparison:
        a, b = self._scored()
        found = compare_scored(a, b, self.margin)
        return replace(found, warnings=[*self.warnings, *found.warnings])


class Ranker(_Systems):
    def __init__(
        self,
        metric: LearnedMetric,
        systems: Sequence[Any],
        /,
        *,
        system: str | None = None,
        margin: float = 0.0,
        use_labels: bool = True,
        answers: Any = None,
        **columns: Any,
    ) -> None:
        super().__init__(metric, margin, use_labels, columns)
        named = _named(systems)
        for name, data in named.items():
            self._read(data, name, [system] if system else SYSTEM_COLUMNS if len(named) == 1 else ())
        names = [one.name for one in self.systems]
        if not 2 <= len(names) <= MOST_SYSTEMS:
            raise InputError(
                f"Ranking takes 2 to {MOST_SYSTEMS} systems, and this is {len(names)}. "
                "Give a file for each, or name the column that tells them apart with `system`."
            )
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The system {repeated[0]!r} is in several files. Put each system's rows in one file.")
        self._settle_labels(answers)
        for a, b in combinations(sorted(self.systems, key=lambda one: -len(one.rows)), 2):
            check_comparable(a, b, margin)

    def run(self) -> Ranking:
        found = ranking.rank(self._scored(), self.margin)
        return replace(found, warnings=[*self.warnings, *found.warnings])


def _named(systems: Sequence[Any]) -> dict[str, Any]:
    """A file's name is its stem, or its path where two stems are the same."""
    if len(systems) == 1 and isinstance(systems[0], Mapping):
        return {str(name): data for name, data in systems[0].items()}
    if len(systems) == 1 and isinstance(systems[0], list | tuple) and not any(map(_is_record, systems[0][:1])):
        systems = systems[0]
    paths = [Path(data if isinstance(data, str | os.PathLike) else f"system {n}") for n, data in enumerate(systems, 1)]
    if len(set(paths)) < len(paths):
        raise InputError(f"{max(paths, key=paths.count)} is given twice. Give each system once.")
    stems = [path.stem for path in paths]
    names = [path.stem if stems.count(path.stem) == 1 else str(path) for path in paths]
    return dict(zip(names, systems, strict=True))


def _is_record(value: Any) -> bool:
    return isinstance(value, Row) or (hasattr(value, "keys") and not hasattr(value, "columns"))


def _by_system(records: Sequence[Record], candidates: Sequence[str], source: str) -> dict[str, list[Row]]:
    column = find_column([record.fields for record in records], candidates, "system", source)
    systems = defaultdict(list)
    for record in records:
        if not (name := cell(record.fields, column)):
            raise InputError(f"Row {record.row.id} of {source} names no system in {column!r}. Fill it in or remove it.")
        systems[name].append(record.row)
    return systems


def _answered(row: Row, rated: Mapping[str, Sequence[Row]]) -> Row:
    """With the mean label of all who rated its text."""
    if not (answers := rated.get(text_of(row))):
        return row
    return replace(row, label=fmean(one.label or 0.0 for one in answers), chosen=all(one.chosen for one in answers))
