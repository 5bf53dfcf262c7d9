"""Step 4: every candidate's score for every row, and an account of the cells that failed."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.parallel import thread_pool
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import OVERALL
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.learning.labelled import Labelled, judged_text
from steelyard.optimizers.learning.plan import Run
from steelyard.programs.judging.items import render
from steelyard.programs.judging.judges import ITEM_CHARS, Judge, Verdict
from steelyard.programs.judging.scoring import AnyJudge, TooManyUnscored, score_rows

MOST_FAILED = 0.25  # of one candidate's rows, or of all the judges' cells


@dataclass(frozen=True)
class JudgeCall:
    """A panel, and the groups that it may not score because it saw their labels."""

    panel: AnyJudge
    barred: frozenset[str] = frozenset()


def plain_call(run: Run) -> JudgeCall:
    return JudgeCall(plain_judge(run))


def plain_judge(run: Run) -> Judge:
    """The judge that is told only the task: the baseline that a metric has to beat."""
    return Judge(run.task, OVERALL, run.mode, row_first=bool(run.mode.choices), prompt_version=run.prompt_version)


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

    def only(self, names: Collection[str]) -> "ScoreTable":
        fields = (self.cells, self.cards, self.units, self.states)
        kept: list[Any] = [{name: each for name, each in field.items() if name in names} for field in fields]
        return ScoreTable(self.rows, *kept)

    def of(self, aspect: Labelled, aspects: Sequence[Labelled]) -> "ScoreTable":
        """The rows that `aspect` has labels for, without the other aspects' ratings."""
        others = {each.name for other in aspects if other is not aspect for each in (other.plain, other.rating)}
        table = self.only(self.cells.keys() - others)
        if not others:
            return table
        places = {judged_text(row): place for place, row in enumerate(self.rows)}
        chosen = [places[judged_text(row)] for row in aspect.rows]
        cells = {name: [column[place] for place in chosen] for name, column in table.cells.items()}
        return replace(table, rows=aspect.rows, cells=cells)

    def add_bank(self, run: Run, bank: Sequence[MetricCard]) -> None:
        loaded = ""
        for card in track(sorted(bank, key=lambda card: card.model), "Bank metrics", unit="metric"):
            if loaded and card.model != loaded:
                registry.release_models()
            loaded = card.model
            try:
                metric, state = registry.prepare(card.name, self.rows)
                self.cells[card.name] = [*metric.score(self.rows)]
            except ModelUnavailableError as error:
                run.dropped[card.name] = str(error)
                run.notes.append(f"{card.name} was left out. {error}")
                continue
            self.cards[card.name], self.states[card.name] = card, state
            if card.cost != "free":
                self.units[card.name] = card.model or card.name
        if loaded:
            registry.release_models()
        self._drop_unscored(run)

    def add_judges(self, run: Run, calls: Sequence[JudgeCall]) -> None:
        """Calls that ask the same of different rows fill one column."""
        for call in calls:
            for criterion in call.panel.criteria:
                self.cells[criterion.name] = [None] * len(self.rows)
                self.cards[criterion.name], self.units[criterion.name] = criterion.card, tuple(call.panel.names)
        verdicts = _judged(run, self.rows, calls)
        for place, verdict in verdicts:
            for name, score in verdict.scores.items():
                self.cells[name][place] = score
        if shortened := {place for place, verdict in verdicts if verdict.shortened}:
            run.notes.append(
                f"{len(shortened)} of {len(self.rows)} rows were shortened for a judge, with the cut marked."
            )
        _account_for_judge_failures(run, self.only({name for call in calls for name in call.panel.names}))
        self._drop_unscored(run)

    def _drop_unscored(self, run: Run) -> None:
        for name, cells in list(self.cells.items()):
            scored = [cell for cell in cells if cell is not None]
            absent = [cell for cell in scored if cell.value is None]
            if len(absent) <= MOST_FAILED * len(scored):
                continue
            cause = absent[0].error or absent[0].reason
            if any(criterion.name == name for criterion in run.owner.criteria):
                raise TooManyUnscored(len(absent), len(scored), f"verdicts on {name}", cause)
            run.dropped[name] = f"has no value on {len(absent)} of {len(scored)} rows: {cause}"
            del self.cells[name]
            if absent[0].error:
                run.warnings.append(f"{name} was left out, as it {run.dropped[name]}.")


def score_candidates(
    run: Run, calls: Sequence[JudgeCall], bank: Sequence[MetricCard], rows: Sequence[Row]
) -> ScoreTable:
    table = ScoreTable(rows)
    table.add_bank(run, bank)
    table.add_judges(run, calls)
    return table


def _judged(run: Run, rows: Sequence[Row], calls: Sequence[JudgeCall]) -> list[tuple[int, Verdict]]:
    """Each verdict, with the place of its row."""
    # A judge with a long fixed prompt goes over all rows by itself, so that a local model can reuse that prefix.
    apart = run.judge is not None and run.judge.info.kind == "local-chat"
    passes: dict[Hashable, list[JudgeCall]] = {}
    for number, call in enumerate(calls):
        alone = apart and not getattr(call.panel, "row_first", False)
        passes.setdefault((call.barred, alone and number), []).append(call)

    def one_pass(together: Sequence[JudgeCall]) -> list[tuple[int, Verdict]]:
        places = [place for place, row in enumerate(rows) if row.group not in together[0].barred]
        verdicts = score_rows((rows[place] for place in places), [call.panel for call in together], [], run.judge)
        return list(zip(places, track(verdicts, "Judging", len(places)), strict=True))

    with thread_pool(max(1, len(passes)) if run.hosted_judge else 1) as pool:
        return [each for done in pool.map(one_pass, passes.values()) for each in done]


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
