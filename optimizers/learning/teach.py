"""Step 3: teaching the judge. It is cross-fitted, so that every label both teaches and tests."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import dspy
import numpy as np
import pandas as pd
from dspy.utils.exceptions import AdapterParseError

from steelyard.core.lm.failures import CallFailed, PromptTooLong
from steelyard.core.parallel import thread_pool
from steelyard.core.rows import Row
from steelyard.core.stats.resampling import assign_folds
from steelyard.core.wording import one_line
from steelyard.metric_bank.criteria import Criterion
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.compile.failures import MostlyFailed
from steelyard.optimizers.compile.search import OPTIMIZERS, search_prompts
from steelyard.optimizers.learning import examples
from steelyard.optimizers.learning.labelled import Labelled, fingerprint, judged_text
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable
from steelyard.programs.judging.judges import Judge, Panel

logger = logging.getLogger(__name__)

FOLDS = 3
COMPILE_ROUNDS, FEWEST_TO_COMPARE, MOST_TO_COMPARE = 4, 15, 30
_LEAST_TEACHER_TOKENS = 600


@dataclass(frozen=True)
class Taught:
    calls: list[JudgeCall]  # for each fold, a judge taught by the other folds
    final: Mapping[str, Panel]  # by aspect, the judge that all its labels taught


def teach(run: Run, aspects: Sequence[Labelled], criteria: Sequence[Criterion], table: ScoreTable) -> Taught:
    """`table` holds the plain judge's scores. Aspects share each fold's call, which also scores `criteria`."""
    assert run.judge
    logger.info(f"Teaching the judge from {len(table.rows)} rated rows.")
    settled = run.settled_guidelines if run.teaching.labels == aspects[0].digest() else None
    aspects = [_judgeable(aspect, table) for aspect in aspects]
    hidden = [*held_out_groups(table.rows, run.settings.seed), frozenset[str]()]
    with thread_pool(run.scheduler.concurrency if run.judge.info.kind == "hosted" else 1) as pool:
        teachings = [
            [
                pool.submit(_guided, run, _without(aspect, groups), table, None if groups else settled)
                for aspect in aspects
            ]
            for groups in hidden
        ]
        *folds, final = ([teaching.result() for teaching in each] for each in teachings)
    everyone = frozenset(row.group for row in table.rows)
    run.notes.append(
        f"The rows were split into {len(folds)} folds, each scored by a judge that only the others had taught. "
        "The saved judge was taught by all of them."
    )
    calls = []
    for judges, groups in zip(folds, hidden, strict=False):
        judge = together(judges, [_without(aspect, groups) for aspect in aspects], run.example_tokens)
        calls += [JudgeCall(each, everyone - groups) for each in run.with_criteria(judge, criteria)]
    saved = zip(final, aspects, strict=True)
    return Taught(calls, {aspect.aspect: together([judge], [aspect], run.example_tokens) for judge, aspect in saved})


def held_out_groups(rows: Sequence[Row], seed: int) -> list[frozenset[str]]:
    """Each fold's groups. Every fold gets its share of high and low labels."""
    groups, labels = [row.group for row in rows], np.array([row.label for row in rows], dtype=float)
    folds = assign_folds(pd.factorize(np.array(groups))[0], FOLDS, np.random.default_rng(seed), labels)
    return [frozenset(compress(groups, folds == fold)) for fold in np.unique(folds)]


def untaught(run: Run, aspect: Labelled) -> Judge:
    judge = Judge(run.task, aspect.rating, run.mode)
    judge.rate.signature, judge.scale = run.steps.rater.rate.signature, aspect.scale
    return judge


def together(judges: Sequence[Judge], aspects: Sequence[Labelled], tokens: int) -> Panel:
    """One call that gives each aspect's rating, with rated examples."""
    first = judges[0]
    panel = Panel(first.task, [judge.criteria[0] for judge in judges], first.mode)
    panel.rate.signature = first.rate.signature
    panel.scale = first.scale
    shares: dict[str, dict[str, float]] = {}
    for judge, aspect in zip(judges, aspects, strict=True):
        panel.guidelines += [f"For {judge.names[0]}: {line}" if len(judges) > 1 else line for line in judge.guidelines]
        for row in aspect.rows:
            shares.setdefault(_key(row), {})[judge.names[0]] = round(aspect.scale.share(row.label or 0.0), 3)
    panel.rate.demos = [
        dspy.Example(item=item, scores=shares[_key(row)], row=row.id, comment=examples.comment_of(row))
        for row, item in (examples.for_judge(aspects[0].rows, tokens) if aspects[0].rows else ())
    ]
    panel.taught_by = sorted({fingerprint(row) for aspect in aspects for row in aspect.rows})
    return panel


