"""Users' own metrics: a decorated function, an entry point, or a column of scores."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, update_wrapper
from importlib.metadata import entry_points
from typing import Any, get_args, overload

from steelyard.core.errors import InputError
from steelyard.core.rows import Row
from steelyard.metric_bank.card import Direction, MetricCard, Need
from steelyard.metric_bank.catalog import as_score, entries, score_applicable
from steelyard.metric_bank.protocol import Metric, Score

ENTRY_POINT_GROUP = "steelyard.metrics"
_FIELDS = ("output", *get_args(Need))

logger = logging.getLogger(__name__)
_decorated: dict[str, Metric] = {}


class FunctionMetric:
    """A user's function as a `Metric`. It can still be called as the function."""

    def __init__(self, function: Callable[..., Any], card: MetricCard, fields: Sequence[str]) -> None:
        update_wrapper(self, function)
        self.card = card
        self._function = function
        self._fields = fields

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def score(self, rows: Sequence[Row]) -> list[Score]:
        return score_applicable(self.card, rows, lambda ready: [self._score_row(row) for row in ready])

    def _score_row(self, row: Row) -> Score:
        try:
            return as_score(self._function(**{name: getattr(row, name) for name in self._fields}))
        except Exception as error:  # noqa: BLE001 - the user's code may raise anything; the row carries the cause
            return Score(None, error=f"{self.card.name} failed: {type(error).__name__}: {error}")


@overload
def metric(function: Callable[..., Any], /) -> FunctionMetric: ...
@overload
def metric(
    *, name: str = "", description: str = "", direction: Direction = "higher"
) -> Callable[[Callable[..., Any]], FunctionMetric]: ...
def metric(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str = "",
    description: str = "",
    direction: Direction = "higher",
) -> FunctionMetric | Callable[[Callable[..., Any]], FunctionMetric]:
    """Add a function to the bank for the rest of this process.

    Args:
        function: Its parameters are any of `output`, `input`, `context`, `references` and `messages`; one with a
            default is optional. It returns a number, a bool, or `None` when the quantity is undefined.
        name: By default, the function's.
        description: What retrieval reads. By default, the function's docstring.
        direction: Which values are better: higher, lower or neither.

    Returns:
        The registered metric, or without `function` a decorator.

    Example:
        @steelyard.metric
        def cites_a_source(output):
            return "https://" in output
    """

    def register(function: Callable[..., Any]) -> FunctionMetric:
        wrapped = _wrap(function, name or getattr(function, "__name__", ""), description, direction)
        _decorated[wrapped.card.name] = wrapped
        return wrapped

    return register if function is None else register(function)


def _wrap(function: Callable[..., Any], name: str, description: str, direction: Direction) -> FunctionMetric:
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise InputError('A metric is a plain function. Write @steelyard.metric or @steelyard.metric(name="...").')
    _check_name(name)
    if direction not in get_args(Direction):
        raise InputError(f"The direction of {name} is {direction!r}. Use higher, lower or neither.")
    parameters = inspect.signature(function).parameters.values()
    required = [item.name for item in parameters if item.default is item.empty]
    fields = [item.name for item in parameters if item.name in _FIELDS]
    if not fields or set(required) - set(fields):
        raise InputError(
            f"The metric {name} takes ({', '.join(required)}). Name its parameters from: {', '.join(_FIELDS)}."
        )
    card = MetricCard(
        name=name,
        description=" ".join((description or inspect.getdoc(function) or name.replace("_", " ")).split()),
        intended_use="The task that its author wrote it for.",
        implementation=f"A user's Python function of {', '.join(fields)}.",
        limitations="A saved metric holds its name, not its code.",
        direction=direction,
        needs=tuple(need for need in get_args(Need) if need in required),
    )
    return FunctionMetric(function, card, fields)


def _check_name(name: str) -> None:
    if name in entries():
        raise InputError(f'The bank already has a metric named {name}. Pass another name="...".')
    if name in ("", "<lambda>") or "@" in name:
        raise InputError(f'{name!r} cannot name a metric. Pass name="...", without an @.')


@cache
def _installed() -> Mapping[str, Metric]:
    found: dict[str, Metric] = {}
    for point in entry_points(group=ENTRY_POINT_GROUP):
        try:
            loaded = point.load()
            plugin = loaded if isinstance(loaded, Metric) else _wrap(loaded, point.name, "", "higher")
            _check_name(plugin.card.name)
        except Exception as error:  # noqa: BLE001 - one broken package must not take the bank with it
            logger.warning("Skipped the metric %s (%s): %s: %s", point.name, point.value, type(error).__name__, error)
        else:
            found[plugin.card.name] = plugin
    return found


def user_metrics() -> dict[str, Metric]:
    return {**_installed(), **_decorated}


@dataclass(frozen=True, slots=True)
class ColumnMetric:
    """Scores that the user computed elsewhere."""

    name: str
    column: str

    @property
    def card(self) -> MetricCard:
        return MetricCard(
            name=self.name,
            description=f"The scores in the data's own column {self.column}.",
            intended_use="A signal that was computed elsewhere.",
            implementation="Read from the table as it is.",
            limitations="New rows must have the same column.",
            direction="neither",
        )

    def score(self, rows: Sequence[Row]) -> list[Score]:
        if rows and not any(self.column in row.scores for row in rows):
            raise InputError(f"This metric uses the score column {self.column!r}. Add that column to the data.")
        values = (row.scores.get(self.column) for row in rows)
        return [Score(None, error=f"{self.column} is blank") if value is None else as_score(value) for value in values]
