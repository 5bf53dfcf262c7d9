"""The learner: generate, retrieve, teach, score, fuse."""

from collections.abc import Sequence
from dataclasses import replace

from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import OVERALL, RATING, Criterion
from steelyard.optimizers.learning import paper
from steelyard.optimizers.learning.assemble import Scored
from steelyard.optimizers.learning.generate import generate_criteria
from steelyard.optimizers.learning.labelled import Labelled, judged_text
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.retrieve import checks_claims, retrieve_bank, retrieve_criteria
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable, plain_judge
from steelyard.optimizers.learning.teach import teach
from steelyard.programs.judging.faithfulness import Faithfulness
from steelyard.programs.judging.modes import in_mode


def candidates(run: Run, aspects: Sequence[Labelled]) -> list[Scored]:
    """Everything before the fit: for each aspect, its candidates and their held-out scores."""
    rows = all_rows(aspects)
    taken = reserved_names(run, aspects)
    if run.settings.paper:
        return [Scored(each, *paper.candidates(run, each.rows, set(taken))) for each in aspects]
    criteria = generate_criteria(run, rows, taken)
    criteria = retrieve_criteria(run, criteria, rows, taken)
    return teach_and_score(run, aspects, criteria, retrieve_bank(run, rows))


def teach_and_score(
    run: Run, aspects: Sequence[Labelled], criteria: Sequence[Criterion], bank: Sequence[MetricCard]
) -> list[Scored]:
    table = ScoreTable(all_rows(aspects))
    table.add_bank(run, bank)
    plain = plain_calls(run, aspects)
    table.add_judges(run, plain)
    others = [JudgeCall(Faithfulness())] if checks_claims(run, table.rows) else []
    if not run.teachable:
        others += map(JudgeCall, run.arrange(criteria))
        table.add_judges(run, others)
        return [Scored(each, [*plain, *others], table.of(each, aspects)) for each in aspects]

    taught = teach(run, aspects, criteria, table)
    table.add_judges(run, [*taught.calls, *others])
    scored = []
    for each in aspects:
        saved = map(JudgeCall, run.with_criteria(taught.final[each.aspect], criteria))
        teaching = replace(run.teaching, asked=criteria, labels=each.digest(), aspect=each.aspect)
        scored.append(Scored(each, [*plain, *saved, *others], table.of(each, aspects), teaching))
    return scored


def plain_calls(run: Run, aspects: Sequence[Labelled]) -> list[JudgeCall]:
    if run.judge is None:
        return []
    together = plain_judge(run).asking([each.plain for each in aspects])
    return [JudgeCall(panel) for panel in in_mode(together, run.mode)]


def all_rows(aspects: Sequence[Labelled]) -> Sequence[Row]:
    """Every row that has a label for some aspect, once."""
    if len(aspects) == 1:
        return aspects[0].rows
    return list({judged_text(row): row for each in reversed(aspects) for row in each.rows}.values())


def reserved_names(run: Run, aspects: Sequence[Labelled]) -> set[str]:
    named = [OVERALL, RATING, *(each for aspect in aspects for each in (aspect.plain, aspect.rating))]
    columns = (key for aspect in aspects for row in aspect.rows for key in row.scores)
    rules = (rule.name for rule in run.owner.rules)
    return {*columns, *rules, *(each.name for each in named), *(card.name for card in registry.cards())}
