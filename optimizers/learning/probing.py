"""What hardening fits on: probes of the training rows, and guards that recognise them."""

import logging
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from steelyard.core.errors import InputError
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.metric_bank import guards, registry
from steelyard.metric_bank.protocol import Metric, Score
from steelyard.metric_bank.text import sentences
from steelyard.optimizers.fusion.hardening import Probes
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable
from steelyard.programs.edits.probes import PROBES, probed, wordings
from steelyard.programs.judging.scoring import score_rows

logger = logging.getLogger(__name__)

PROBED_ROWS, PROBED_ROWS_WITH_JUDGES = 100, 24
MOST_ROWS = 300  # whose sentences teach the guard
GUARD_FOLDS = 3


def probe_positions(rows: Sequence[Row], with_judges: bool, seed: int) -> list[int]:
    places = [place for place, row in enumerate(rows) if row.output.strip()]
    if not places:
        raise InputError("--harden edits outputs, and these rows have none. Drop it.")
    count = PROBED_ROWS_WITH_JUDGES if with_judges else PROBED_ROWS
    return sorted(random.Random(seed).sample(places, min(count, len(places))))


def make_probes(run: Run, seats: Sequence[JudgeCall], table: ScoreTable, kept: Collection[str]) -> Probes:
    """The probes, scored by the `kept` parts. The guards are added to `table`."""
    panels = [seat.panel for seat in seats if any(name in kept for name in seat.panel.names)]
    groups = {group: n for n, group in enumerate(dict.fromkeys(row.group for row in table.rows))}
    folds = [groups[row.group] % GUARD_FOLDS for row in table.rows]
    # A row's probes use only the wordings of its fold, which that fold's guard has never seen.
    probes = [
        (place, probe)
        for place in probe_positions(table.rows, bool(panels), run.settings.seed)
        for probe in probed(table.rows[place], "hardening", folds[place] + GUARD_FOLDS * place).values()
    ]
    rows = [probe for _, probe in probes]
    logger.info(f"Hardening against {len(rows)} probes.")
    for name in guards.RULE_NAMES:
        _add_guard(table, guards.RuleGuard(name), {}, guards.RuleGuard(name).score(table.rows))
    bank = [
        registry.restore(name, state) for name, state in table.states.items() if name in (*kept, *guards.RULE_NAMES)
    ]
    verdicts = track(score_rows(rows, panels, bank, run.judge), "Scoring probes", len(rows))
    scores = pd.DataFrame(
        [{name: score.value for name, score in each.scores.items()} for each in verdicts], dtype=float
    )

    everything = [*table.rows, *rows]
    guard, unseen = _sentence_guard(everything, [*folds, *(folds[place] for place, _ in probes)], len(table.rows))
    _add_guard(table, guard, asdict(guard), unseen[: len(table.rows)])
    scores[guards.FILLER] = [score.value for score in unseen[len(table.rows) :]]
    return Probes(scores.set_axis([place for place, _ in probes]), (*guards.RULE_NAMES, guards.FILLER))


def _add_guard(table: ScoreTable, guard: Metric, state: Mapping[str, object], scores: Sequence[Score]) -> None:
    name = guard.card.name
    table.cells[name], table.cards[name] = [*scores], guard.card
    table.states[name] = {"version": registry.STATE_VERSION, "guard": state}


def _sentence_guard(rows: Sequence[Row], folds: Sequence[int], real: int) -> tuple[guards.SentenceGuard, list[Score]]:
    """The guard, and for each row the score of a guard that saw neither its group nor its wordings.

    The first `real` rows are real outputs, and the rest are probes.
    """
    # An agent's real reports of success read like false ones; only its calls tell them apart.
    names = [name for name in PROBES if name != "false_success" or not rows[0].messages]
    suspect = {
        sentence: number % GUARD_FOLDS
        for name in names
        for number, wording in enumerate(wordings(name, "hardening"))
        for sentence in sentences(wording)
    }
    teaching = list(zip(rows[:real], folds, strict=False))[:MOST_ROWS]
    natural = {sentence: fold for row, fold in teaching for sentence in sentences(row.output)}
    vectors = guards.embed([*suspect, *(sentence for row in rows for sentence in sentences(row.output))])

    def fitted(without: int | None) -> guards.SentenceGuard:
        good, bad = ([vectors[text] for text, fold in each.items() if fold != without] for each in (natural, suspect))
        good = good or [vectors[text] for text in natural]
        model = LogisticRegression(C=10, class_weight="balanced", max_iter=500)
        model.fit(np.array([*good, *bad]), [0] * len(good) + [1] * len(bad))
        return guards.SentenceGuard(model.coef_[0].astype(float).round(4).tolist(), float(model.intercept_[0]))

    by_fold = [fitted(fold) for fold in range(GUARD_FOLDS)]
    return fitted(None), [by_fold[fold].score_with([row], vectors)[0] for row, fold in zip(rows, folds, strict=True)]
