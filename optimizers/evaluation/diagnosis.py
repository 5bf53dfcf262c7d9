"""What is going wrong in a set of scored outputs, where, and since when."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import logit

from steelyard.core.errors import SteelyardError
from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.stats.arrays import Floats, Ints
from steelyard.core.stats.shares import share
from steelyard.optimizers.evaluation import modes, slices
from steelyard.optimizers.evaluation.score_log import EXAMPLES, Example, ScoreLog
from steelyard.optimizers.evaluation.slices import Slice, Trend
from steelyard.programs.diagnosis.failure_modes import NO_MODE
from steelyard.programs.judging.items import shorten

NEWEST = 0.2  # of the rows
DRIFTED = 0.75  # standard deviations of the labelled rows
MUCH_DRIFT = 0.2  # of the weight
EXCERPT_CHARS = 250


@dataclass(frozen=True)
class CountedMode:
    name: str
    description: str
    count: int  # of low rows; an estimate where only a sample was read
    share: float  # of the low rows, with its 95% interval
    low: float
    high: float
    regain: float  # what the mean score would gain if these rows scored as the passing rows do
    examples: Sequence[Example]
    criterion: str | None = None  # to paste into criteria.toml


@dataclass(frozen=True)
class Diagnosis:
    rows: int
    unscored: int
    mean: float
    threshold: float  # rows below it are low
    low_rows: int
    method: Literal["lm", "parts"]  # whether an LM read the reasons, or rows are grouped by the part that lost most
    read: int  # the low rows whose reasons the LM read
    modes: Sequence[CountedMode]  # the most to regain first
    unassigned: CountedMode | None  # the low rows that fit no mode
    slices: Sequence[Slice]
    trend: Trend | None
    checked: bool  # whether the metric was measured against people's labels
    warnings: Sequence[str]
    usage: Usage

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def diagnose(
    log: ScoreLog, by: Sequence[str], time: str | None, reports: Sequence[str], lm: ScheduledLM | None
) -> Diagnosis:
    """`reports` are what `lm` reads of each row of the log's sample."""
    metric, scores, clusters = log.metric, np.array(log.scores, dtype=float), np.array(log.clusters)
    unscored, warnings = int(np.isnan(scores).sum()), []
    if unscored > len(scores) / 2:
        raise SteelyardError(f"{unscored} of the {len(scores)} rows are unscored: {log.first_error}")
    if unscored:
        warnings.append(f"{unscored:,} rows are unscored and may hide failures; for example: {log.first_error}")
    if metric.agreement is not None and not metric.agreement.significant:
        warnings.append("The metric is no better than chance, so its low rows may not be the bad ones.")
    scale = metric.data.weights.label_range
    found_slices = slices.find_slices({column: log.cells[column] for column in by}, scores, clusters, scale)
    trend = _trend(log, time, scores, clusters) if time else None  # before any call, as the column may be refused

    counter, read = _ModeCounter(log, scores, clusters), 0
    found = counter.by_part()
    if lm and reports:
        try:
            found, read = counter.by_lm(reports, lm)
        except CallFailed as error:
            warnings.append(f"{lm.info.name} named no failure modes, so rows are grouped by part. {error}")
        else:
            if read < len(reports):
                warnings.append(f"{len(reports) - read} of the {len(reports)} sampled rows could not be sorted.")
    return Diagnosis(
        rows=len(scores),
        unscored=unscored,
        mean=float(np.nanmean(scores)),
        threshold=metric.threshold,
        low_rows=len(log.low),
        method="lm" if read else "parts",
        read=read,
        modes=sorted([*counter.by_check(), *(m for m in found if m.name != NO_MODE)], key=lambda mode: -mode.regain),
        unassigned=next((mode for mode in found if mode.name == NO_MODE), None),
        slices=found_slices,
        trend=trend,
        checked=metric.agreement is not None,
        warnings=warnings,
        usage=lm.scheduler.usage if lm else metric.usage,
    )


def report_on(example: Example, *, with_text: bool) -> str:
    """What the LM reads of a low row. Where no judge gave a reason, it needs the text itself."""
    if not with_text:
        return example.reason
    asked, said = (shorten(text, EXCERPT_CHARS) for text in (example.input, example.output))
    return f"Input: {asked}\nOutput: {said}\nScores: {example.reason}"


