"""Which bank metrics the default recipe tries: all that are free, and the few small models that earn their download."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.catalog import entries
from steelyard.metric_bank.faithfulness import source_field

EMBEDDINGS = ("InputSimilarity", "ContextSimilarity", "ReferenceSimilarity")
ENTAILMENT = {"context": "ContextFaithfulness", "input": "InputFaithfulness"}


@dataclass(frozen=True)
class BankChoice:
    cards: list[MetricCard]
    dropped: dict[str, str]  # why each of the others is not tried


def choose_bank(
    task: str,
    rows: Sequence[Row],
    *,
    hosted_judge: bool,
    metrics: Sequence[str] = (),
    model_seconds: float | None = None,
    download_budget: float = registry.DEFAULT_DOWNLOAD_BUDGET_MB,
) -> BankChoice:
    """The bank metrics to score `rows` with. Nothing is loaded or downloaded.

    Beside a hosted judge no model runs, so that scoring needs no torch. Otherwise sentence embeddings do, and an
    entailment model when the outputs should be faithful to a source. Giving `model_seconds` asks for as many models as
    fit in that time, those two first. The `metrics` that the user names are tried whatever they cost.
    """
    named = [card for card in map(registry.find_card, metrics) if card.cost != "lm"]
    usable, dropped = registry.shortlist(rows, download_budget_mb=math.inf)
    usable = [card for card in usable if card not in named]
    models = [card for card in usable if card.cost == "model" and card.name in entries()]
    wanted = _wanted(task, rows, models, hosted_judge, model_seconds)
    dropped |= {card.name: "runs a model, and `metrics` does not name it" for card in models if card not in wanted}
    dropped |= _over_budget(wanted, rows, math.inf if model_seconds is None else model_seconds, download_budget)
    cards = [*named, *(card for card in usable if card.name not in dropped)]
    return BankChoice(cards, {name: reason for name, reason in dropped.items() if name not in metrics})


def _wanted(
    task: str, rows: Sequence[Row], models: Sequence[MetricCard], hosted_judge: bool, seconds: float | None
) -> list[MetricCard]:
    """The models worth running, the most useful first."""
    if seconds == 0 or (hosted_judge and seconds is None):
        return []
    source = source_field(task, rows)
    first = [*([ENTAILMENT[source]] if source else []), *EMBEDDINGS]
    wanted = [card for name in first for card in models if card.name == name]
    if seconds is not None:
        others = (card for card in models if card.ran_original and card not in wanted)
        wanted += sorted(others, key=lambda card: registry.estimate_seconds(card, rows))
    return wanted


def _over_budget(cards: Sequence[MetricCard], rows: Sequence[Row], seconds: float, megabytes: float) -> dict[str, str]:
    """Spend both budgets on the cards in order, and say why each one that is left out does not fit."""
    dropped, fetched = {}, set()
    for card in cards:
        time = registry.estimate_seconds(card, rows)
        size = card.download_mb if card.model not in fetched and registry.needs_download(card) else 0
        if time > seconds:
            dropped[card.name] = f"would take about {time:.0f} s, more than is left of `model_seconds`"
        elif size > megabytes:
            dropped[card.name] = f"would download {size:,} MB, more than is left of `download_budget`"
        else:
            seconds, megabytes = seconds - time, megabytes - size
            fetched.add(card.model)
    return dropped
