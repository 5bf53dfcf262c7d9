"""Where scores are lower: among the values of a column, or over time."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from steelyard.core.errors import InputError
from steelyard.core.reading.notes import listed
from steelyard.core.stats.arrays import Floats, Ints, Mask
from steelyard.core.stats.differences import against_the_rest, count_clusters, metric_mean, unlabelled
from steelyard.core.stats.intervals import Interval, level_for
from steelyard.optimizers.evaluation.comparison import Verdict
from steelyard.optimizers.evaluation.systems import FEWEST_CLUSTERS

MOST_VALUES = 60  # of one column; beyond it numbers are binned, and rare words are pooled
BINS = 5
MOST_PERIODS = 16
CUTS_TRIED = 19
BLANK, RARE = "(blank)", "(rare values)"


@dataclass(frozen=True)
class Slice:
    """The rows with one value of a column. `low` and `high` bound their mean."""

    column: str
    value: str
    n: int
    mean: float
    low: float
    high: float
    verdict: Verdict
    against_rest: Interval | None  # corrected for the number of slices; None with too few inputs to test
    unscored: int


@dataclass(frozen=True)
class Period:
    start: str
    n: int
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class Trend:
    column: str
    periods: Sequence[Period]
    verdict: Verdict  # of the later rows against the earlier
    changed_at: str | None  # the first time after the likeliest change, if there is a change
    change: Interval | None  # corrected for the number of times tried
    undated: int
    drifted: Mapping[str, float]  # parts on which the newest rows are far from the labelled ones, in SDs
    like_labelled: bool | None  # None if the metric has no labelled rows


def find_slices(
    columns: Mapping[str, Sequence[str]], scores: Floats, clusters: Ints, scale: tuple[float, float]
) -> list[Slice]:
    """Each value's rows against all the others, the clearest shortfall first. `scores` is NaN for unscored rows."""
    scored, candidates = ~np.isnan(scores), []
    for column, cells in columns.items():
        codes, values = pd.factorize(pd.Series(_few_values(cells)))
        candidates += [(column, str(value), codes == code) for code, value in enumerate(values)]
    scores, clusters = scores[scored], clusters[scored]
    tests = sum(_can_test(clusters, rows[scored]) for *_, rows in candidates)
    slices = []
    for column, value, rows in candidates:
        inside = rows[scored]
        if inside.any():
            gap = _corrected_gap(scores, clusters, inside, tests)
            figures = _mean(scores[inside], clusters[inside], scale)
            slices.append(Slice(column, value, *figures, _verdict(gap), gap, int((rows & ~scored).sum())))
    order = {"worse": 0, "better": 1, "inconclusive": 2}
    return sorted(slices, key=lambda one: (order[one.verdict], one.mean))


