"""Which bank metrics the default recipe tries: all that are free, and the few small models that earn their download."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.catalog import entries
from steelyard.metric_bank.faithfulness import source_field
from steelyard.metric_bank.free.substance import is_english

EMBEDDINGS = ("InputSimilarity", "ContextSimilarity", "ReferenceSimilarity")
ENTAILMENT = {"context": "ContextFaithfulness", "input": "InputFaithfulness"}
# Where rated outputs mostly quote their source, copying predicts the label. A fit on these then prefers a false
# quotation to a true paraphrase, so they give way to the entailment model.
COPYING = {
    "ContextFaithfulness": ("ContextOverlap1", "ContextNovelty1", "ContextNovelty3", "ContextSupport"),
    "InputFaithfulness": (
        *("InputOverlap1", "InputOverlap3", "InputNovelty1", "InputNovelty2", "InputNovelty4", "InputSupport"),
        *("WeakestSupport", "CopiedRuns", "InputEditSimilarity", "NewContentWords", "SharedContentWords"),
        "LastLineUptake",
    ),
}
SUMMARY_LENGTH = 0.5  # of the input's. In a longer rewrite, how much was changed is part of its quality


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
    no_models = model_seconds == 0 or (hosted_judge and model_seconds is None)
    checker = "" if no_models else _entailment_metric(task, rows)
    wanted = [] if no_models else _wanted([checker, *EMBEDDINGS], models, rows, model_seconds)
    dropped |= {card.name: "runs a model, and `metrics` does not name it" for card in models if card not in wanted}
    dropped |= over_budget(wanted, rows, math.inf if model_seconds is None else model_seconds, download_budget)
    if checker and checker not in dropped and _replaces_copying(checker, rows):
        reason = f"rewards copying, and {checker} checks the meaning instead"
        dropped |= {name: reason for name in COPYING[checker] if name not in dropped}
    cards = [*named, *(card for card in usable if card.name not in dropped)]
    return BankChoice(cards, {name: reason for name, reason in dropped.items() if name not in metrics})


def _entailment_metric(task: str, rows: Sequence[Row]) -> str:
    """The name of the one that these rows call for, or an empty string. Its model reads only English."""
    source = source_field(task, rows)
    return ENTAILMENT[source] if source and is_english(" ".join(row.output for row in rows)) else ""


def _wanted(
    first: Sequence[str], models: Sequence[MetricCard], rows: Sequence[Row], seconds: float | None
) -> list[MetricCard]:
    """The models worth running, the most useful first."""
    wanted = [card for name in first for card in models if card.name == name]
    if seconds is not None:
        others = (card for card in models if card.ran_original and card not in wanted)
        wanted += sorted(others, key=lambda card: registry.estimate_seconds(card, rows))
    return wanted


def _replaces_copying(checker: str, rows: Sequence[Row]) -> bool:
    return checker == ENTAILMENT["context"] or median(len(row.output) / len(row.input) for row in rows) < SUMMARY_LENGTH


def over_budget(cards: Sequence[MetricCard], rows: Sequence[Row], seconds: float, megabytes: float) -> dict[str, str]:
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
