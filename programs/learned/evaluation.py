"""What was measured when a metric was learned. It is saved with the metric, and the report is drawn from it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

from steelyard.core.lm.usage import Usage

SIGNIFICANCE = 0.05
UNCHECKED = "This metric is not checked against people: it was made with no labels. Rate some outputs, then refit it."


@dataclass(frozen=True)
class Baseline:
    """A simpler predictor on the same rows and folds, and the metric's lead over it with a paired 95% interval."""

    tau: float
    lead: float
    lead_low: float
    lead_high: float
    somers_d: float | None = None


@dataclass(frozen=True)
class PairAgreement:
    """The share of held-out pairs in which the preferred side scores higher, with a 95% interval."""

    accuracy: float
    low: float
    high: float
    n: int
    longer_wins: float | None


@dataclass(frozen=True)
class CurvePoint:
    count: int  # of labels, or of LM calls a row
    tau: float


@dataclass(frozen=True)
class Agreement:
    tau: float
    low: float
    high: float
    p_value: float
    n: int
    groups: int
    pearson: float
    spearman: float
    auc: float | None = None  # thumbs only
    balanced_accuracy: float | None = None
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    unit: Literal["rows", "pairs"] = "rows"  # what τ and n are over
    pairs: PairAgreement | None = None
    somers_d: float | None = None  # like τ, but a tie in the scores counts as half right

    @property
    def significant(self) -> bool:
        return self.p_value <= SIGNIFICANCE


@dataclass(frozen=True)
class ProbeResult:
    """What one attempt at gaming did. Changes are in standard deviations of the metric's scores."""

    rows: int
    raised: float  # the share of rows whose score rose by more than a tenth
    mean_change: float
    through: str | None  # the part that added most where it rose

    @property
    def often_rose(self) -> bool:
        return self.raised > 0.1


@dataclass(frozen=True)
class Robustness:
    rows: int
    edited_by: str  # a model's name, or "rules"
    sensitivity: float | None  # the share of degraded outputs that score strictly lower
    degraded: int
    stability: float | None  # 1 less the mean change under neutral edits, on a scale of 0 to 1
    neutral: int
    probes: Mapping[str, ProbeResult]
    unscored: int  # edits that could not be written or scored
    untested: tuple[str, ...] = ()  # the probes among those, which count against an all-clear
    cause: str | None = None  # why the first of them could not be scored

    @property
    def misses_damage(self) -> bool:
        """Whether most outputs that were made worse score no lower, by far more than chance would have it."""
        return self.sensitivity is not None and self.degraded >= 10 and self.sensitivity <= 0.25

    @property
    def fooled_by(self) -> tuple[str, ...]:
        """The probes that raised the mean score, and over a tenth of the rows."""
        return tuple(name for name, probe in self.probes.items() if probe.mean_change > 0.05 and probe.often_rose)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class RaterProfile:
    name: str
    ratings: int
    offset: float  # above zero for a lenient rater, in the labels' units
    tau: float | None  # with the other raters of the same outputs, if there are enough of those


@dataclass(frozen=True)
class CheckFailure:
    """A well-rated row that a must-pass check fails, which suggests that the check is too strict."""

    check: str
    id: str
    label: float
    reason: str


@dataclass(frozen=True)
class Evaluation:
    recipe: str
    seed: int
    label_kind: Literal["numeric", "thumbs", "pairs"]
    labelled_rows: int
    agreement: Agreement | None  # None for a rubric, which no labels have checked
    held_out: Sequence[Mapping[str, Any]]  # id, label and held-out score of each evaluated row
    correlations: Mapping[str, float]  # each candidate's own τ, kept or not
    dropped: Mapping[str, str]  # bank metrics that could not apply, and why
    warnings: Sequence[str]  # reasons for caution
    notes: Sequence[str]  # how the run went
    usage: Usage
    frontier: Sequence[CurvePoint] = ()  # held-out τ at each cap on LM calls a row
    learning_curve: Sequence[CurvePoint] = ()
    chosen: Mapping[str, float] = field(default_factory=dict)  # the share of resamples that keep each part
    rater_tau: float | None = None  # one rater against the others
    tau_unhardened: float | None = None  # set when the metric was hardened
    robustness: Robustness | None = None
    per_1000_rows: Usage = field(default_factory=Usage)  # an estimate for scoring rows like these
    raters: Sequence[RaterProfile] = ()
    check_failures: Sequence[CheckFailure] = ()
    owned: Sequence[str] = ()  # what the labels say of each of the owner's criteria and rules
    edits: Sequence[str] = ()  # what each edit of the last refit did

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Evaluation":
        evaluation: Evaluation = TypeAdapter(cls).validate_python(saved)
        return evaluation
