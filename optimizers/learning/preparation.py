"""Everything that can be read and checked before the first paid call."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.labelled import read_labelled, training_set
from steelyard.core.lm.connect import ModelChoice, configured_model
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.reading import ReadOptions, Table
from steelyard.core.rows import Row
from steelyard.optimizers.learning.labelled import Labelled
from steelyard.optimizers.learning.plan import LearningSettings, Run
from steelyard.optimizers.learning.probing import probe_positions
from steelyard.optimizers.learning.raters import without_offsets
from steelyard.optimizers.learning.steps import Steps
from steelyard.programs.judging.label_scale import LabelScale
from steelyard.programs.judging.modes import find_mode
from steelyard.programs.judging.prompts import STATED, STATED_FIVE
from steelyard.programs.learned.criteria_file import CriteriaFile, read_criteria
from steelyard.programs.learned.teaching import Teaching

Models = tuple[ScheduledLM | None, ScheduledLM | None]  # the judge and the proposer


@dataclass(frozen=True)
class Request:
    """What the user asked for, apart from the task and the data."""

    settings: LearningSettings = field(default_factory=LearningSettings)
    lm_options: LMOptions = field(default_factory=LMOptions)
    read_options: ReadOptions = field(default_factory=ReadOptions)
    judge_lm: ModelChoice | None = None
    proposer_lm: ModelChoice | None = None
    pairs: Any = None

    def owner(self) -> CriteriaFile:
        return CriteriaFile() if self.settings.criteria is None else read_criteria(self.settings.criteria)

    def connect(self, scheduler: Scheduler, *, needs_judge: bool) -> Models:
        """With no model named or configured, the embedded judge is fetched only if something needs a judge."""
        options = self.lm_options
        if options.lm is None and configured_model() is None and not (needs_judge or self.proposer_lm):
            options = replace(options, lm="none")
        elif options.lm is None and self.judge_lm is not None and configured_model() is None:
            options = replace(options, lm=self.judge_lm)
        models = options.connect(scheduler, {"judge": self.judge_lm, "proposer": self.proposer_lm})
        if needs_judge and models["judge"] is None:
            raise InputError("Criteria in words, and `judges_only`, need a judge. Give `lm` a model.")
        return models["judge"], models["proposer"]


def read_aspects(request: Request, data: Any, more: Any = None) -> list[Labelled]:
    """The labels of each metric to learn: one, unless there are `aspects`. `more` is a second set of labels."""
    settings, options = request.settings, request.read_options
    settings.check()
    if settings.aspects and (options.label or request.pairs is not None):
        raise InputError("`aspects` names the label columns, so it cannot go with `label` or `pairs`. Drop those.")
    pairs = None if request.pairs is None else read_labelled(request.pairs, ReadOptions())
    sources = [list(each) if hasattr(each, "__next__") else each for each in (data, more) if each is not None]
    aspects = []
    for aspect in dict.fromkeys(settings.aspects) or [""]:
        table = _joined(
            [read_labelled(each, replace(options, label=[aspect]) if aspect else options) for each in sources]
        )
        aspects.append(_labelled(table, pairs, aspect))
    if len({each.rating.name for each in aspects}) < len(aspects):
        raise InputError("Two of the `aspects` differ only in case or punctuation. Rename one of those columns.")
    if settings.harden:
        probe_positions(aspects[0].rows, False, 0)  # refuses rows with no text
    return aspects


def start(task: Any, settings: LearningSettings, scheduler: Scheduler, models: Models, owner: CriteriaFile) -> Run:
    if not isinstance(task, str) or not task.strip():
        raise InputError("The task is empty. Say in `task`, in a sentence or two, what the outputs are for.")
    teaching = Teaching(
        own_guidelines=owner.guidelines or (),
        example_tokens=settings.example_tokens,
        judging=settings.judging,
        compiler=settings.compiler,
        judges_only=settings.judges_only,
    )
    run = Run(task.strip(), settings, scheduler, *models, Steps.load(settings.steps), owner=owner, teaching=teaching)
    if settings.paper:
        run.prompt_version = 1
    elif settings.refine:
        run.notes.append("`refine` applies only to the paper's recipe. By default, teaching the judge does that work.")
    if owner.guidelines and (settings.paper or not run.teachable):
        run.warnings.append("The guidelines are not used, as only a chat model under the default recipe reads them.")
    return run


def meet_judge(run: Run, rows: Sequence[Row]) -> None:
    """The first call: it tests the model, its key and its endpoint, and finds how its scores can be read."""
    if any(row.output for row in rows) and not any(row.input for row in rows):
        run.warnings.append("No row has an input, so outputs are judged alone. If a column holds it, give `input`.")
    if run.judge is None:
        run.notes.append("With no LM judge, only bank metrics were tried. A chat model as `lm` does much better.")
        return
    run.mode = find_mode(run.judge, run.task, rows, STATED_FIVE if run.settings.paper else STATED, run.prompt_version)
    run.notes.append(f"The judge is {run.judge.info.name}; its scores are {run.mode.description}.")
    if run.yes_no_judge:
        run.notes.append("This judge cannot follow guidelines, rubrics or examples, and gives no reasons.")
    if not run.writer:
        run.notes.append(
            "No model here can write criteria, so ColBERT chose general ones. "
            "For criteria written for your task, give `lm` or `proposer_lm` a chat model."
        )


def _joined(tables: Sequence[Table]) -> Table:
    """One table of the rows of each. Without a column of groups, each file numbers its own, so inputs decide."""
    first, *others = tables
    for table in others:
        ids, groups = {row.id for row in first.rows}, {row.input: row.group for row in first.rows if row.input}
        rows = [
            replace(
                row,
                id=f"valset {row.id}" if row.id in ids else row.id,
                group=row.group if table.mapping.group else groups.get(row.input, f"valset {row.group}"),
            )
            for row in table.rows
        ]
        kind = first.label_kind if first.label_kind == table.label_kind else "numeric"
        first = replace(first, rows=[*first.rows, *rows], pairs=[*first.pairs, *table.pairs], label_kind=kind)
    return first


def _labelled(table: Table, pairs: Table | None, aspect: str) -> Labelled:
    training = training_set(table, pairs)
    given = [row for row in training.rows if not row.pair]
    scale = (
        LabelScale.of(each for row in given for each in (row.label or 0.0, *row.ratings))
        if given
        else LabelScale(0, 1, "pairs")
    )
    rows, raters, levelled = without_offsets(training.rows)
    notes, kind = [*table.notes, *training.notes], training.label_kind
    if kind == "thumbs":  # they stay thumbs, so that a score is still a probability
        rows = training.rows
    elif levelled:
        harsh, lenient = (pick(raters, key=lambda rater: rater.offset) for pick in (min, max))
        notes.append(
            f"Raters differ in how harsh they are, from {harsh.name} ({harsh.offset:+.2g}) to {lenient.name} "
            f"({lenient.offset:+.2g}). Their offsets were taken off the labels, and agreement is with the result."
        )
    if kind == "numeric":
        scale = replace(scale, kind="numeric")
    return Labelled(rows, kind, table.mapping, scale, aspect, raters, notes, table.describe())
