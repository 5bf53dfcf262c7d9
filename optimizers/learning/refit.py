"""Weighting a metric's own judges again, on other labels or on another judge model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.lm.usage import Usage
from steelyard.core.pair_file import first_line
from steelyard.core.reading import ReadOptions
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import OVERALL
from steelyard.optimizers.learning import estimate
from steelyard.optimizers.learning.assemble import Labelled
from steelyard.optimizers.learning.learner import Learner
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.score_table import JudgeCall, plain_call, score_candidates
from steelyard.optimizers.learning.splitting import MOST_SET_ASIDE, fingerprint
from steelyard.programs.judging.modes import in_mode, likely_mode
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.learned.metric import LearnedMetric, connect_judge
from steelyard.programs.learned.storage import MetricData


class Refitter(Learner):
    """Nothing is generated or retrieved, so the prompts stay the same and the store answers for the old rows."""

    def __init__(
        self, saved: MetricData, lm: ModelChoice | None = None, *, may_shrink: bool = True, **options: Any
    ) -> None:
        learned_with = {"recipe": saved.evaluation.recipe, "seed": saved.evaluation.seed}
        learned_with["harden"] = saved.evaluation.tau_unhardened is not None
        super().__init__(saved.task, lm, **{**learned_with, **options})
        self.saved, self.may_shrink = saved, may_shrink
        self._flags = {name: value for name, value in vars(self.read_options).items() if value}

    def compile(self, student: None = None, *, trainset: Any, **_: Any) -> LearnedMetric:
        labelled, run = self._prepare(None, trainset)
        with run.scheduler:
            seats, rows = self._seats(run, self._mode(run, labelled.rows), labelled.rows)
            table = score_candidates(run, seats, self._bank(run, rows), rows)
            return self._fused(run, labelled, seats, table)

    def estimate(self, student: None = None, *, trainset: Any) -> Usage:
        labelled, run = self._prepare(None, trainset)
        if run.judge is None:
            return Usage()
        seats, rows = self._seats(run, likely_mode(run.judge), labelled.rows)
        usage = estimate.seated(run, seats, rows)
        usage.add(estimate.afterwards(run, seats, rows))
        return usage

    def _prepare(self, student: None, trainset: Any) -> tuple[Labelled, Run]:
        """The saved columns, unless these are answers from `steelyard label`, which names its own."""
        saved = self.saved.mapping
        columns = ReadOptions(score_columns=saved.score_columns) if first_line(trainset) else saved
        self.read_options = replace(columns, **self._flags)
        labelled, run = super()._prepare(None, trainset)
        if len(labelled.rows) < (before := self.saved.evaluation.labelled_rows):
            if not self.may_shrink:
                raise InputError(
                    f"The metric was learned from {before} labels, and this data has {len(labelled.rows)}. Give all "
                    "the labels, old and new, or save a second metric with --out."
                )
            run.notes.append(f"This data has fewer labels than the {before} that the metric was learned from.")
        return replace(labelled, mapping=saved) if first_line(trainset) else labelled, run

    def _connect(self, scheduler: Scheduler) -> dict[str, ScheduledLM | None]:
        if not self.saved.panels and self.lm_options.lm not in (None, "none"):
            raise InputError("This metric has no LM judge to refit. To try that model's judges, run `steelyard learn`.")
        judge = connect_judge(self.saved, self.lm_options, scheduler) if self.saved.panels else None
        editor = self.roles["proposer"]
        return {"judge": judge, "proposer": self.lm_options.connect(scheduler, {"": editor})[""] if editor else judge}

    def _seats(self, run: Run, mode: Mode, rows: Sequence[Row]) -> tuple[list[JudgeCall], Sequence[Row]]:
        """The saved panels, barred from the groups that taught them, and the rows to fit on."""
        if run.judge is None:
            return [], rows
        seats = [plain_call(run.task, mode)]
        for panel in self.saved.panels:
            if panel.names != [OVERALL.name]:
                barred = frozenset(row.group for row in rows if fingerprint(row) in panel.taught_by)
                seats += [JudgeCall(part, barred) for part in in_mode(panel, mode)]
        unseen = [row for row in rows if not any(row.group in seat.barred for seat in seats)]
        if len(unseen) < (1 - MOST_SET_ASIDE) * len(rows):
            return seats, rows  # cross-fitted, as when it was learned
        if len(unseen) < len(rows):
            run.notes.append(f"{len(rows) - len(unseen)} rows had taught the judges and were set aside.")
        return seats, unseen

    def _bank(self, run: Run, rows: Sequence[Row]) -> list[MetricCard]:
        """The metric's own bank parts and, under the default recipe, every free one."""
        cards = {name: self.saved.cards[name] for name, state in self.saved.bank.items() if "guard" not in state}
        if not run.settings.paper:
            cards |= {card.name: card for card in registry.shortlist(rows)[0] if card.cost == "free"}
        return list(cards.values())
