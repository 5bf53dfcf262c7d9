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
from steelyard.programs.judging.judges import Panel
from steelyard.programs.judging.modes import arrange
from steelyard.programs.judging.prompts import Mode

Judging = Literal["panel", "separate"]

SINGLE_JUDGES = 10
RUBRIC_JUDGES = 5
CHECK_ROWS_LOCAL, CHECK_ROWS_HOSTED, CHECK_ROWS_FREE = 3, 8, 20
DEFAULT_TOKEN_BUDGET = 1300  # per row: 80 rows take about seven minutes on two cores


@dataclass(frozen=True)
class Settings:
    recipe: Recipe = "default"
    seed: int = 0
    judging: Judging | None = None  # by default a panel, and separate under the paper's recipe
    token_budget: int = DEFAULT_TOKEN_BUDGET  # prompt tokens per row for the embedded judge
    model_seconds: float | None = None  # CPU time for bank metrics that run a model
    download_budget: float = DEFAULT_DOWNLOAD_BUDGET_MB
    metrics: Sequence[str] = ()  # bank metrics to try whatever retrieval and the budgets say
    refine: int | None = None  # rounds; by default one with a hosted judge
    compiler: Optimizer = "mipro"
    max_calls_per_row: int | None = None
    parts: int | None = None  # that the paper's recipe keeps
    harden: bool = False
    check_rows: int | None = None  # for the robustness check; by default as many as the metric's cost allows
    steps: str | Path | None = None  # a folder of compiled steps

    def check(self) -> None:
        check_recipe(self.recipe, capped=self.max_calls_per_row is not None, hardened=self.harden, parts=self.parts)
        if self.compiler not in OPTIMIZERS:
            raise InputError(f"Unknown compiler {self.compiler!r}. Use {' or '.join(OPTIMIZERS)}.")
        if min(self.refine or 0, self.max_calls_per_row or 0, self.check_rows or 0) < 0:
            raise InputError("--refine, --max-calls-per-row and --check-rows must be zero or more.")
        if self.judging not in (None, "panel", "separate"):
            raise InputError(f"Unknown judging {self.judging!r}. Use 'panel' or 'separate'.")
        if min(self.seed, self.token_budget, self.model_seconds or 0, self.download_budget) < 0:
            raise InputError("--seed, --token-budget, --model-seconds and --download-budget must be zero or more.")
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
    settings: Settings
    scheduler: Scheduler
    judge: ScheduledLM | None
    proposer: ScheduledLM | None
    steps: Steps = field(default_factory=Steps)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)

    @property
    def writer(self) -> ScheduledLM | None:
        """The proposer, if it can write and there is a judge to write for."""
        return self.proposer if self.judge and self.proposer and self.proposer.info.kind != "local-yes-no" else None

    @property
    def refinement_rounds(self) -> int:
        hosted = self.judge is not None and self.judge.info.kind == "hosted"
        return int(hosted and not self.settings.paper) if self.settings.refine is None else self.settings.refine

    def check_rows(self, *, with_judges: bool) -> int:
        if self.settings.check_rows is not None:
            return self.settings.check_rows
        kinds = {lm.info.kind for lm in (self.judge if with_judges else None, self.writer) if lm}
        return CHECK_ROWS_LOCAL if kinds - {"hosted"} else CHECK_ROWS_HOSTED if kinds else CHECK_ROWS_FREE

    def arrange(self, criteria: Sequence[Criterion], mode: Mode) -> list[Panel]:
        panels = arrange(self.task, criteria, mode, separate=self.settings.separate)
        for panel in panels:
            panel.rate.signature = self.steps.rater.rate.signature
        return panels

    @property
    def yes_no_judge(self) -> bool:
        return self.judge is not None and self.judge.info.kind == "local-yes-no"
