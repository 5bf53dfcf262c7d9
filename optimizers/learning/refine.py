"""Refining the paper's criteria: the proposer sees the worst mistakes, and a change stays if it helps on other rows.

All of it happens among the rows that teach, so no label that agreement is measured on can shape a criterion.
"""

import logging
import random
from collections.abc import Sequence
from dataclasses import replace

import dspy
import numpy as np
import pandas as pd

from steelyard.core.lm.failures import CallFailed
from steelyard.core.rows import Row
from steelyard.core.stats.arrays import Floats, Mask
from steelyard.core.stats.resampling import renumbered
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import Criterion
from steelyard.optimizers.fusion.held_out import cross_validate, draw_repeats, make_folds
from steelyard.optimizers.fusion.labels import NO_PARTNER, Labels
from steelyard.optimizers.fusion.selection import FREE, LEAST_GAIN, Candidates, correlation
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.score_table import JudgeCall, score_candidates
from steelyard.programs.judging.judges import EXAMPLE_CHARS
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.proposing.rated_examples import example

logger = logging.getLogger(__name__)

MOST_ROWS = 30
FEWEST_ROWS, FEWEST_GROUPS = 10, 3
MISTAKES_SHOWN = 4
CHANGES_PER_ROUND = 3


def refining_rows(rows: Sequence[Row], seed: int) -> list[Row]:
    """Whole groups, up to about `MOST_ROWS`; none if there are too few to hold any out."""
    groups = sorted({row.group for row in rows})
    chosen: list[Row] = []
    for group in random.Random(seed).sample(groups, len(groups)):
        if len(chosen) < MOST_ROWS or len({row.group for row in chosen}) < FEWEST_GROUPS:
            chosen += [row for row in rows if row.group == group]
    enough = len(chosen) >= FEWEST_ROWS and len(groups) >= FEWEST_GROUPS
    return chosen if enough and len({row.label for row in chosen}) > 1 else []


def refine(
    run: Run, criteria: Sequence[Criterion], rows: Sequence[Row], mode: Mode, taken: set[str]
) -> list[Criterion]:
    criteria = list(criteria)
    if not (run.refinement_rounds and criteria and (rows := refining_rows(rows, run.settings.seed))):
        return criteria
    logger.info(f"Refining the criteria on {len(rows)} rows.")
    labels, free = _labels(rows), [card for card in registry.shortlist(rows)[0] if card.cost == "free"]
    scores = _scores(run, criteria, free, rows, mode)
    offered, kept = 0, []
    unshown = np.ones(len(rows), dtype=bool)
    for _ in range(run.refinement_rounds):
        errors = _errors(_predicted(scores, criteria, labels, run.settings.seed), labels)
        shown = _worst(errors * unshown, labels)
        unshown &= ~shown
        try:
            changes = _changes(run, criteria, rows, errors, shown, taken)
        except CallFailed as error:
            run.notes.append(f"The proposer could not refine its criteria ({error}).")
            break
        offered += len(changes)
        new_scores = _scores(run, [new for new, _ in changes], [], rows, mode)
        for new, old in changes:
            trial = [new, *(criterion for criterion in criteria if criterion.name != old)]
            trial_scores = scores.drop(columns=[c.name for c in criteria if c.name == old], errors="ignore")
            trial_scores[new.name] = new_scores.get(new.name, np.nan)
            before, after = (
                _agreement(_predicted(*metric, labels, run.settings.seed), labels, ~shown)
                for metric in ((scores, criteria), (trial_scores, trial))
            )
            if after >= before + LEAST_GAIN:
                criteria, scores = trial, trial_scores
                kept.append(new.name)
    names = f": {', '.join(kept)}" if kept else ""
    run.notes += [f"Refinement kept {len(kept)} of {offered} changes to the criteria{names}."] if offered else []
    return criteria


def _changes(
    run: Run, criteria: Sequence[Criterion], rows: Sequence[Row], errors: Floats, shown: Mask, taken: set[str]
) -> list[tuple[Criterion, str]]:
    mistakes = [
        example(rows[i], f"the metric put it too {'low' if errors[i] > 0 else 'high'}", EXAMPLE_CHARS)
        for i in np.flatnonzero(shown).tolist()
    ]
    with dspy.context(lm=run.writer, trace=None):
        changes = run.steps.reviser.revise(run.task, "\n".join(mistakes), CHANGES_PER_ROUND, criteria)
    return [(new.named_apart(taken), old) for new, old in changes]


def _scores(
    run: Run, criteria: Sequence[Criterion], bank: Sequence[MetricCard], rows: Sequence[Row], mode: Mode
) -> pd.DataFrame:
    aside = replace(run, notes=[], warnings=[], dropped={})  # the final table gives its own account of failures
    return score_candidates(aside, list(map(JudgeCall, run.arrange(criteria, mode))), bank, rows).values()


def _labels(rows: Sequence[Row]) -> Labels:
    partner = [
        next((j for j, other in enumerate(rows) if row.pair and other.pair == row.pair and j != i), NO_PARTNER)
        for i, row in enumerate(rows)
    ]
    values, groups = np.array([row.label for row in rows], dtype=float), np.array([row.group for row in rows])
    return Labels(values, renumbered(groups), np.array(partner), np.ones(len(rows), dtype=bool))


def _predicted(scores: pd.DataFrame, criteria: Sequence[Criterion], labels: Labels, seed: int) -> Floats:
    values, is_judge = scores.to_numpy(float), scores.columns.isin([criterion.name for criterion in criteria])
    none = np.zeros(values.shape, dtype=bool)
    candidates, targets = (
        Candidates(values, none, is_judge, none[0], np.full(len(is_judge), FREE)),
        labels.targets[:, None],
    )
    folds = make_folds(candidates, labels, draw_repeats(labels, np.random.default_rng(seed)), "default")
    return cross_validate(folds, targets, lambda fold: fold.select(targets, "default")).scores[:, 0]


def _agreement(predicted: Floats, labels: Labels, rows: Mask) -> float:
    return float(correlation(predicted[rows, None], labels.targets[rows, None])[0])


def _errors(predicted: Floats, labels: Labels) -> Floats:
    slope = max(0.0, _agreement(predicted, labels, labels.sampled)) * labels.targets.std() / (predicted.std() or 1.0)
    return np.asarray(labels.targets - slope * predicted)


def _worst(errors: Floats, labels: Labels) -> Mask:
    """The rows put most too low and most too high, each with the other side of its pair."""
    order, shown = np.argsort(errors, kind="stable"), np.zeros(len(errors), dtype=bool)
    shown[[*order[: MISTAKES_SHOWN // 2], *order[-MISTAKES_SHOWN // 2 :]]] = True
    shown[labels.partner[shown & ~labels.rated]] = True
    return shown
