"""What learning would spend, from the real prompts with stand-ins for what the proposer has yet to write."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.usage import Usage
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import Criterion, library
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.evaluation import robustness
from steelyard.optimizers.learning import examples, paper, paper_judges, refine, retrieve, teach
from steelyard.optimizers.learning.candidates import plain_calls
from steelyard.optimizers.learning.generate import DRAFTED
from steelyard.optimizers.learning.labelled import Labelled, all_rows, judged_text
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.probing import probe_positions
from steelyard.optimizers.learning.refit import Refit
from steelyard.optimizers.learning.rubric import rubric_panels
from steelyard.optimizers.learning.score_table import JudgeCall
from steelyard.programs.edits.probes import probed
from steelyard.programs.judging.faithfulness import Faithfulness
from steelyard.programs.judging.judges import Judge
from steelyard.programs.judging.scoring import AnyJudge
from steelyard.programs.proposing.rated_examples import best_and_worst, unrated

_INSTRUCTION_TOKENS, _CARD_TOKENS = 300, 110
_TOKENS_PER_CRITERION, _TOKENS_PER_RUBRIC = 75, 150
_SEPARATE_JUDGES_KEPT, _CRITERIA_KEPT = 4, 4
_LEVEL = "The output shows this quality to about this degree."
_GUIDELINES = ["The raters take about one point off when an output has this fault, and more when it has several."] * 8
_FINDING = Score(0.5, "The output has a fault of this kind, which the judge describes in about this many words.")
# Distinct prompts that MIPROv2 evaluates, calls that bootstrap its examples, and calls that write instructions.
_MIPRO_PROMPTS, _MIPRO_BOOTSTRAPS, _MIPRO_PROPOSALS = 9, 25, 11


def of_learning(run: Run, aspects: Sequence[Labelled]) -> Usage:
    if run.judge is None:
        return Usage()
    if run.settings.paper:
        return _total(*(_of_paper(run, each.rows) for each in aspects))
    rows = all_rows(aspects)
    usage, criteria = _of_criteria(run, rows, retrieving=True)
    return _total(usage, _of_teaching(run, aspects, criteria))


def of_refit(refit: Refit) -> Usage:
    if refit.run.judge is None:
        return Usage()
    if refit.teaches and refit.asks_the_same:
        run, rows = refit.run, refit.labelled.rows
        # With the plain judge's replies in the store, the same run's other replies are there too.
        if not (stored := of_judging(run, plain_calls(run, [refit.labelled]), rows)).calls:
            return stored
    if refit.teaches:
        return _of_teaching(refit.run, [refit.labelled], refit.run.teaching.asked)
    return _of_calls(refit.run, *refit.saved_calls())


def of_rubric(run: Run, rows: Sequence[Row], *, draft: bool) -> Usage:
    usage, criteria = _of_criteria(run, rows, retrieving=False) if draft else (Usage(), list(run.owner.criteria))
    return _total(usage, of_checking(run, rubric_panels(run, criteria), rows), _written(run, _INSTRUCTION_TOKENS, 60))


def _of_criteria(run: Run, rows: Sequence[Row], *, retrieving: bool) -> tuple[Usage, list[Criterion]]:
    own, count = list(run.owner.criteria), retrieve.CANDIDATE_CRITERIA if retrieving else DRAFTED
    usage = _written(run, estimate_tokens(run.task + unrated(rows)), max(DRAFTED - len(own), 0) * _TOKENS_PER_CRITERION)
    if retrieving:
        usage.add(_written(run, retrieve.RANKED * _CARD_TOKENS, 20))
    return usage, retrieve.within_token_budget(run, [*own, *_stand_ins(max(count - len(own), 0))], rows)


def _of_teaching(run: Run, aspects: Sequence[Labelled], criteria: Sequence[Criterion]) -> Usage:
    rows = all_rows(aspects)
    calls = [*plain_calls(run, aspects), *([JudgeCall(Faithfulness())] if retrieve.checks_claims(run, rows) else [])]
    if not run.teachable:
        return _of_calls(run, [*calls, *map(JudgeCall, run.arrange(criteria))], rows)
    usage, findings = of_judging(run, calls, rows), dict.fromkeys(map(judged_text, rows), _FINDING)
    for groups in (*teach.held_out_groups(rows, run.settings.seed), frozenset[str]()):
        training = [replace(each, rows=[row for row in each.rows if row.group not in groups]) for each in aspects]
        judges = [teach.untaught(run, each) for each in aspects]
        for judge, each in zip(judges, training, strict=True):
            shown = examples.for_teacher(each.rows, findings, each.scale, run.teacher_tokens) if each.rows else ""
            usage.add(_written(run, estimate_tokens(shown), estimate_tokens(" ".join(_GUIDELINES))))
            judge.guidelines = _GUIDELINES
            if run.settings.compiler:
                compared = of_judging(run, [JudgeCall(judge)], each.rows[: teach.MOST_TO_COMPARE])
                usage.add(
                    _total(compared.scaled(teach.COMPILE_ROUNDS), _written(run, 1500, 200).scaled(teach.COMPILE_ROUNDS))
                )
        panel = teach.together(judges, training, run.example_tokens)
        held_out = [row for row in rows if row.group in groups]
        usage.add(of_judging(run, [*map(JudgeCall, run.with_criteria(panel, criteria))], held_out))
    saved = run.with_criteria(panel, criteria[:_CRITERIA_KEPT])[:_SEPARATE_JUDGES_KEPT]
    return _total(usage, of_checking(run, saved, rows).scaled(len(aspects)))


def _of_paper(run: Run, rows: Sequence[Row]) -> Usage:
    split, usage = paper.plan_split(run, rows), Usage()
    judges = [stand_in_judges(run, teaching, str(number), usage) for number, teaching in enumerate(split.teaching)]
    usage.add(of_picking(run, paper.RANKED // 2))
    judges = judges or [
        paper.Generated(criteria=retrieve.within_token_budget(run, _stand_ins(paper.GENERAL_JUDGES), rows))
    ]
    return _total(usage, _of_calls(run, paper.judge_calls(run, judges), split.fitted))


def stand_in_judges(run: Run, rows: Sequence[Row], suffix: str, usage: Usage) -> paper.Generated:
    """Judges as large as those that the paper's recipe would make from `rows`. Their cost is added to `usage`."""
    shown = estimate_tokens(run.task + best_and_worst(rows))
    made = paper.Generated(frozenset(row.group for row in rows), _stand_ins(paper.SINGLE_JUDGES, f"single{suffix}"))
    usage.add(_written(run, shown, paper.SINGLE_JUDGES * _TOKENS_PER_CRITERION))
    if not run.yes_no_judge:
        rubrics = _stand_ins(paper.RUBRIC_JUDGES, f"rubric{suffix}")
        made.criteria += [replace(one, levels=(_LEVEL,) * 5) for one in rubrics]
        usage.add(_written(run, shown, paper.RUBRIC_JUDGES * _TOKENS_PER_RUBRIC))
        made.fitted = _paper_judges(run, rows, usage)
    usage.add(_of_refining(run, made.criteria, rows, shown))
    return made


