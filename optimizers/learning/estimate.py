"""What learning would spend, from the real prompts with stand-ins for what the proposer has yet to write."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.usage import Usage
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import Criterion, library
from steelyard.optimizers.evaluation import robustness
from steelyard.optimizers.learning import paper_judges, probing, refine
from steelyard.optimizers.learning.generate import Generated
from steelyard.optimizers.learning.plan import RUBRIC_JUDGES, SINGLE_JUDGES, Run
from steelyard.optimizers.learning.retrieve import PAPER_RANKED, PICKED, PICKED_ALONE, RANKED
from steelyard.optimizers.learning.score_table import JudgeCall
from steelyard.programs.edits.probes import probed
from steelyard.programs.judging.judges import Judge, Panel
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.proposing.rated_examples import best_and_worst

_INSTRUCTION_TOKENS = 250
_CARD_TOKENS = 110
_SEPARATE_JUDGES_KEPT = 4
_TOKENS_PER_CRITERION, _TOKENS_PER_RUBRIC = 75, 150
_LEVEL = "The output shows this quality to about this degree."
# Distinct prompts that MIPROv2 evaluates, calls that bootstrap its examples, and calls that write instructions.
_MIPRO = {"default": (4, 5, 5), "paper": (9, 25, 11)}


def stand_ins(run: Run, rows: Sequence[Row], mode: Mode, taken: set[str], usage: Usage) -> Generated:
    """Judges as large as those that `generate` would make from `rows`. Its cost is added to `usage`."""
    assert run.writer and run.judge
    models = cycle(library())
    criteria = [replace(next(models), output_only=False) for _ in range(SINGLE_JUDGES)]
    shown = _INSTRUCTION_TOKENS + estimate_tokens(run.task + best_and_worst(rows))
    usage.add(Usage.of_call(shown, SINGLE_JUDGES * _TOKENS_PER_CRITERION, run.writer.info.price))
    fitted = []
    if not run.yes_no_judge:
        criteria += [replace(next(models), levels=(_LEVEL,) * 5) for _ in range(RUBRIC_JUDGES)]
        usage.add(Usage.of_call(shown, RUBRIC_JUDGES * _TOKENS_PER_RUBRIC, run.writer.info.price))
        fitted = _fitted_stand_ins(run, rows, mode, usage)
    if run.refinement_rounds and (refining := refine.refining_rows(rows, run.settings.seed)):
        changes, rounds = criteria[: refine.CHANGES_PER_ROUND], run.refinement_rounds
        usage.add(Usage.of_call(shown, len(changes) * _TOKENS_PER_CRITERION, run.writer.info.price, rounds))
        for some, times in ((criteria, 1), (changes, rounds)):
            for panel in run.arrange(some, mode):
                usage.add(judging(run, panel, refining, times))
    return Generated(frozenset(row.group for row in rows), [each.named_apart(taken) for each in criteria], fitted)


def retrieved_stand_ins(run: Run, judges: list[Generated], usage: Usage) -> list[Generated]:
    """For a judge that takes a fixed number of general criteria, so that no ranking is needed."""
    general: Sequence[Criterion] = library()[-(PICKED if judges else PICKED_ALONE) :]
    if run.writer:
        cards = PAPER_RANKED // 2 if run.settings.paper else RANKED
        usage.add(Usage.of_call(_INSTRUCTION_TOKENS + cards * _CARD_TOKENS, 60, run.writer.info.price))
    if not judges:
        return [Generated(criteria=list(general))]
    judges[0].criteria += [] if run.settings.paper else general
    return judges


def seated(run: Run, seats: Sequence[JudgeCall], rows: Sequence[Row]) -> Usage:
    """Filling the score table."""
    usage = Usage()
    for seat in seats:
        usage.add(judging(run, seat.panel, [row for row in rows if row.group not in seat.barred]))
    return usage


def afterwards(run: Run, seats: Sequence[JudgeCall], rows: Sequence[Row]) -> Usage:
    """Hardening and the robustness check, if the fit keeps as many calls as it usually does."""
    panels = sorted((seat.panel for seat in seats), key=lambda panel: -len(panel.criteria))
    panels = panels[: _SEPARATE_JUDGES_KEPT if panels and len(panels[0].criteria) == 1 else 1]
    checked = robustness.sample(rows, run.check_rows(with_judges=bool(panels)), run.settings.seed)
    usage, variants = robustness.estimate_edits(checked, run.writer if checked else None)
    if run.settings.harden:
        places = probing.probe_positions(rows, bool(panels), run.settings.seed)
        variants += [probe for place in places for probe in probed(rows[place], "hardening", 0).values()]
    for panel in panels:
        usage.add(judging(run, panel, variants))
    return usage


def judging(run: Run, panel: Panel, rows: Sequence[Row], times: float = 1) -> Usage:
    """Scoring `rows` with `panel`, `times` over."""
    assert run.judge
    if not rows:
        return Usage()
    prompt, completion = (sum(tokens) // len(rows) for tokens in zip(*map(panel.estimate, rows), strict=True))
    return Usage.of_call(prompt, completion, run.judge.info.price, round(times * len(rows)))


def _fitted_stand_ins(run: Run, rows: Sequence[Row], mode: Mode, usage: Usage) -> list[Judge]:
    assert run.writer
    seed, paper = run.settings.seed, run.settings.paper
    teaching = paper_judges.Teaching.of(rows, seed)
    if len(teaching.check) < 2:
        return []
    by_example, compiled, *_ = paper_judges.example_judges(run.task, "stand_in", mode, teaching, seed, paper=paper)
    rounds = paper_judges.EXAMPLE_SETS if paper else (paper_judges.EXAMPLE_SETS + paper_judges.FINALISTS) / 2
    usage.add(judging(run, by_example, teaching.check, rounds))
    compiled.rate.demos = compiled.rate.demos[: 3 if paper else 1]
    prompts, bootstrapping, writing = _MIPRO[run.settings.recipe]
    usage.add(judging(run, compiled, teaching.check, prompts + bootstrapping / len(teaching.check)))
    usage.add(Usage.of_call(2 * compiled.estimate(rows[0])[0], 100, run.writer.info.price, writing))
    return [by_example, compiled]
