"""Which metrics exist, which apply to some rows, and how one is frozen at fit time and rebuilt later."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.rows import Row
from steelyard.metric_bank import guards
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.catalog import BankMetric, Entry, entries, resolve, unmet_need
from steelyard.metric_bank.custom import ENTRY_POINT_GROUP, ColumnMetric, metric, user_metrics
from steelyard.metric_bank.faithfulness import FAITHFULNESS
from steelyard.metric_bank.models.pool import release_models, usable_memory_mb
from steelyard.metric_bank.protocol import Metric

__all__ = [
    "DEFAULT_DOWNLOAD_BUDGET_MB",
    "cards",
    "estimate_seconds",
    "find_card",
    "holds_user_text",
    "metric",
    "needs_download",
    "obstacle",
    "prepare",
    "release_models",
    "restore",
    "shortlist",
]

DEFAULT_DOWNLOAD_BUDGET_MB = 500
STATE_VERSION = 1

State = dict[str, Any]


def cards() -> list[MetricCard]:
    """The cards of every built-in metric, then of users' metrics."""
    built_in = [*(entry.card for entry in entries().values()), FAITHFULNESS.card]
    return built_in + [added.card for added in user_metrics().values()]


def find_card(name: str) -> MetricCard:
    """The card of `name`. `NAME@CHECKPOINT` is a model metric on other weights, and keeps that longer name."""
    known = {card.name: card for card in cards()}
    base, _, checkpoint = name.partition("@")
    if base not in known:
        by_lower_case = {other.lower(): other for other in known}
        close = get_close_matches(base.lower(), by_lower_case, n=1)
        hint = f"Did you mean {by_lower_case[close[0]]}? " if close else ""
        raise InputError(f"The bank has no metric named {base!r}. {hint}`steelyard bank list` names them all.")
    if base == name:
        return known[name]
    if base not in entries() or known[base].cost != "model" or not checkpoint:
        raise InputError(
            f"Cannot read {name!r}. NAME@CHECKPOINT takes a built-in model metric and a model id or folder."
        )
    return replace(known[base], name=name, model=checkpoint, download_mb=0, verified="", ran_original=False)


def shortlist(
    rows: Sequence[Row], *, download_budget_mb: float = DEFAULT_DOWNLOAD_BUDGET_MB
) -> tuple[list[MetricCard], dict[str, str]]:
    """The metrics that can score all of `rows` on this machine, and why each of the others cannot.

    Nothing is loaded or downloaded. The budget is shared by all models, and goes to the smallest first.
    """
    everything = cards()
    dropped: dict[str, str] = {}
    planned: dict[str, int] = {}
    alike = {_demands(card): card for card in everything}
    misfits = {demands: _misfit(card, rows) for demands, card in alike.items()}
    for card in sorted(everything, key=lambda card: card.download_mb):
        if reason := misfits[_demands(card)] or obstacle(card):
            dropped[card.name] = reason
        elif card.model not in planned and needs_download(card):
            if sum(planned.values()) + card.download_mb > download_budget_mb:
                dropped[card.name] = (
                    f"{card.model} ({card.download_mb:,} MB) does not fit in what is left "
                    f"of the {download_budget_mb:,.0f} MB download budget"
                )
            else:
                planned[card.model] = card.download_mb
    usable = [card for card in everything if card.name not in dropped]
    return usable + [column.card for column in _columns(rows).values()], dropped


def _demands(card: MetricCard) -> tuple[tuple[str, ...], int]:
    """All that decides whether a row suits a metric. Most metrics have the same as many others."""
    entry = entries().get(card.name)
    return tuple(card.needs), entry.word_limit if entry else 0


def _misfit(card: MetricCard, rows: Sequence[Row]) -> str:
    unmet = [reason for row in rows if (reason := unmet_need(card, row))]
    if not unmet:
        return ""
    count = unmet.count(unmet[0])
    return unmet[0] + ("" if count == len(rows) else f" (not so in {count} of {len(rows)} rows)")