def of_picking(run: Run, cards: int) -> Usage:
    return _written(run, cards * _CARD_TOKENS, 60)


def _of_refining(run: Run, criteria: Sequence[Criterion], rows: Sequence[Row], shown_tokens: int) -> Usage:
    if not (run.refinement_rounds and (rows := refine.refining_rows(rows, run.settings.seed))):
        return Usage()
    changes = criteria[: refine.CHANGES_PER_ROUND]
    first, again = (of_judging(run, [*map(JudgeCall, run.arrange(some))], rows) for some in (criteria, changes))
    each_round = _total(_written(run, shown_tokens, len(changes) * _TOKENS_PER_CRITERION), again)
    return _total(first, each_round.scaled(run.refinement_rounds))


def _paper_judges(run: Run, rows: Sequence[Row], usage: Usage) -> list[Judge]:
    rated = paper_judges.RatedRows.of(rows, run.settings.seed)
    if len(rated.check) < 2:
        return []
    student = paper_judges.untaught(run, paper_judges.EXAMPLE_JUDGE)
    by_example, compiled, *_ = paper_judges.example_candidates(student, rated, run.settings.seed)
    compiled.rate.demos = compiled.rate.demos[:3]
    passes = _MIPRO_PROMPTS + _MIPRO_BOOTSTRAPS / len(rated.check)
    usage.add(of_judging(run, [JudgeCall(by_example)], rated.check).scaled(paper_judges.EXAMPLE_SETS))
    usage.add(of_judging(run, [JudgeCall(compiled)], rated.check).scaled(passes))
    usage.add(_written(run, 2 * compiled.estimate(rows[0])[0] - _INSTRUCTION_TOKENS, 100).scaled(_MIPRO_PROPOSALS))
    return [by_example, compiled]


def _of_calls(run: Run, calls: Sequence[JudgeCall], rows: Sequence[Row]) -> Usage:
    return _total(of_judging(run, calls, rows), of_checking(run, likely_kept(calls), rows))


def likely_kept(calls: Sequence[JudgeCall]) -> list[AnyJudge]:
    """A metric usually keeps its largest panel, or a few separate judges."""
    panels = sorted((call.panel for call in calls), key=lambda panel: -len(panel.criteria))
    return panels[: _SEPARATE_JUDGES_KEPT if len(panels[0].criteria) == 1 else 1]


def of_checking(run: Run, panels: Sequence[AnyJudge], rows: Sequence[Row]) -> Usage:
    checked = robustness.sample(rows, run.check_rows(with_judges=True), run.settings.seed)
    usage, variants = robustness.estimate_edits(checked, run.writer if checked else None)
    if run.settings.harden:
        places = probe_positions(rows, True, run.settings.seed)
        variants += [probe for place in places for probe in probed(rows[place], "hardening", 0).values()]
    return _total(usage, of_judging(run, [*map(JudgeCall, panels)], variants))


def of_judging(run: Run, calls: Sequence[JudgeCall], rows: Sequence[Row]) -> Usage:
    assert run.judge
    jobs = ((call.panel, row) for call in calls for row in rows if row.group not in call.barred)
    return run.judge.estimate((functools.partial(panel.judge, row), panel.estimate(row)[1]) for panel, row in jobs)


def _written(run: Run, shown_tokens: int, reply_tokens: int) -> Usage:
    if not (run.writer and reply_tokens):
        return Usage()
    return Usage.of_call(_INSTRUCTION_TOKENS + shown_tokens, reply_tokens, run.writer.info.price)


def _stand_ins(count: int, prefix: str = "criterion") -> list[Criterion]:
    models = enumerate(islice(cycle(library()), count))
    return [replace(each, name=f"{prefix}_{number}", output_only=False) for number, each in models]


def _total(*parts: Usage) -> Usage:
    total = Usage()
    for part in parts:
        total.add(part)
    return total
