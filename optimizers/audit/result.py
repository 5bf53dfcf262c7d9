"""What an audit found."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from steelyard.core.lm.usage import Usage
from steelyard.core.stats.shares import Share
from steelyard.metric_bank.text import words
from steelyard.optimizers.audit.compile_judges import CompiledJudge
from steelyard.optimizers.audit.figures import TIE, Correlation, PairedTest, PairScores, Preferences
from steelyard.optimizers.audit.judges import AuditedJudge, Run
from steelyard.optimizers.audit.pairs import SLICES, Case
from steelyard.programs.learned.evaluation import SIGNIFICANCE

FORMAT_VERSION = 1
_SIDES = {"a": 1.0, "b": -1.0, "tie": 0.0}


@dataclass(frozen=True)
class JudgeReport:
    """One judge's figures. A share is None where no pair counts towards it."""

    name: str
    kind: str
    model: str | None
    size: float | None
    accuracy: Share
    ties: Share
    failures: Share
    accuracy_untied: Share | None
    by: Mapping[str, Mapping[str, Share]]  # accuracy by criterion, domain and gap
    distinct_scores: float
    mean_score: float
    leniency: float | None  # the mean score from 0 to 1, for a judge whose scale has ends
    run_accuracies: Sequence[float]
    stability: Share | None
    prefers_longer: Share | None
    accuracy_when_shorter_wins: Share | None
    neutral_ties: Share | None
    neutral_shift: float | None
    usage: Usage
    cost_per_1000_pairs: float | None  # dollars for one run, counting replies that the store gave
    runs: Sequence[Run] = field(repr=False)
    outcomes: PairScores = field(repr=False)

    @classmethod
    def of(
        cls, judge: AuditedJudge, runs: Sequence[Run], cases: Sequence[Case], usage: Usage, size: float | None
    ) -> "JudgeReport":
        scores = np.array([[[side.value for side in sides] for sides in run] for run in runs], dtype=float)
        seen = PairScores(scores, labels_of(cases))
        accuracy, ties, failures = seen.rate(seen.right), seen.rate(seen.tied), seen.rate(seen.failed)
        assert accuracy and ties and failures
        mean, scale = float(np.nanmean(scores)), judge.scale
        cost = None if usage.cost is None or usage.saved_cost is None else usage.cost + usage.saved_cost
        return cls(
            name=judge.name,
            kind=judge.kind,
            model=judge.lm.info.name if judge.lm else None,
            size=size,
            accuracy=accuracy,
            ties=ties,
            failures=failures,
            accuracy_untied=seen.rate(seen.right, seen.choice != 0),
            by={by: seen.by_slice([case.slice(by) for case in cases]) for by in SLICES},
            distinct_scores=seen.distinct_scores(),
            mean_score=mean,
            leniency=(mean - scale[0]) / (scale[1] - scale[0]) if scale else None,
            run_accuracies=seen.right[:, seen.labels.decided].mean(axis=1).tolist(),
            stability=seen.stability(),
            prefers_longer=seen.prefers_longer(),
            accuracy_when_shorter_wins=seen.accuracy_when_shorter_wins(),
            neutral_ties=seen.neutral_ties(),
            neutral_shift=seen.neutral_shift(),
            usage=usage,
            cost_per_1000_pairs=None if cost is None else 1000 * cost / len(runs) / len(cases),
            runs=runs,
            outcomes=seen,
        )

    def trait(self, name: str) -> float | None:
        return self.ties.value if name == "ties" else getattr(self, name)

    def to_dict(self) -> dict[str, Any]:
        """Shares are plain numbers, with their intervals under `intervals`."""
        shown = {name: value for name, value in vars(self).items() if name not in ("by", "runs", "outcomes")}
        shares = {name: value for name, value in shown.items() if isinstance(value, Share)}
        slices = {f"by_{by}": {name: _slice(rate) for name, rate in rates.items()} for by, rates in self.by.items()}
        return {
            **shown,
            **{name: rate.value for name, rate in shares.items()},
            "intervals": {name: {"low": rate.low, "high": rate.high, "n": rate.n} for name, rate in shares.items()},
            **slices,
            "usage": self.usage.to_dict(),
        }


