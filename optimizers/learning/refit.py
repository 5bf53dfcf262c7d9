"""Fitting a metric again: on other labels, on another judge model, or after its criteria were edited."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.journal import first_line
from steelyard.core.lm.options import Connector, LMOptions
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.reading import ReadOptions
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import OVERALL
from steelyard.optimizers.learning.assemble import Scored, fitted_metric
from steelyard.optimizers.learning.candidates import teach_and_score
from steelyard.optimizers.learning.edits import OPTIMISTIC, Edits, wording
from steelyard.optimizers.learning.labelled import Labelled, fingerprint
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.preparation import Models, Request, meet_judge, read_aspects, start
from steelyard.optimizers.learning.score_table import JudgeCall, plain_call, score_candidates
from steelyard.optimizers.learning.splitting import MOST_SET_ASIDE
from steelyard.programs.judging.judges import Panel
from steelyard.programs.judging.modes import in_mode
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.storage import MetricData


@dataclass(frozen=True)
class Refit:
    """Nothing is generated or retrieved, so the store answers every call whose prompt is the same as before."""

    saved: MetricData
    edits: Edits
    labelled: Labelled
    run: Run

    @classmethod
    def prepare(cls, saved: MetricData, request: Request, data: Any, *, may_shrink: bool) -> "Refit":
        labelled = _read(saved, request, data)
        run, edits = reconnected(saved, request)
        panels = [panel for panel in saved.panels if isinstance(panel, Panel)]
        if panels and not saved.teaching:
            run.prompt_version = panels[0].prompt_version
        # Instructions that `compiler` wrote have seen every label, so the folds have to compile their own again.
        if panels and saved.teaching and (saved.is_stale() or not run.settings.compiler):
            run.steps.rater.rate.signature = panels[0].rate.signature
        if saved.is_stale():
            run.warnings.append("An optimiser changed the judge. If it saw these labels, the agreement is optimistic.")
        if len(labelled.rows) < (before := saved.evaluation.labelled_rows):
            if not may_shrink:
                raise InputError(
                    f"The metric was learned from {before} labels, and this data has {len(labelled.rows)}. Give all "
                    "the labels, old and new, or save a second metric with `out`."
                )
            run.notes.append(f"This data has fewer labels than the {before} that the metric was learned from.")
        refit = cls(saved, edits, labelled, run)
        if saved.panels and not refit.teaches:
            run.notes.append("Only the judges kept last time were tried. If the labels are the same, τ is optimistic.")
            if edits.owner.guidelines:
                run.warnings.append("This metric's judges read no guidelines. To use them, learn a new metric.")
        return refit

    @property
    def teaches(self) -> bool:
        """Judges that were written from some of the labels stay as they are. Others are taught by all of them."""
        return not self.run.settings.paper and (self.saved.teaching is not None or not self.saved.panels)

    @property
    def asks_the_same(self) -> bool:
        """Whether the labels and every prompt are as they were when the judge was taught."""
        old, new = self.saved.teaching, self.run.teaching
        if old is None or self.saved.is_stale() or old.labels != self.labelled.digest():
            return False
        told = [(each.own_guidelines, each.rejected_guidelines) for each in (old, new)]
        settings = [(each.example_tokens, each.judging, each.compiler) for each in (old, new)]
        same_words = [*map(wording, old.asked)] == [*map(wording, new.asked)]
        return same_words and [*map(list, told[0])] == [*map(list, told[1])] and settings[0] == settings[1]

    def fit(self, options: LMOptions) -> LearnedMetric:
        meet_judge(self.run, self.labelled.rows)
        scored = self._candidates()
        metric, before = fitted_metric(self.run, scored, options), self.saved.evaluation
        edits = self.edits.effects(self.run, scored, metric)
        optimistic = bool(edits and before.agreement) or OPTIMISTIC in before.warnings
        warnings = [*metric.evaluation.warnings, *([OPTIMISTIC] if optimistic else [])]
        metric.data = replace(metric.data, evaluation=replace(metric.evaluation, edits=edits, warnings=warnings))
        return metric

    def _candidates(self) -> Scored:
        if self.teaches:
            bank = self._bank(self.labelled.rows)
            return teach_and_score(self.run, [self.labelled], self.run.teaching.asked, bank)[0]
        calls, rows = self.saved_calls()
        return Scored(self.labelled, calls, score_candidates(self.run, calls, self._bank(rows), rows))

    def saved_calls(self) -> tuple[list[JudgeCall], Sequence[Row]]:
        """The saved panels with their edits, barred from the groups that taught them, and the rows to fit on."""
        run, rows = self.run, self.labelled.rows
        if run.judge is None:
            return [], rows
        calls, changed = [plain_call(run)], {each.name: each for each in self.edits.changed}
        for panel in self.saved.panels:
            if isinstance(panel, Panel):
                panel = panel.asking([changed.pop(each.name, each) for each in panel.criteria])
            if panel.names != [OVERALL.name]:
                barred = frozenset(row.group for row in rows if fingerprint(row) in panel.taught_by)
                calls += [JudgeCall(part, barred) for part in in_mode(panel, run.mode)]
        calls += map(JudgeCall, run.arrange(list(changed.values())))
        unseen = [row for row in rows if not any(row.group in call.barred for call in calls)]
        if len(unseen) < (1 - MOST_SET_ASIDE) * len(rows):
            return calls, rows  # cross-fitted, as when it was learned
        if len(unseen) < len(rows):
            run.notes.append(f"{len(rows) - len(unseen)} rows were set aside, as the judges were written from them.")
        return calls, unseen

    def _bank(self, rows: Sequence[Row]) -> list[MetricCard]:
        """The metric's own bank parts and, under the default recipe, every free one."""
        if self.run.settings.judges_only:
            return []
        cards = {name: self.saved.cards[name] for name, state in self.saved.bank.items() if "guard" not in state}
        if not self.run.settings.paper:
            cards |= {card.name: card for card in registry.shortlist(rows)[0] if card.cost == "free"}
        return list(cards.values())


