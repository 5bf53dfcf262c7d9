"""Step 3: every candidate's score for every row, and an account of the cells that failed."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import OVERALL
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.learning.plan import Run
from steelyard.programs.judging.items import render
from steelyard.programs.judging.judges import ITEM_CHARS, Judge, Panel
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.judging.scoring import TooManyUnscored, score_rows

MOST_FAILED = 0.25  # of one candidate's rows, or of all the judges' cells


@dataclass(frozen=True)
class JudgeCall:
    """A panel, and the groups that it may not score because it saw their labels."""

    panel: Panel
    barred: frozenset[str] = frozenset()


def plain_call(task: str, mode: Mode) -> JudgeCall:
    """The judge that is told only the task: the baseline, and one more candidate."""
    return JudgeCall(Judge(task, OVERALL, mode, row_first=bool(mode.choices)))


@dataclass
class ScoreTable:
    rows: Sequence[Row]
    cells: dict[str, list[Score | None]] = field(default_factory=dict)  # None where withheld
    cards: dict[str, MetricCard] = field(default_factory=dict)
    units: dict[str, Hashable] = field(default_factory=dict)
    states: dict[str, dict[str, Any]] = field(default_factory=dict)

    def values(self) -> pd.DataFrame:
        columns = {name: [cell and cell.value for cell in cells] for name, cells in self.cells.items()}
        return pd.DataFrame(columns, index=range(len(self.rows)), dtype=float)

    def row(self, place: int) -> dict[str, Score]:
        return {name: cells[place] or Score(None, "taught by this row") for name, cells in self.cells.items()}

    def withheld(self) -> pd.DataFrame:
        return pd.DataFrame({name: [cell is None for cell in cells] for name, cells in self.cells.items()})

    def judges(self) -> list[str]:
        return [name for name in self.cells if name not in self.states]


def score_candidates(
    run: Run, seats: Sequence[JudgeCall], bank: Sequence[MetricCard], rows: Sequence[Row]
) -> ScoreTable:
    table = ScoreTable(rows)
    _score_bank(run, bank, table)
    _score_judges(run, seats, table)
    _account_for_judge_failures(run, table)
    for name, cells in list(table.cells.items()):
        scored = [cell for cell in cells if cell is not None]
        if absent := [cell for cell in scored if cell.value is None]:
            cause = absent[0].error or absent[0].reason
            if len(absent) > MOST_FAILED * len(scored):
                run.dropped[name] = f"has no value on {len(absent)} of {len(scored)} rows: {cause}"
                del table.cells[name]
                if absent[0].error:
                    run.warnings.append(f"{name} was left out, as it {run.dropped[name]}.")
    return table


def _score_bank(run: Run, bank: Sequence[MetricCard], table: ScoreTable) -> None:
    loaded = ""
    for card in track(sorted(bank, key=lambda card: card.model), "Bank metrics", unit="metric"):
        if loaded and card.model != loaded:
            registry.release_models()
        loaded = card.model
        try:
            metric, state = registry.prepare(card.name, table.rows)
            table.cells[card.name] = [*metric.score(table.rows)]
        except ModelUnavailableError as error:
            run.dropped[card.name] = str(error)
            run.notes.append(f"{card.name} was left out. {error}")
            continue
        table.cards[card.name], table.states[card.name] = card, state
        if card.cost != "free":
            table.units[card.name] = card.model or card.name
    if loaded:
        registry.release_models()


def _score_judges(run: Run, seats: Sequence[JudgeCall], table: ScoreTable) -> None:
    for number, seat in enumerate(seats):
        for criterion in seat.panel.criteria:
            table.cells[criterion.name] = [None] * len(table.rows)
            table.cards[criterion.name], table.units[criterion.name] = criterion.card, number
    # A judge with a long fixed prompt goes over all rows by itself, so that a local model can reuse that prefix.
    apart = run.judge is not None and run.judge.info.kind == "local-chat"
    passes: dict[Hashable, list[JudgeCall]] = {}
    for number, seat in enumerate(seats):
        passes.setdefault((seat.barred, apart and not seat.panel.row_first and number), []).append(seat)
    shortened: set[int] = set()
    for together in passes.values():
        places = [i for i, row in enumerate(table.rows) if row.group not in together[0].barred]
        verdicts = score_rows((table.rows[i] for i in places), [seat.panel for seat in together], [], run.judge)
        for place, verdict in zip(places, track(verdicts, "Judging", len(places)), strict=True):
            shortened |= {place} if verdict.shortened else set()
            for name, score in verdict.scores.items():
                table.cells[name][place] = score
    if shortened:
        run.notes.append(f"{len(shortened)} of {len(table.rows)} rows were shortened for a judge, with the cut marked.")


def _account_for_judge_failures(run: Run, table: ScoreTable) -> None:
    judged = [(place, cell) for name in table.judges() for place, cell in enumerate(table.cells[name]) if cell]
    if not (failed := [(place, cell.error) for place, cell in judged if cell.error]):
        return
    failing = np.isin(np.arange(len(table.rows)), [place for place, _ in failed])
    lengths = np.array([len(render(row, ITEM_CHARS).text) for row in table.rows])
    pattern = ""
    if not failing.all() and mannwhitneyu(lengths[failing], lengths[~failing], alternative="greater").pvalue < 0.01:
        pattern = (
            f" Failures follow length: those rows have a median of {np.median(lengths[failing]):,.0f} characters, "
            f"the rest {np.median(lengths[~failing]):,.0f}"
        )
    if len(failed) > MOST_FAILED * len(judged):
        raise TooManyUnscored(len(failed), len(judged), "judge verdicts", f"{failed[0][1]}.{pattern}".rstrip("."))
    run.warnings.append(
        f"{len(failed)} of {len(judged)} judge verdicts, on {failing.sum()} rows, are unscored; "
        f"for example: {failed[0][1]}.{pattern}{'.' if pattern else ''}"
    )