@dataclass(frozen=True)
class Findings:
    judges: Sequence[JudgeReport]  # the most accurate first
    comparisons: Sequence[PairedTest]
    correlations: Mapping[str, Correlation]  # of accuracy with each trait, across judges
    compiled: Mapping[str, CompiledJudge]
    warnings: Sequence[str]
    notes: Sequence[str]
    usage: Usage
    cases: Sequence[Case] = field(repr=False)
    baselines: Sequence[JudgeReport] = ()  # rules that never read what the agent said, only length or the user's turns
    recommended: str | None = None  # the name of the best judge that beats a coin and every baseline
    advice: Sequence[str] = ()

    @property
    def labels(self) -> Preferences:
        return self.judges[0].outcomes.labels

    def counts(self) -> dict[str, int]:
        decided = self.labels.decided
        groups = len(set(self.labels.groups[decided]))
        return {"pairs": int(decided.sum()), "groups": groups, "neutral_pairs": int((~decided).sum())}

    def headline(self) -> str:
        best, counts = self.judges[0], self.counts()
        on = f"right on {best.accuracy} of {counts['pairs']:,} pairs from {counts['groups']:,} groups"
        if len(self.judges) == 1:
            return f"{best.name} is {on}."
        close = [test.second for test in self.comparisons if test.first == best.name and test.p_value > SIGNIFICANCE]
        if not close:
            return f"{best.name} comes first, {on}. Its lead is more than chance."
        level = [judge.name for judge in self.judges[1:] if best.accuracy.value - judge.accuracy.value <= TIE]
        opening = f"ties with {', '.join(level)}: each is" if level else "has the highest accuracy:"
        return f"{best.name} {opening} {on}. These pairs cannot tell it from {', '.join(close)}."

    def slices(self) -> dict[str, list[str]]:
        """The values of criterion, domain and gap, wherever there are several."""
        return {by: list(rates) for by, rates in self.judges[0].by.items() if len(rates) > 1}

    def score_lines(self) -> Iterator[dict[str, Any]]:
        for judge in self.judges:
            for number, run in enumerate(judge.runs, 1):
                for case, (a, b) in zip(self.cases, run, strict=True):
                    line = {"format_version": FORMAT_VERSION, "judge": judge.name, "run": number, "id": case.pair.id}
                    reasons = {"reason_a": a.error or a.reason, "reason_b": b.error or b.reason}
                    yield {**line, "preferred": case.pair.preferred, "a": a.value, "b": b.value, **reasons}

    def to_dict(self) -> dict[str, Any]:
        longer_wins = self.labels.longer_wins()
        return {
            "format_version": FORMAT_VERSION,
            **self.counts(),
            "longer_wins": longer_wins.value if longer_wins else None,
            "judges": [judge.to_dict() for judge in self.judges],
            "baselines": [baseline.to_dict() for baseline in self.baselines],
            "recommended": self.recommended,
            "advice": list(self.advice),
            "comparisons": [asdict(comparison) for comparison in self.comparisons],
            "correlations": {trait: asdict(found) for trait, found in self.correlations.items()},
            "compiled": {name: judge.result.to_dict() for name, judge in self.compiled.items()},
            "warnings": list(self.warnings),
            "notes": list(self.notes),
            "usage": self.usage.to_dict(),
        }


def labels_of(cases: Sequence[Case]) -> Preferences:
    pairs = [case.pair for case in cases]
    return Preferences(
        np.array([_SIDES[pair.preferred or "tie"] for pair in pairs]),
        np.sign([float(len(words(pair.a.output)) - len(words(pair.b.output))) for pair in pairs]),
        np.array([pair.group for pair in pairs], dtype=str),
    )


def _slice(rate: Share) -> dict[str, float]:
    return {"accuracy": rate.value, "low": rate.low, "high": rate.high, "n": rate.n}
