"""Is system B better than A? The verdict, and all that can stand in its way."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from steelyard.core.errors import InputError
from steelyard.core.lm.usage import Usage
from steelyard.core.stats import differences
from steelyard.core.stats.arrays import Floats
from steelyard.core.stats.differences import Corrected, Sample
from steelyard.core.stats.intervals import LEVEL, Interval, level_for
from steelyard.optimizers.evaluation.doubts import MANY_OUT_OF_RANGE, ScoredSystem, degeneracies, first_shortcut
from steelyard.optimizers.evaluation.shortcuts import SURE
from steelyard.optimizers.evaluation.systems import Alignment, text_of
from steelyard.programs.learned.evaluation import Agreement

Verdict = Literal["better", "worse", "inconclusive"]

WORST_SHOWN = 5
MANY_UNSCORED = 0.1
LABELS_TO_PASS = 20  # for each system, where the metric is no better than chance
MOSTLY_OUT_OF_RANGE = 0.5
_LABEL_SOME = f"Rate random outputs of {differences.FEWEST_LABELLED_CLUSTERS} or more inputs in each system"


@dataclass(frozen=True)
class Regression:
    id: str
    input: str
    change: float | None  # None when the rows are not paired
    score: float
    output: str
    reason: str


@dataclass(frozen=True)
class BrokenCheck:
    """How many rows of each system broke a must-pass check."""

    name: str
    rows: tuple[int, int]
    worse: bool  # B clearly breaks it more often


@dataclass(frozen=True)
class Comparison:
    verdict: Verdict | None  # None when there are `doubts`
    margin: float
    by_metric: Interval  # on the rows that were scored
    corrected: Corrected | None
    paired_by: str | None
    rows: tuple[int, int]  # of A and of B, that were compared
    unscored: tuple[int, int]
    unmatched: tuple[int, int]
    means: tuple[float, float]
    parts: dict[str, float]  # each part's mean contribution to the difference, largest first
    worst: Sequence[Regression]
    warnings: Sequence[str]
    usage: Usage
    bounded: Interval | None = None  # widened for whatever the unscored and missing rows could have scored
    error: str | None = None  # why the first unscored row has no score
    doubts: Sequence[str] = ()  # why there is no verdict
    checks: Sequence[BrokenCheck] = ()
    checked: bool = True  # whether the metric was measured against people's labels

    @property
    def interval(self) -> Interval:
        """The one that the verdict rests on."""
        return self.bounded or (self.corrected.interval if self.corrected else self.by_metric)

    @property
    def passed(self) -> bool:
        """Whether B gets through the gate."""
        return self.verdict in ("better", "inconclusive") and not any(check.worse for check in self.checks)

    def to_dict(self) -> dict[str, Any]:
        interval, rest = (asdict(each, dict_factory=_json_fields) for each in (self.interval, self))
        return {**interval, **rest, "passed": self.passed}


def _json_fields(fields: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    return {"difference" if name == "value" else name: value for name, value in fields}


def compare_scored(a: ScoredSystem, b: ScoredSystem, margin: float, level: float = LEVEL) -> Comparison:
    metric, aligned = a.metric, Alignment(a.system, b.system)
    first, second = aligned.samples(a.scores, b.scores)
    if min(differences.count_clusters(sample.clusters) for sample in (first, second)) < 2:
        raise InputError(f"{a.name} and {b.name} share fewer than two scored inputs. Run both on the same ones.")
    corrected = differences.corrected_difference(first, second, level)
    found = Comparison(
        None,
        margin,
        differences.metric_difference(first, second, level),
        corrected,
        aligned.paired_by,
        rows=(len(first.scores), len(second.scores)),
        unscored=(a.unscored, b.unscored),
        unmatched=(len(a.scores) - a.unscored - len(first.scores), len(b.scores) - b.unscored - len(second.scores)),
        means=(_mean(first), _mean(second)),
        parts=_parts(a, b, aligned),
        worst=_worst(a, b, aligned),
        warnings=list(_warnings(a, b, aligned, corrected)),
        usage=metric.usage,
        checks=_broken_checks(a, b, aligned),
        checked=metric.agreement is not None,
    )
    doubts = []
    if a.unscored or b.unscored or len(aligned.missing):
        bounded, could_be_worse = _bounds(a, b, aligned, found, level)
        found = replace(
            found, bounded=bounded, error=next((r.error for r in (*b.results, *a.results) if r.error), None)
        )
        doubts = [_what_is_unscored(a, b, aligned)] if could_be_worse else []
    interval = found.interval
    verdict: Verdict = "better" if interval.low > margin else "worse" if interval.high < -margin else "inconclusive"
    doubts = [] if verdict == "worse" else [*doubts, *_doubts(a, b, aligned, found, verdict)]
    # Labels correct any metric, even a useless one. A few can show a change, but it takes more to rule one out.
    labels_decide = corrected is not None and (verdict != "inconclusive" or corrected.labels >= 2 * LABELS_TO_PASS)
    if metric.agreement is not None and not metric.agreement.significant and not labels_decide:
        doubts.insert(0, _unproven(metric.agreement))
    return replace(found, verdict=None if doubts else verdict, doubts=doubts)


def _unproven(agreement: Agreement) -> str:
    return (
        f"The metric is no better than chance on its {agreement.n} labels (p = {agreement.p_value:.2f}), so it could "
        f"miss a loss. Rate {LABELS_TO_PASS} random outputs of each system and give them as `answers`, so that the "
        "labels decide. Or refit it, with labels for more inputs or with a stronger judge."
    )


def _bounds(
    a: ScoredSystem, b: ScoredSystem, aligned: Alignment, found: Comparison, level: float
) -> tuple[Interval, bool]:
    """The interval that holds whatever the rows with no score deserve, and whether they may hide a loss."""
    everything = np.concatenate([a.scores, b.scores, a.metric.data.weights.label_range])
    bottom, top = float(np.nanmin(everything)), float(np.nanmax(everything))

    def supposing(for_a: float, for_b: float, for_missing: float, level: float = level) -> Interval:
        samples = aligned.samples(np.nan_to_num(a.scores, nan=for_a), np.nan_to_num(b.scores, nan=for_b), for_missing)
        corrected = found.corrected and differences.corrected_difference(*samples, level)
        return corrected.interval if corrected else differences.metric_difference(*samples, level)

    seen, worst, best = found.interval, supposing(top, bottom, bottom), supposing(bottom, top, np.nan)
    each = (seen, worst, best)
    low, high = min(one.low for one in each), max(one.high for one in each)
    one_sign = len({np.sign(one.value) for one in each}) == 1
    bounded = Interval(seen.value, low, high, max(one.p_value for one in each) if one_sign else 1.0)
    # The worst case would often stop an equal system for a few stray failures, so then both get the lowest score.
    lost_a = a.unscored / len(a.scores)
    lost_b = (b.unscored + len(aligned.missing)) / (len(b.scores) + len(aligned.missing))
    both_fail = lost_a >= lost_b / 3  # which points to the judge, and not to B
    mild = supposing(bottom, bottom, bottom, max(level, SURE) if both_fail else level)
    feared = worst if max(lost_a, lost_b) > MANY_UNSCORED else mild
    return bounded, min(seen.high, feared.high) < -found.margin


def _what_is_unscored(a: ScoredSystem, b: ScoredSystem, aligned: Alignment) -> str:
    gaps = [f"{one.unscored} rows of {one.name} could not be scored" for one in (b, a) if one.unscored]
    gaps += [f"{b.name} lacks {len(aligned.missing)} of {a.name}'s cases"] if len(aligned.missing) else []
    return f"{' and '.join(gaps)}, and these could make {b.name} worse. Fix that, and compare again."


def _doubts(a: ScoredSystem, b: ScoredSystem, aligned: Alignment, found: Comparison, verdict: Verdict) -> Iterator[str]:
    """Why a verdict of better or inconclusive cannot stand."""
    signs = list(degeneracies(a, b, aligned)) or first_shortcut(a, b, aligned)
    if not found.corrected:
        if not signs and verdict == "better" and (out_of_range := np.nanmean(b.out_of_range)) > MOSTLY_OUT_OF_RANGE:
            signs = [f"{out_of_range:.0%} of {b.name}'s outputs are unlike the outputs that the metric learned from."]
        if signs:
            yield f"{' '.join(signs)} {_LABEL_SOME}, so that the labels decide."
    elif verdict == "inconclusive":
        # A few labels give a wide interval, which must not excuse what the metric sees plainly.
        alone = differences.metric_difference(*aligned.samples(a.scores, b.scores), SURE)
        if alone.high < -found.margin and found.corrected.interval.low < alone.high:
            signs.append(f"The metric alone finds {b.name} clearly worse.")
        if signs:
            yield f"{' '.join(signs)} The labels are too few to overrule that, so rate more outputs."


def _broken_checks(a: ScoredSystem, b: ScoredSystem, aligned: Alignment) -> list[BrokenCheck]:
    names = list(dict.fromkeys(name for one in (a, b) for result in one.results for name in result.failed))
    tested = {name: {name} for name in names} | ({"any check": set(names)} if len(names) > 1 else {})
    checks = []
    for title, wanted in tested.items():
        old, new = (np.array([not wanted.isdisjoint(r.failed) for r in one.results], dtype=float) for one in (a, b))
        change = differences.metric_difference(*aligned.samples(old, new), level_for(len(tested)))
        checks.append(BrokenCheck(title, (int(old.sum()), int(new.sum())), change.low > 0))
    return checks


def _mean(sample: Sample) -> float:
    return float(np.average(sample.scores, weights=sample.weights))


def _parts(a: ScoredSystem, b: ScoredSystem, aligned: Alignment) -> dict[str, float]:
    def column(one: ScoredSystem, name: str) -> Floats:
        return np.array([None if r.score is None else r.parts.get(name) or 0.0 for r in one.results], dtype=float)

    changes = {}
    for name in dict.fromkeys(name for one in (a, b) for result in one.results for name in result.parts):
        before, after = aligned.samples(column(a, name), column(b, name))
        changes[name] = _mean(after) - _mean(before)
    return dict(sorted(changes.items(), key=lambda part: -abs(part[1])))


def _worst(a: ScoredSystem, b: ScoredSystem, aligned: Alignment) -> list[Regression]:
    """B's rows that fell furthest below their partners, or if unpaired its lowest."""
    old, new = aligned.kept(a.scores, b.scores)
    figures = b.scores[new]
    if aligned.paired_by:
        cases, partners = aligned.cases[0][old], aligned.cases[1][new]
        figures = figures - np.bincount(cases, a.scores[old])[partners] / np.bincount(cases)[partners]
    worst = []
    for place in np.argsort(figures, kind="stable")[:WORST_SHOWN]:
        row, result = b.system.rows[new[place]], b.results[new[place]]
        change = float(figures[place]) if aligned.paired_by else None
        if change is None or change < 0:
            worst.append(Regression(row.id, row.input, change, result.score or 0.0, row.output, result.reason))
    return worst


def _warnings(a: ScoredSystem, b: ScoredSystem, aligned: Alignment, corrected: Corrected | None) -> Iterator[str]:
    for one in (a, b):
        if one.unscored:
            yield f"{one.unscored} rows of {one.name} are unscored. The interval allows for any score they could have."
        if (out_of_range := np.nanmean(one.out_of_range)) > MANY_OUT_OF_RANGE:
            yield f"{out_of_range:.0%} of {one.name}'s outputs are unlike those the metric learned from. Label some."
    if not corrected and any(row.label is not None for one in (a, b) for row in one.system.rows):
        yield f"The labels were too few to use. {_LABEL_SOME}."
    if not aligned.paired_by:
        yield "The rows share no id or input, so they are compared unpaired: a difference may come from their inputs."
    if missing := len(aligned.missing):
        yield f"{missing} cases of {a.name} have no scored match in {b.name}. The interval allows for any score."
    if set(map(text_of, a.system.rows)) == set(map(text_of, b.system.rows)):
        yield (
            f"{a.name} and {b.name} hold the very same outputs. "
            "If the new ones are in another column, name it with `output`."
        )