def _key(row: Row) -> str:
    return row.pair + judged_text(row)


def _judgeable(aspect: Labelled, table: ScoreTable) -> Labelled:
    """A row that the provider refused would, as an example, have it refuse every call."""
    cells = zip(table.rows, table.cells.get(aspect.plain.name, ()), strict=False)
    refused = {judged_text(row) for row, cell in cells if cell and cell.error}
    return replace(aspect, rows=[row for row in aspect.rows if judged_text(row) not in refused])


def _without(aspect: Labelled, groups: frozenset[str]) -> Labelled:
    return replace(aspect, rows=[row for row in aspect.rows if row.group not in groups])


def _guided(run: Run, aspect: Labelled, table: ScoreTable, settled: Sequence[str] | None) -> Judge:
    judge, cells = untaught(run, aspect), table.cells.get(aspect.plain.name, [None] * len(table.rows))
    plain = {judged_text(row): cell or Score(None) for row, cell in zip(table.rows, cells, strict=True)}
    judge.guidelines = _guidelines(run, aspect, plain) if settled is None else list(settled)
    return _compiled(run, judge, aspect) if run.settings.compiler and run.writer else judge


def _guidelines(run: Run, aspect: Labelled, plain: Mapping[str, Score]) -> list[str]:
    kept, rejected, tokens = run.teaching.own_guidelines, run.teaching.rejected_guidelines, run.teacher_tokens
    scale = aspect.scale.describe() + (f" They rate one aspect alone: {aspect.aspect}." if aspect.aspect else "")
    while run.writer and aspect.rows:
        try:
            with dspy.context(lm=run.writer, trace=None):
                shown = examples.for_teacher(aspect.rows, plain, aspect.scale, tokens)
                return list(run.steps.teacher(run.task, scale, shown, kept, rejected).guidelines)
        except CallFailed as error:
            if not isinstance(error, PromptTooLong) or (tokens := tokens // 2) < _LEAST_TEACHER_TOKENS:
                run.warnings.append(f"The proposer could not write guidelines ({error}). Try a stronger `proposer_lm`.")
                break
    return list(kept)


def _compiled(run: Run, judge: Judge, aspect: Labelled) -> Judge:
    """`judge` with instructions by GEPA or MIPROv2. They add no demo, which would hold the model's own guess."""
    assert run.judge and run.writer and run.settings.compiler
    name, scale, (low, high) = judge.names[0], aspect.scale, judge.mode.scale
    rows = sorted(aspect.rows, key=fingerprint)
    compared = min(MOST_TO_COMPARE, len(rows) * 2 // 3)
    if compared < FEWEST_TO_COMPARE:
        run.notes.append(f"Some judges were not compiled: that takes {FEWEST_TO_COMPARE} rows to compare prompts on.")
        return judge

    def grade(gold: dspy.Example, answer: dspy.Prediction) -> tuple[float, str]:
        given, wanted = answer.scores[name], gold.scores[name]
        said = f"It gave {low + given * (high - low):.3g}, and the raters' score is {low + wanted * (high - low):.3g}."
        return 1 - abs(given - wanted), f"{said} {gold.comment}".strip()

    rated = [
        dspy.Example(
            item=judge.item(row).text, scores={name: scale.share(row.label or 0.0)}, comment=examples.comment_of(row)
        ).with_inputs("item")
        for row in rows
    ]
    # An optimiser sees only these instructions, so they have to say what is rated, and on what scale.
    student = judge.deepcopy()
    about = f"The task is: {run.task}\nPredict its raters' score, from {low} (worst) to {high} (best)."
    student.rate.signature = judge.rate.signature.with_instructions(f"{judge.rate.signature.instructions}\n{about}")
    search = run.settings.compiler, run.judge, run.writer, 0, COMPILE_ROUNDS, run.settings.seed
    try:
        best: Judge = search_prompts(student, rated[compared:], rated[:compared], grade, *search)
    except (CallFailed, AdapterParseError, MostlyFailed) as error:
        cause, compiler = one_line(error, 200), OPTIMIZERS[run.settings.compiler]
        run.warnings.append(f"{compiler} could not compile the judge ({cause}). Try a stronger `proposer_lm`.")
        return judge
    return judge if best.rate.signature.instructions == student.rate.signature.instructions else best
