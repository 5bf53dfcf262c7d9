"""Step 2: which bank metrics and general criteria to try. ColBERT ranks whole cards, then an LM picks."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import dspy

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.lm.failures import CallFailed
from steelyard.core.rows import Row
from steelyard.metric_bank import registry, retrieval
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.catalog import entries, unmet_need
from steelyard.metric_bank.criteria import OVERALL, Criterion, library
from steelyard.optimizers.learning.bank_choice import choose_bank
from steelyard.optimizers.learning.generate import Generated
from steelyard.optimizers.learning.plan import Run
from steelyard.programs.judging.judges import Judge
from steelyard.programs.judging.prompts import YES_NO

logger = logging.getLogger(__name__)

PAPER_RANKED, PAPER_PICKED, PAPER_LEAST_LABELS = 60, 30, 80
RANKED, PICKED = 16, 5
PICKED_ALONE = 12  # when there are no generated criteria to add to


@dataclass(frozen=True)
class Retrieved:
    judges: list[Generated]
    bank: list[MetricCard]


def retrieve(run: Run, judges: Sequence[Generated], rows: Sequence[Row], labels: int, taken: set[str]) -> Retrieved:
    if not run.settings.paper:
        return _default(run, list(judges) or [Generated()], rows, taken)
    usable, dropped = registry.shortlist(rows, download_budget_mb=run.settings.download_budget)
    asked_for = [registry.find_card(name) for name in run.settings.metrics]
    run.dropped |= {name: reason for name, reason in dropped.items() if name not in run.settings.metrics}
    usable = [card for card in usable if card not in asked_for]
    found = _paper(run, list(judges) or [Generated()], usable, rows, labels, taken)
    return Retrieved(found.judges, [*asked_for, *found.bank])


def _default(run: Run, judges: list[Generated], rows: Sequence[Row], taken: set[str]) -> Retrieved:
    """Everything generated stays; retrieval decides which general criteria are worth a call too."""
    bank = choose_bank(
        run.task,
        rows,
        hosted_judge=run.judge is not None and run.judge.info.kind == "hosted",
        metrics=run.settings.metrics,
        model_seconds=run.settings.model_seconds,
        download_budget=run.settings.download_budget,
    )
    run.dropped |= bank.dropped
    general = _general_criteria(run, rows, taken)
    generated = any(taught.criteria for taught in judges)
    try:
        ranked = _ranked(run.task, [criterion.card for criterion in general.values()])
    except ModelUnavailableError as error:
        if not generated:
            raise
        run.warnings.append(f"Retrieval was skipped, so no general criteria were tried. {error}")
        ranked = []
    if not run.yes_no_judge and run.judge:
        ranked = _picked(run, ranked[:RANKED], PICKED if generated else PICKED_ALONE)
    judges[0].criteria += [general[card.name] for card in ranked]
    return Retrieved(_within_token_budget(run, judges, rows), bank.cards)


def _paper(
    run: Run, judges: list[Generated], usable: list[MetricCard], rows: Sequence[Row], labels: int, taken: set[str]
) -> Retrieved:
    """Generated judges compete with the published metrics and the user's own."""
    bank = [card for card in usable if card.name not in entries() or card.source]
    if run.judge and not any(taught.criteria for taught in judges):
        general = _general_criteria(run, rows, taken)
        ranked = _ranked(run.task, [criterion.card for criterion in general.values()])
        judges[0].criteria += [general[card.name] for card in ranked[:PICKED_ALONE]]
        judges = _within_token_budget(run, judges, rows)
    if run.judge and labels < PAPER_LEAST_LABELS:
        run.notes.append(f"Under {PAPER_LEAST_LABELS} labels, the paper's recipe uses no bank metric.")
        bank = []
    seconds = math.inf if run.settings.model_seconds is None else run.settings.model_seconds
    bank = [card for card in bank if card.cost == "free" or _within(run, [card], rows, seconds)]
    cards = [card for taught in judges for card in taught.cards()] + bank
    picked = _picked(run, _ranked(run.task, cards)[:PAPER_RANKED], PAPER_PICKED)
    names = {card.name for card in picked}
    return Retrieved(
        _within_token_budget(run, [taught.only(names) for taught in judges], rows),
        _within(run, [card for card in picked if card in bank], rows, seconds),
    )


def _general_criteria(run: Run, rows: Sequence[Row], taken: set[str]) -> dict[str, Criterion]:
    """The library's criteria that apply to these rows and that the proposer has not already named."""
    return {
        criterion.name: criterion
        for criterion in (library() if run.judge else ())
        if criterion.name not in taken and not any(unmet_need(criterion.card, row) for row in rows)
    }


def _ranked(task: str, cards: Sequence[MetricCard]) -> list[MetricCard]:
    if len(cards) < 2:
        return list(cards)
    logger.info(f"Ranking {len(cards)} Metric Cards with ColBERT.")
    try:
        return [card for card, _ in retrieval.rank(task, cards)]
    finally:
        registry.release_models()


def _picked(run: Run, ranked: list[MetricCard], count: int) -> list[MetricCard]:
    if run.writer:
        try:
            with dspy.context(lm=run.writer, trace=None):
                return run.steps.selector.choose(run.task, ranked, count)
        except CallFailed as error:
            run.notes.append(f"The proposer could not pick metrics ({error}), so ColBERT's order stands.")
    return ranked[:count]


def _within(run: Run, cards: Sequence[MetricCard], rows: Sequence[Row], seconds: float) -> list[MetricCard]:
    """The cards, in order, whose models fit in `seconds` together."""
    kept = []
    for card in cards:
        needed = 0.0 if card.cost == "free" else registry.estimate_seconds(card, rows)
        if needed <= seconds:
            seconds -= needed
            kept.append(card)
        else:
            run.dropped[card.name] = f"would take about {needed:.0f} s, over what --model-seconds leaves"
    return kept


def _within_token_budget(run: Run, judges: list[Generated], rows: Sequence[Row]) -> list[Generated]:
    """The embedded judge reads the row again for every criterion, so only as many as fit the budget stay."""
    if not run.yes_no_judge:
        return judges

    def tokens(criterion: Criterion) -> float:
        judge = Judge(run.task, criterion, YES_NO)
        return sum(judge.estimate(row)[0] for row in rows) / len(rows)

    kept = set()
    for taught in judges:
        # The plain judge always runs, as the baseline. Criteria far down the ranking are not worth the time.
        left = run.settings.token_budget - tokens(OVERALL)
        for place, criterion in enumerate(taught.criteria[:RANKED]):
            if (needed := tokens(criterion)) <= left or place == 0:
                left -= needed
                kept.add(criterion.name)
    return [taught.only(kept) for taught in judges]
