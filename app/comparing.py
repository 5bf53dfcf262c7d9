"""`steelyard.compare`, and the assertion that gates a test on it."""

from dataclasses import replace
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.lm.usage import Usage
from steelyard.core.progress import track
from steelyard.core.reading import ReadOptions, open_rows
from steelyard.core.rows import Row
from steelyard.optimizers.evaluation import comparison
from steelyard.optimizers.evaluation.comparison import Comparison, System
from steelyard.pages.comparison import as_text
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.saved import opened


def compare(metric: Any, a: Any, b: Any, *, margin: float = 0.0, **options: Any) -> Comparison:
    """Is `b` better than `a` by more than `margin`, on `metric` (a learned metric or its folder)?

    Labels on some of their rows correct the metric's bias, as do those of `answers`, a file of rated outputs such as
    `steelyard label` writes. `use_labels=False` ignores labels. Other `options` are the flags for columns.
    """
    return Comparer(opened(metric), a, b, margin=margin, **options).run()


def assert_not_worse(metric: Any, a: Any, b: Any, **options: Any) -> Comparison:
    """For pytest: fail if `b` is worse than `a`, or if the metric can give no verdict."""
    __tracebackhide__ = True
    found = compare(metric, a, b, **options)
    if found.verdict in ("worse", None):
        raise AssertionError(as_text(found))
    return found


class Comparer:
    """Making one reads and checks both systems, and spends nothing."""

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
        **options: Any,
    ) -> None:
        self.metric, self.margin, self.notes = metric, margin, list[str]()
        reading, mapping = ReadOptions.of(options), metric.data.mapping
        labels: dict[str, Any] = {"lower_is_better": mapping.lower_is_better, "label_order": mapping.label_order}
        self._reading = replace(reading, **{name: getattr(reading, name) or saved for name, saved in labels.items()})
        rated = {} if answers is None else {_text(r.row): r.row for r in open_rows(answers) if r.row.label is not None}
        self.a, self.b = (self._system(data, name, use_labels, rated) for data, name in ((a, "A"), (b, "B")))
        if answers is not None and not any(_text(row) in rated for row in (*self.a.rows, *self.b.rows)):
            raise InputError("No rated output in --answers is one of A's or B's. Label those two files.")
        comparison.check_comparable(self.a, self.b, margin)

    def estimate(self) -> Usage:
        return self.metric.estimate([*self.a.rows, *self.b.rows])

    def run(self) -> Comparison:
        rows = [*self.a.rows, *self.b.rows]
        results = list(track(self.metric.stream(rows), "Scoring", len(rows)))
        both = results[: len(self.a.rows)], results[len(self.a.rows) :]
        return comparison.compare(self.metric, self.a, self.b, both, self.margin)

    def _system(self, data: Any, name: str, use_labels: bool, rated: dict[str, Row]) -> System:
        source = open_rows(data, self._reading, labels=use_labels, remembered=self.metric.data.mapping)
        rows = [record.row for record in source]
        self.metric.check_fields(rows, source.name)
        self.notes += [f"{name} is {source.name}\n{source.describe()}", *source.notes]
        rows = [
            replace(row, label=answer.label, chosen=answer.chosen) if (answer := rated.get(_text(row))) else row
            for row in rows
        ]
        low, high = self.metric.data.weights.label_range
        if odd := [
            row.label for row in rows if row.label is not None and not 2 * low - high <= row.label <= 2 * high - low
        ]:
            raise InputError(
                f"{source.name} has the label {odd[0]:g}, and the metric's run from {low:g} to {high:g}. "
                "Name labels on that scale with --label, or pass --no-labels."
            )
        return System(name, rows, has_ids=bool(source.mapping.id))


def _text(row: Row) -> str:
    return repr((row.input, row.output, list(map(str, row.messages))))
