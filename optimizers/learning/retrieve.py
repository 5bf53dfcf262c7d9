"""Step 2: which bank metrics and general criteria to try. ColBERT ranks whole cards, then an LM picks."""

import logging
from collections.abc import Sequence
from statistics import fmean

import dspy

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.lm.failures import CallFailed
from steelyard.core.rows import Row
from steelyard.metric_bank import registry, retrieval
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.catalog import unmet_need
from steelyard.metric_bank.criteria import OVERALL, Criterion, library
from steelyard.metric_bank.faithfulness import FAITHFULNESS, source_field
from steelyard.optimizers.learning.bank_choice import choose_bank
from steelyard.optimizers.learning.plan import Run
from steelyard.programs.judging.judges import Judge
from steelyard.programs.judging.prompts import YES_NO
from steelyard.programs.proposing.proposers import listing, without_near_duplicates

logger = logging.getLogger(__name__)

RANKED = 12
CANDIDATE_CRITERIA = 7  # the generated ones, and general ones to make up the number


def retrieve_criteria(run: Run, criteria: Sequence[Criterion], rows: Sequence[Row], taken: set[str]) -> list[Criterion]:
    """`criteria`, and the general ones that add most to them."""
    general = general_criteria(run, rows, taken | ({"faithfulness"} if checks_claims(run, rows) else set()))
    wanted = (RANKED if run.yes_no_judge else CANDIDATE_CRITERIA) - len(criteria)
    if wanted < 1 or not general:
        return list(criteria)
    try:
        found = [general[card.name] for card in ranked(run.task, [each.card for each in general.values()])[:RANKED]]
    except ModelUnavailableError as error:
        if run.yes_no_judge and not criteria:
            raise
        run.warnings.append(f"Retrieval was skipped, so no general criteria were tried. {error}")
        return list(criteria)
    distinct = without_near_duplicates([*criteria, *found])
    cards = [each.card for each in found if each in distinct]
    task = f"{run.task}\nThese are measured already, so pick others:\n{listing(criteria)}" if criteria else run.task
    return within_token_budget(
        run, [*criteria, *(general[card.name] for card in picked(run, task, cards, wanted))], rows
    )


def retrieve_bank(run: Run, rows: Sequence[Row]) -> list[MetricCard]:
    settings = run.settings
    if settings.judges_only:
        return []
    bank = choose_bank(
        run.task,
        rows,
        hosted_judge=run.hosted_judge,
        metrics=settings.metrics,
        model_seconds=settings.model_seconds,
        download_budget=settings.download_budget,
    )
    run.dropped |= bank.dropped
    return bank.cards


def checks_claims(run: Run, rows: Sequence[Row]) -> bool:
    """Whether the judge should also check each output's claims against its context, in a call of its own."""
    if FAITHFULNESS.name in run.settings.metrics:
        return run.judge is not None and not run.yes_no_judge
    return run.hosted_judge and source_field(run.task, rows) == "context" and all(row.context for row in rows)


def general_criteria(run: Run, rows: Sequence[Row], taken: set[str]) -> dict[str, Criterion]:
    """The library's criteria that apply to these rows and whose names are free."""
    return {
        criterion.name: criterion
        for criterion in (library() if run.judge else ())
        if criterion.name not in taken and not any(unmet_need(criterion.card, row) for row in rows or [Row("?", "?")])
    }


def ranked(task: str, cards: Sequence[MetricCard]) -> list[MetricCard]:
    if len(cards) < 2:
        return list(cards)
    logger.info(f"Ranking {len(cards)} possible metrics by how well they suit the task.")
    try:
        return [card for card, _ in retrieval.rank(task, cards)]
    finally:
        registry.release_models()


def picked(run: Run, task: str, cards: list[MetricCard], count: int) -> list[MetricCard]:
    if run.writer:
        try:
            with dspy.context(lm=run.writer, trace=None):
                return run.steps.selector.choose(task, cards, count)
        except CallFailed as error:
            run.notes.append(f"The proposer could not pick metrics ({error}), so the highest-ranked ones are used.")
    return cards[:count]


def within_token_budget(run: Run, criteria: Sequence[Criterion], rows: Sequence[Row]) -> list[Criterion]:
    """The embedded judge reads the row again for every criterion, so only as many as fit the budget stay."""
    if not run.yes_no_judge:
        return list(criteria)

    def tokens(criterion: Criterion) -> float:
        judge = Judge(run.task, criterion, YES_NO)
        return fmean(judge.estimate(row)[0] for row in rows or [Row("?", "?" * 1000)])

    kept: list[Criterion] = []
    left = run.settings.token_budget - tokens(OVERALL)  # the plain judge always runs, as the baseline
    for criterion in criteria:
        if (needed := tokens(criterion)) <= left or not kept or criterion.kind == "user":
            left -= needed
            kept.append(criterion)
    return kept
