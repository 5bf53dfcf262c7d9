"""Steps 3 and 4 together: the judge is taught, and every candidate scores rows that did not teach it."""

from collections.abc import Sequence
from dataclasses import replace

from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import Criterion
from steelyard.optimizers.learning.assemble import Scored
from steelyard.optimizers.learning.labelled import Labelled, all_rows
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.retrieve import checks_claims
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable, plain_judge
from steelyard.optimizers.learning.teach import teach
from steelyard.programs.judging.faithfulness import Faithfulness
from steelyard.programs.judging.modes import in_mode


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