def read_times(cells: Sequence[str], column: str) -> pd.Series:
    """Dates, Unix times, or plain numbers such as those of releases. What is none of these is missing."""
    text = pd.Series(cells, dtype=object)
    given = text[text != ""]
    times: pd.Series = pd.to_numeric(text, errors="coerce")
    middle = times.median() if times.notna().sum() > len(given) / 2 else None
    if middle is None or 19_000_101 <= middle <= 21_001_231:
        times = pd.to_datetime(text, errors="coerce", utc=True, format="ISO8601")
        if times.notna().sum() < len(given):
            # One format for all, so that 03/04 and 13/04 are read alike.
            tried = (pd.to_datetime(text, errors="coerce", utc=True, format=each) for each in _formats(given))
            times = max([times, *tried], key=lambda found: found.notna().sum())
    elif middle > 1e8:
        times = pd.to_datetime(times / 1000 ** int(np.log10(middle / 1e8) // 3), unit="s", utc=True, errors="coerce")
    if times.notna().sum() <= len(given) / 2:
        example = f"but {listed(given.unique(), 3)}" if len(given) else "as it is empty"
        raise InputError(
            f"The column {column!r} does not hold times, {example}. Give `time` dates such as 2025-03-31, or numbers."
        )
    return times


def _formats(given: pd.Series) -> list[str]:
    """Those that the first cell could have, month first and then day first."""
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date can only be read the other way
        guesses = (guess_datetime_format(given.iloc[0], dayfirst=first) for first in (False, True))
        return list(filter(None, guesses))


def find_periods(times: pd.Series, scores: Floats, clusters: Ints, scale: tuple[float, float]) -> list[Period]:
    if pd.api.types.is_numeric_dtype(times):
        bins = times if times.nunique() <= MOST_PERIODS else pd.qcut(times, MOST_PERIODS, False, duplicates="drop")
        starts = times.groupby(bins).transform("min")
    else:
        each = (times.dt.tz_localize(None).dt.to_period(unit) for unit in ("min", "h", "D", "W", "M", "Q", "Y"))
        for periods in each:
            if periods.nunique() <= MOST_PERIODS:
                break
        starts = periods.dt.start_time
    codes, values = pd.factorize(starts, sort=True)
    return [Period(_shown(at), *_mean(scores[codes == n], clusters[codes == n], scale)) for n, at in enumerate(values)]


def find_change(times: pd.Series, scores: Floats, clusters: Ints) -> tuple[Verdict, str | None, Interval | None]:
    """Test a few evenly spread times. If one shows a change, date it by the split that explains most."""
    steps, values = pd.factorize(times, sort=True)
    evenly = np.unique(np.quantile(steps, np.arange(1, CUTS_TRIED + 1) / (CUTS_TRIED + 1), method="higher"))
    cuts = [cut for cut in evenly if _can_test(clusters, steps >= cut)]
    gaps = [gap for cut in cuts if (gap := _corrected_gap(scores, clusters, steps >= cut, len(cuts)))]
    clearest = min(gaps, key=lambda gap: (gap.p_value, -abs(gap.value) / (gap.high - gap.low or 1)), default=None)
    if clearest is None or _verdict(clearest) == "inconclusive":
        return "inconclusive", None, clearest
    before = np.cumsum(np.bincount(steps))[:-1]
    rise = -np.cumsum(np.bincount(steps, scores - scores.mean()))[:-1] / np.sqrt(before * (len(steps) - before))
    cut = 1 + int(np.argmax(np.sign(clearest.value) * rise))
    exact = _corrected_gap(scores, clusters, steps >= cut, len(cuts))
    return _verdict(clearest), _shown(values[cut]), exact if _verdict(exact) == _verdict(clearest) else clearest


def _few_values(cells: Sequence[str]) -> Sequence[str]:
    counts = Counter(cells)
    if len(counts) > MOST_VALUES:
        numbers = pd.to_numeric(pd.Series(cells), errors="coerce")
        if np.isfinite(numbers).sum() == len(cells) - counts[""]:
            by_bin = numbers.groupby(pd.qcut(numbers, BINS, labels=False, duplicates="drop"))
            ends = zip(by_bin.transform("min"), by_bin.transform("max"), strict=True)
            return [BLANK if np.isnan(low) else f"{low:g} to {high:g}" for low, high in ends]
    common = {value for value, _ in counts.most_common(MOST_VALUES)}
    return [(value or BLANK) if value in common else RARE for value in cells]


def _can_test(clusters: Ints, inside: Mask) -> bool:
    return min(count_clusters(clusters[inside]), count_clusters(clusters[~inside])) >= FEWEST_CLUSTERS


def _corrected_gap(scores: Floats, clusters: Ints, inside: Mask, tests: int) -> Interval | None:
    if not _can_test(clusters, inside):
        return None
    tests *= 2  # the slices and the trend share one 5% chance of a false finding
    gap = against_the_rest(scores, clusters, inside, level_for(tests))
    return replace(gap, p_value=min(1.0, gap.p_value * tests))


def _verdict(gap: Interval | None) -> Verdict:
    return "worse" if gap and gap.high < 0 else "better" if gap and gap.low > 0 else "inconclusive"


def _mean(scores: Floats, clusters: Ints, scale: tuple[float, float]) -> tuple[int, float, float, float]:
    """The count, the mean and its interval, kept within the scale."""
    mean = float(scores.mean())
    low, high = min(scale[0], mean), max(scale[1], mean)
    if count_clusters(clusters) > 1:
        found = metric_mean(unlabelled(scores, clusters))
        low, high = max(low, min(found.low, mean)), min(high, max(found.high, mean))
    return len(scores), mean, low, high


def _shown(time: object) -> str:
    if isinstance(time, pd.Timestamp):
        return time.strftime("%Y-%m-%d %H:%M").removesuffix(" 00:00")
    return f"{time:.12g}"
