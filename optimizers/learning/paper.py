"""The published AutoMetrics recipe: 17 judges written from rated rows, then retrieval from them and the bank."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from steelyard.core.parallel import thread_pool
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.catalog import entries
from steelyard.metric_bank.criteria import Criterion
from steelyard.optimizers.learning import retrieve
from steelyard.optimizers.learning.bank_choice import over_budget
from steelyard.optimizers.learning.generate import write
from steelyard.optimizers.learning.paper_judges import fit_judges
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.refine import refine
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable, plain_call, score_candidates
from steelyard.optimizers.learning.splitting import Split, split_rows
from steelyard.programs.judging.judges import Judge
from steelyard.programs.proposing.rated_examples import best_and_worst

logger = logging.getLogger(__name__)

SINGLE_JUDGES, RUBRIC_JUDGES, GENERAL_JUDGES = 10, 5, 12
RANKED, PICKED, LEAST_LABELS_FOR_BANK = 60, 30, 80


@dataclass
class Generated:
    """The judges that came of one set of rows."""

    groups: frozenset[str] = frozenset()  # whose labels they saw
    criteria: list[Criterion] = field(default_factory=list)
    fitted: list[Judge] = field(default_factory=list)  # these have prompts of their own

    def cards(self) -> list[MetricCard]:
        return [criterion.card for criterion in self.criteria] + [judge.card for judge in self.fitted]

    def only(self, names: set[str]) -> "Generated":
        criteria = [criterion for criterion in self.criteria if criterion.name in names]
        return Generated(self.groups, criteria, [judge for judge in self.fitted if judge.card.name in names])


class Retrieved(NamedTuple):
    judges: list[Generated]
    bank: list[MetricCard]


def candidates(run: Run, rows: Sequence[Row], taken: set[str]) -> tuple[list[JudgeCall], ScoreTable]:
    split = plan_split(run, rows)
    taken.update(criterion.name for criterion in run.owner.criteria)
    generated = [generate_judges(run, teaching, taken) for teaching in split.teaching]
    judges, bank = retrieve_candidates(run, generated, split.fitted, len({row.pair or id(row) for row in rows}), taken)
    calls = judge_calls(run, judges)
    return calls, score_candidates(run, calls, bank, split.fitted)


def plan_split(run: Run, rows: Sequence[Row]) -> Split:
    if not run.writer:
        return Split([], rows)
    split = split_rows(rows, run.settings.seed)
    run.notes.append(split.describe())
    return split


def judge_calls(run: Run, judges: Sequence[Generated]) -> list[JudgeCall]:
    """The calls to make for each row. The first is the plain judge, which is the baseline."""
    if run.judge is None:
        return []
    calls = [plain_call(run), *map(JudgeCall, run.arrange(run.owner.criteria))]
    for each in judges:
        calls += [JudgeCall(panel, each.groups) for panel in (*run.arrange(each.criteria), *each.fitted)]
    return calls


def generate_judges(run: Run, rows: Sequence[Row], taken: set[str]) -> Generated:
    def written() -> list[Criterion]:
        steps = [(run.steps.proposer, SINGLE_JUDGES), (run.steps.rubric_proposer, RUBRIC_JUDGES)]
        return [
            criterion
            for proposer, count in steps[: 1 if run.yes_no_judge else 2]
            for criterion in write(run, proposer, lambda chars: best_and_worst(rows, chars), count, [])
        ]

    logger.info(f"Generating judges from {len(rows)} rows.")
    with thread_pool(3 if run.hosted_judge else 1) as pool:
        writing = pool.submit(written)
        fitted = [] if run.yes_no_judge else fit_judges(run, pool, rows, taken)
        criteria = [criterion.named_apart(taken) for criterion in writing.result()]
    return Generated(frozenset(row.group for row in rows), refine(run, criteria, rows, run.mode, taken), fitted)


def retrieve_candidates(
    run: Run, judges: Sequence[Generated], rows: Sequence[Row], labels: int, taken: set[str]
) -> Retrieved:
    """Generated judges compete with the published metrics and the user's own."""
    judges = judges or [Generated()]
    usable, dropped = registry.shortlist(rows, download_budget_mb=run.settings.download_budget)
    asked_for = [card for card in map(registry.find_card, run.settings.metrics) if card.cost != "lm"]
    run.dropped |= {name: reason for name, reason in dropped.items() if name not in run.settings.metrics}
    published = (card for card in usable if card.name not in entries() or card.source)
    bank = [card for card in published if card not in asked_for and card.cost != "lm"]
    if run.judge and not any(each.criteria for each in judges):
        general = retrieve.general_criteria(run, rows, taken)
        best = retrieve.ranked(run.task, [criterion.card for criterion in general.values()])[:GENERAL_JUDGES]
        judges[0].criteria = retrieve.within_token_budget(run, [general[card.name] for card in best], rows)
    if run.settings.judges_only:
        bank = []
    elif run.judge and labels < LEAST_LABELS_FOR_BANK:
        run.notes.append(f"With under {LEAST_LABELS_FOR_BANK} labels, the paper's recipe uses no bank metric.")
        bank = []
    seconds = math.inf if run.settings.model_seconds is None else run.settings.model_seconds
    bank = [card for card in bank if card.cost == "free" or _within(run, [card], rows, seconds)]
    cards = [card for each in judges for card in each.cards()] + bank
    picked = retrieve.picked(run, run.task, retrieve.ranked(run.task, cards)[:RANKED], PICKED)
    judges = [each.only({card.name for card in picked}) for each in judges]
    for each in judges:
        each.criteria = retrieve.within_token_budget(run, each.criteria, rows)
    return Retrieved(judges, [*asked_for, *_within(run, [card for card in picked if card in bank], rows, seconds)])


def _within(run: Run, cards: Sequence[MetricCard], rows: Sequence[Row], seconds: float) -> list[MetricCard]:
    """The cards, in order, whose models fit in `seconds` together."""
    too_slow = over_budget([card for card in cards if card.cost != "free"], rows, seconds, math.inf)
    run.dropped |= too_slow
    return [card for card in cards if card.name not in too_slow]