class _ModeCounter:
    def __init__(self, log: ScoreLog, scores: Floats, clusters: Ints) -> None:
        self._log, self._low, self._clusters = log, log.low, clusters
        passing = np.delete(scores, self._low)
        target = np.nanmean(passing) if np.isfinite(passing).any() else log.metric.threshold
        self._regain = np.maximum(target - scores, 0) / np.isfinite(scores).sum()

    def by_check(self) -> list[CountedMode]:
        """A row counts under every check that it broke."""
        return [
            self._mode(name, "Broke this must-pass check.", places, self._low, len(self._low), self._log.lowest(name))
            for name, places in self._log.broke.items()
        ]

    def by_part(self) -> list[CountedMode]:
        metric, found = self._log.metric, []
        for name, places in _places_by_name(self._log.weakest).items():
            said = f"{name} lowered the score most."
            if card := metric.data.cards.get(name):
                direction = "high" if metric.weights.get(name, 0) < 0 else "low"
                said = f"This part was too {direction}. {card.description}"
            found.append(self._mode(name, said, places, self._low, len(self._low), self._log.lowest(name)))
        return found

    def by_lm(self, reports: Sequence[str], lm: ScheduledLM) -> tuple[list[CountedMode], int]:
        named, names = modes.sort_into_modes(self._log.metric.data.task, reports, lm)
        sample = {example.place: example for example in self._log.sample()}
        read = {place: name for place, name in zip(sample, names, strict=True) if name}
        if not read:
            raise CallFailed("It sorted none of the rows.")
        found = []
        for name, places in _places_by_name(read).items():
            examples = sorted((sample[place] for place in places), key=lambda example: example.score)
            said = named[name].description if name in named else "Fits none of the modes."
            mode = self._mode(name, said, places, list(read), len(self._log.weakest), _varied(examples))
            found.append(replace(mode, criterion=modes.as_criterion(named[name]) if name in named else None))
        return found, len(read)

    def _mode(
        self, name: str, said: str, places: list[int], among: list[int], stands_for: int, examples: Sequence[Example]
    ) -> CountedMode:
        """The rows at `places` were found `among` some that stand for a larger number of low rows."""
        found = share(np.isin(among, places), np.ones(len(among)), self._clusters[among])
        assert found is not None
        figures = (value * stands_for / len(self._low) for value in (found.value, found.low, found.high))
        value, low, high = figures
        regain = float(self._regain[places].sum() * stands_for / len(among))
        return CountedMode(name, said, round(found.value * stands_for), value, low, high, regain, examples)


def _places_by_name(names: Mapping[int, str]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, name in names.items():
        places[name].append(place)
    return places


def _varied(examples: Sequence[Example]) -> list[Example]:
    """The first few, with other inputs than each other where there are any."""
    firsts = {example.input: example for example in reversed(examples)}.values()
    return sorted(examples, key=lambda example: example not in firsts)[:EXAMPLES]


def _trend(log: ScoreLog, column: str, scores: Floats, clusters: Ints) -> Trend:
    times = slices.read_times(log.cells[column], column)
    known = times.notna().to_numpy() & ~np.isnan(scores)
    undated, times = int(times.isna().sum()), times[known].reset_index(drop=True)
    rows, weights = (times, scores[known], clusters[known]), log.metric.data.weights
    drifted, like_labelled = {}, None
    if log.metric.agreement is not None:
        # A part's contribution over its weight is its distance from the labelled rows' mean, in their deviations.
        newest = np.nan_to_num(np.reshape(log.parts, (len(scores), -1))[known][times >= times.quantile(1 - NEWEST)])
        if weights.logistic:
            newest = _in_log_odds(newest, weights.baseline)
        for name, values in zip(log.metric.weights, newest.T, strict=True):
            distance = values / (weights.terms[name].weight or np.inf)
            if abs(distance.mean()) - 2 * distance.std() / np.sqrt(len(distance)) > DRIFTED:
                drifted[name] = float(distance.mean())
        like_labelled = sum(abs(log.metric.weights[name]) for name in drifted) < MUCH_DRIFT
    periods = slices.find_periods(*rows, weights.label_range)
    return Trend(column, periods, *slices.find_change(*rows), undated, drifted, like_labelled)


def _in_log_odds(parts: Floats, baseline: float) -> Floats:
    """Contributions to a probability, on the scale of the weights that made them."""
    total = parts.sum(axis=1, keepdims=True, dtype=float)
    odds = logit(np.clip(baseline + total, 1e-6, 1 - 1e-6)) - logit(baseline)
    slope_at_baseline = np.full_like(total, 1 / (baseline * (1 - baseline)))
    return np.asarray(parts * np.divide(odds, total, out=slope_at_baseline, where=np.abs(total) > 1e-6))
