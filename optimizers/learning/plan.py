"""What a run will do: the user's settings, the recipe's sizes, and the models for each role."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from steelyard.core.errors import InputError
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler
from steelyard.metric_bank.criteria import Criterion
from steelyard.metric_bank.registry import DEFAULT_DOWNLOAD_BUDGET_MB, find_card
from steelyard.optimizers.compile.search import OPTIMIZERS, Optimizer
from steelyard.optimizers.fusion.fitting import Recipe, check_recipe
from steelyard.optimizers.learning.steps import Steps
from steelyard.programs.judging.judges import PROMPT_VERSION, Panel
from steelyard.programs.judging.modes import arrange, in_mode
from steelyard.programs.judging.prompts import STATED, Mode
from steelyard.programs.learned.criteria_file import CriteriaFile
from steelyard.programs.learned.teaching import Teaching

Judging = Literal["panel", "separate"]

CHECK_ROWS_LOCAL, CHECK_ROWS_HOSTED, CHECK_ROWS_FREE = 2, 3, 20  # a row takes about 13 calls
DEFAULT_TOKEN_BUDGET = 1300  # per row: 80 rows take about seven minutes on two cores
EXAMPLE_TOKENS_HOSTED, EXAMPLE_TOKENS_LOCAL = 4500, 600
TEACHER_TOKENS_HOSTED, TEACHER_TOKENS_LOCAL = 20_000, 2000


@dataclass(frozen=True)
class LearningSettings:
    """`steelyard.learn` describes each."""

    recipe: Recipe = "default"
    seed: int = 0
    judging: Judging | None = None
    token_budget: int = DEFAULT_TOKEN_BUDGET
    model_seconds: float | None = None
    download_budget: float = DEFAULT_DOWNLOAD_BUDGET_MB
    metrics: Sequence[str] = ()
    refine: int | None = None
    compiler: Optimizer | None = None
    max_calls_per_row: int | None = None
    parts: int | None = None
    harden: bool = False
    check_rows: int | None = None
    steps: str | Path | None = None
    criteria: str | Path | None = None
    aspects: Sequence[str] = ()
    judges_only: bool = False
    example_tokens: int | None = None

    def check(self) -> None:
        check_recipe(self.recipe, capped=self.max_calls_per_row is not None, hardened=self.harden, parts=self.parts)
        if self.compiler not in (None, *OPTIMIZERS):
            raise InputError(f"Unknown compiler {self.compiler!r}. Use {' or '.join(OPTIMIZERS)}.")
        if self.judging not in (None, "panel", "separate"):
            raise InputError(f"Unknown judging {self.judging!r}. Use 'panel' or 'separate'.")
        for name, value in vars(self).items():
            if isinstance(value, int | float) and value < 0:
                raise InputError(f"`{name}` must be zero or more.")
        if self.judges_only and (self.metrics or self.max_calls_per_row == 0):
            raise InputError("`judges_only` cannot go with `metrics`, or with a `max_calls_per_row` of 0. Drop one.")
        for name in self.metrics:
            find_card(name)

    @property
    def paper(self) -> bool:
        return self.recipe == "paper"

    @property
    def separate(self) -> bool:
        return self.judging == "separate" or (self.judging is None and self.paper)


@dataclass
class Run:
    """What the steps of one run share, and where they leave word for the user."""

    task: str
    settings: LearningSettings
    scheduler: Scheduler
    judge: ScheduledLM | None
    proposer: ScheduledLM | None
    steps: Steps = field(default_factory=Steps)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    owner: CriteriaFile = field(default_factory=CriteriaFile)  # criteria and rules that stay whatever the labels say
    teaching: Teaching = field(default_factory=Teaching)
    settled_guidelines: Sequence[str] | None = None  # for the saved judge, while the labels stay the same
    mode: Mode = STATED
    prompt_version: int = PROMPT_VERSION

    @property
    def writer(self) -> ScheduledLM | None:
        """The proposer, if it can write and there is a judge to write for."""
        return self.proposer if self.judge and self.proposer and self.proposer.info.kind != "local-yes-no" else None

    @property
    def hosted_judge(self) -> bool:
        return self.judge is not None and self.judge.info.kind == "hosted"

    @property
    def yes_no_judge(self) -> bool:
        return self.judge is not None and self.judge.info.kind == "local-yes-no"

    @property
    def teachable(self) -> bool:
        return self.judge is not None and not self.yes_no_judge

    @property
    def refinement_rounds(self) -> int:
        return self.settings.refine or 0

    @property
    def example_tokens(self) -> int:
        default = EXAMPLE_TOKENS_HOSTED if self.hosted_judge else EXAMPLE_TOKENS_LOCAL
        return default if self.settings.example_tokens is None else self.settings.example_tokens

    @property
    def teacher_tokens(self) -> int:
        return TEACHER_TOKENS_HOSTED if self.writer and self.writer.info.kind == "hosted" else TEACHER_TOKENS_LOCAL

    def check_rows(self, *, with_judges: bool) -> int:
        if self.settings.check_rows is not None:
            return self.settings.check_rows
        kinds = {lm.info.kind for lm in (self.judge if with_judges else None, self.writer) if lm}
        return CHECK_ROWS_LOCAL if kinds - {"hosted"} else CHECK_ROWS_HOSTED if kinds else CHECK_ROWS_FREE

    def arrange(self, criteria: Sequence[Criterion], mode: Mode | None = None) -> list[Panel]:
        """Untaught calls that score `criteria`."""
        separate, version = self.settings.separate, self.prompt_version
        panels = arrange(self.task, criteria, mode or self.mode, separate=separate, prompt_version=version)
        for panel in panels:
            panel.rate.signature = self.steps.rater.rate.signature
        return panels

    def with_criteria(self, judge: Panel, criteria: Sequence[Criterion]) -> list[Panel]:
        """The calls that give `judge`'s ratings and score `criteria`: one, where the model and the settings allow."""
        if self.settings.separate or self.mode.choices:
            return [*in_mode(judge, self.mode), *self.arrange(criteria)]
        return [judge.asking([*judge.criteria, *criteria])]
