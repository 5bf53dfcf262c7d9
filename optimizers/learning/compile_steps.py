"""Compiling the steps of learning across several labelled tasks, and measuring each on tasks that it did not see."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import dspy
import numpy as np

from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.criteria import OVERALL, RATING
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.compile.search import Compiled, Grade, compile_program
from steelyard.optimizers.fusion.agreement import kendall_tau
from steelyard.optimizers.learning import examples as rated_examples
from steelyard.optimizers.learning.labelled import judged_text
from steelyard.optimizers.learning.paper_judges import RatedRows
from steelyard.optimizers.learning.splitting import split_rows
from steelyard.programs.judging.items import render
from steelyard.programs.judging.judges import EXAMPLE_CHARS, Judge, Rater
from steelyard.programs.judging.label_scale import LabelScale
from steelyard.programs.judging.modes import arrange, find_mode
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.judging.scoring import score_rows
from steelyard.programs.proposing.proposers import Drafter, Proposer, Reviser, RubricProposer, listing
from steelyard.programs.proposing.rated_examples import contrasts_and_ends, unrated
from steelyard.programs.proposing.selector import Selector
from steelyard.programs.proposing.teacher import Teacher

CRITERIA, PICKS = 4, 4
RATED_PER_TASK = 4
TEACHER_TOKENS = 4000


@dataclass(frozen=True)
class LabelledTask:
    task: str
    rows: Sequence[Row]


def compile_steps(
    tasks: Mapping[str, LabelledTask], lm: ScheduledLM, *, checked_rows: int = 20, **search: Any
) -> dict[str, Compiled]:
    """Each field of `Steps`. `search` is `optimizer`, `rounds` and `seed`. It takes at least six tasks."""
    first = next(iter(tasks.values()))
    with lm.scheduler:
        mode = find_mode(lm, first.task, first.rows)
    splits = {name: split_rows(each.rows, 0) for name, each in tasks.items()}
    checked = {}
    for name, plan in splits.items():
        taught = {row.group for row in plan.teaching[0]}
        others = [row for row in plan.fitted if row.group not in taught]
        checked[name] = random.Random(0).sample(others, min(checked_rows, len(others)))

    def compiled(program: dspy.Module, inputs: Sequence[tuple[str, dict[str, Any], Any]], grade: Grade) -> Compiled:
        examples = [
            dspy.Example(**given, source=name, answer=answer).with_inputs(*given) for name, given, answer in inputs
        ]
        return compile_program(program, examples, [name for name, *_ in inputs], grade, lm=lm, **search)

    results = {}
    writers = {"proposer": Proposer(), "rubric_proposer": RubricProposer(), "reviser": Reviser(), "drafter": Drafter()}
    for key, proposer in writers.items():
        show = unrated if key == "drafter" else contrasts_and_ends
        shown = {"in_use": listing([OVERALL] if key == "reviser" else []), "count": CRITERIA}
        inputs = [
            (name, {"task": each.task, "examples": show(splits[name].teaching[0]), **shown}, None)
            for name, each in tasks.items()
        ]
        results[key] = compiled(proposer, inputs, _criteria_grade(proposer, checked, mode, lm))
    teaching = [(name, *_teaching(each, splits[name].teaching[0])) for name, each in tasks.items()]
    results["teacher"] = compiled(Teacher(), teaching, _guidelines_grade(checked, mode, lm))
    results["selector"] = compiled(Selector(), [(name, *_picking(each)) for name, each in tasks.items()], _picks_grade)
    ratings = [(name, *rating) for name, each in tasks.items() for rating in _ratings(each)]
    results["rater"] = compiled(Rater(mode), ratings, _rating_grade)
    return results


def _criteria_grade(proposer: Proposer, checked: Mapping[str, Sequence[Row]], mode: Mode, lm: ScheduledLM) -> Grade:
    def grade(gold: dspy.Example, proposed: dspy.Prediction) -> tuple[float, str]:
        taken: set[str] = set()
        criteria = [one.named_apart(taken) for one in proposer.criteria(gold.task, proposed.criteria)[:CRITERIA]]
        rows = checked[gold.source]
        verdicts = score_rows(rows, arrange(gold.task, criteria, mode, separate=False), [], lm)
        values = np.array([[verdict.scores[one.name].value for one in criteria] for verdict in verdicts], dtype=float)
        tau = _tau(np.ma.masked_invalid(values).mean(axis=1).filled(np.nan), rows)
        each = "\n".join(
            f"τ {_tau(column, rows):+.2f}: {one.question}" for one, column in zip(criteria, values.T, strict=True)
        )
        return (1 + tau) / 2, f"Together the criteria agree with the raters of other outputs at τ {tau:+.2f}.\n{each}"

    return grade


def _teaching(labelled: LabelledTask, rows: Sequence[Row]) -> tuple[dict[str, Any], LabelScale]:
    scale = LabelScale.of(row.label or 0.0 for row in labelled.rows)
    unjudged = dict.fromkeys(map(judged_text, rows), Score(None))
    shown = rated_examples.for_teacher(rows, unjudged, scale, TEACHER_TOKENS)
    return {"task": labelled.task, "scale": scale.describe(), "examples": shown}, scale


def _guidelines_grade(checked: Mapping[str, Sequence[Row]], mode: Mode, lm: ScheduledLM) -> Grade:
    def grade(gold: dspy.Example, written: dspy.Prediction) -> tuple[float, str]:
        judge, rows = Judge(gold.task, RATING, mode, guidelines=written.guidelines), checked[gold.source]
        judge.scale = gold.answer
        values = [verdict.scores[RATING.name].value for verdict in score_rows(rows, [judge], [], lm)]
        tau = _tau(np.array(values, dtype=float), rows)
        return (1 + tau) / 2, f"A judge with these guidelines agrees with the raters of other outputs at τ {tau:+.2f}."

    return grade


def _picking(labelled: LabelledTask) -> tuple[dict[str, Any], dict[str, float]]:
    cards = [card for card in registry.shortlist(labelled.rows, download_budget_mb=0)[0] if card.cost == "free"]
    strengths = {}
    for card in cards:
        scores = registry.prepare(card.name, labelled.rows)[0].score(labelled.rows)
        strengths[card.name] = abs(_tau(np.array([score.value for score in scores], dtype=float), labelled.rows))
    return {"task": labelled.task, "cards": "\n\n".join(card.text() for card in cards), "count": PICKS}, strengths


def _picks_grade(gold: dspy.Example, picked: dspy.Prediction) -> tuple[float, str]:
    strengths: dict[str, float] = gold.answer
    best = sorted(strengths, key=strengths.__getitem__, reverse=True)[:PICKS]
    got = sum(strengths.get(name, 0.0) for name in list(dict.fromkeys(picked.names))[:PICKS])
    ideal = fmean(map(strengths.__getitem__, best)) * PICKS
    return got / (ideal or 1.0), f"The metrics that tracked these raters best were {', '.join(best)}."


def _ratings(labelled: LabelledTask) -> list[tuple[dict[str, Any], float]]:
    teaching = RatedRows.of(labelled.rows, 0)
    return [
        ({"task": labelled.task, "item": render(row, EXAMPLE_CHARS, cut_output=True).text}, teaching.share(row))
        for row in teaching.across_fifths(RATED_PER_TASK, random.Random(0))
    ]


def _rating_grade(gold: dspy.Example, rated: dspy.Prediction) -> tuple[float, str]:
    score = rated.scores[OVERALL.name]
    return 1 - abs(score - gold.answer), f"On a scale of 0 to 1 it gave {score:.2f}, and people gave {gold.answer:.2f}."


def _tau(values: np.ndarray, rows: Sequence[Row]) -> float:
    known, labels = ~np.isnan(values), np.array([row.label for row in rows], dtype=float)
    return kendall_tau(values[known], labels[known]) if known.sum() > 2 else 0.0