def obstacle(card: MetricCard) -> str:
    """Why this machine cannot run the metric on any data, or an empty string."""
    if card.name == FAITHFULNESS.name:
        return "needs a judge model"
    if card.download_mb and card.download_mb > usable_memory_mb():
        return "needs more memory than this machine has"
    entry = _entry(card.name)
    return entry.not_installed() if entry else ""


def needs_download(card: MetricCard) -> bool:
    entry = _entry(card.name)
    return bool(entry and card.model and not entry.checkpoint(card).is_downloaded())


def _entry(name: str) -> Entry | None:
    return entries().get(name.partition("@")[0])


def _columns(rows: Sequence[Row]) -> dict[str, ColumnMetric]:
    taken = {card.name for card in cards()}
    keys = dict.fromkeys(key for row in rows for key in row.scores)
    columns = [ColumnMetric(f"{key} (column)" if key in taken else key, key) for key in keys]
    return {column.name: column for column in columns}


def prepare(name: str, rows: Sequence[Row]) -> tuple[Metric, State]:
    """The metric with its corpus statistics frozen on `rows`, and the JSON that `restore` rebuilds it from."""
    state: State = {"version": STATE_VERSION}
    if any(row.scores for row in rows) and (column := _columns(rows).get(name)):
        state["column"] = column.column
    else:
        card = find_card(name)
        entry = _entry(name)
        if card.model:
            state["checkpoint"] = card.model
        if entry and entry.fit:
            state["statistics"] = resolve(entry.fit)(rows)
    return restore(name, state), state


def restore(name: str, state: Mapping[str, Any]) -> Metric:
    if state.get("version") != STATE_VERSION:
        raise InputError(
            f"{name} was saved in format {state.get('version')}, and this Steelyard reads {STATE_VERSION}. "
            "Upgrade Steelyard, or learn the metric again."
        )
    if "guard" in state:
        return guards.restore(name, state)
    if "column" in state:
        return ColumnMetric(name, state["column"])
    if name == FAITHFULNESS.name:
        raise InputError(
            f"{name} needs a judge model, so it runs in `learn` or as steelyard.Faithfulness. "
            "ContextFaithfulness and InputFaithfulness make the same check with no key."
        )
    entry = _entry(name)
    if entry is None:
        if name not in user_metrics():
            raise InputError(
                f"The metric {name!r} is not registered. Import the module that defines it with @steelyard.metric "
                f"before loading, or install a package that lists it under the entry-point group {ENTRY_POINT_GROUP}."
            )
        return user_metrics()[name]
    card = find_card(name)
    if state.get("checkpoint", "") != card.model:
        raise InputError(
            f"{name} was fitted with the model {state.get('checkpoint')}, and now means {card.model}. "
            "Learn the metric again."
        )
    if entry.fit and "statistics" not in state:
        raise InputError(f"The saved state of {name} lacks its corpus statistics. Learn the metric again.")
    frozen = {"statistics": state["statistics"]} if entry.fit else {}
    return BankMetric(card, entry, frozen)


def holds_user_text(state: Mapping[str, Any]) -> bool:
    """Whether a state from `prepare` holds words or passages from the rows it was frozen on."""
    return "statistics" in state


def estimate_seconds(card: MetricCard, rows: Sequence[Row]) -> float:
    """A rough time to score `rows` on two CPU cores, loading included and downloading not."""
    entry = _entry(card.name)
    if card.cost != "model" or entry is None:
        return 0.0005 * len(rows)
    tokens = sum(
        passes * (4 + min(len("".join(getattr(row, field)).encode(errors="replace")) / 4, 512))
        for row in rows
        for field, passes in entry.reads.items()
    )
    # Loading reads about 100M parameters a second; a 100M-parameter encoder reads about 800 tokens a second.
    return 1 + card.parameters_m / 100 * (1 + tokens / 800)