def reconnected(saved: MetricData, request: Request) -> tuple[Run, Edits]:
    """A run on the saved metric's judge, or on the one asked for, with the owner's edits applied."""
    edits = Edits.of(saved, None if request.settings.criteria is None else request.owner())
    effort = request.lm_options.reasoning_effort or saved.reasoning_effort
    scheduler = replace(request.lm_options, reasoning_effort=effort).scheduler()
    run = start(saved.task, request.settings, scheduler, _connect(saved, edits, request, scheduler), edits.owner)
    run.teaching, run.settled_guidelines = edits.teaching(run.teaching), edits.after.guidelines
    return run, edits


def learned_with(saved: MetricData) -> dict[str, Any]:
    """The settings that a refit keeps unless it is given others."""
    evaluation, taught = saved.evaluation, ("example_tokens", "judging", "compiler", "judges_only")
    settings = {"recipe": evaluation.recipe, "seed": evaluation.seed, "harden": evaluation.tau_unhardened is not None}
    return settings | {name: getattr(saved.teaching, name) for name in taught if saved.teaching}


def _read(saved: MetricData, request: Request, data: Any) -> Labelled:
    """By the saved columns, unless these are answers from `steelyard label`, which names its own."""
    given = {name: value for name, value in vars(request.read_options).items() if value}
    answers, rubric = first_line(data), saved.evaluation.agreement is None
    columns = ReadOptions(score_columns=saved.mapping.score_columns) if answers or rubric else saved.mapping
    (labelled,) = read_aspects(replace(request, read_options=replace(columns, **given)), data)
    labelled = replace(labelled, aspect=saved.teaching.aspect if saved.teaching else "")
    return replace(labelled, mapping=saved.mapping) if answers else labelled


def _connect(saved: MetricData, edits: Edits, request: Request, scheduler: Scheduler) -> Models:
    options = request.lm_options
    if not (saved.panels or (saved.teaching and saved.judge_model)):
        if edits.changed:
            return request.connect(scheduler, needs_judge=True)
        if options.lm not in (None, "none"):
            raise InputError("This metric has no LM judge to refit. To try that model's judges, learn a new metric.")
        return None, None
    if options.lm == "none":
        raise InputError("This metric has LM judges, so `lm` cannot be none. To do without, learn a new metric.")
    connector = Connector(options, scheduler)
    judge = connector.judge(saved.judge_model, saved.judge_endpoint)
    return judge, connector.named(request.proposer_lm) if request.proposer_lm else judge
