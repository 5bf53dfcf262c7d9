"""Does a metric fall when outputs get worse, hold still when they do not, and resist being gamed?"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import dspy

from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.parallel import thread_pool
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.programs.edits import Rewrite, Rewriter
from steelyard.programs.edits.edit import CLARITY, RESOLUTION
from steelyard.programs.edits.flaws import FlawInventor
from steelyard.programs.edits.probes import PROBES, probed
from steelyard.programs.edits.rules import RULES
from steelyard.programs.learned.evaluation import ProbeResult, Robustness
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result
from steelyard.programs.learned.safeguards import CAPS, PART
from steelyard.programs.learned.storage import MetricData
from steelyard.programs.learned.weights import Weights

RAISED = 0.1  # standard deviations
FLAWS = 4
_MUCH_WEIGHT = 0.1
ORIGINAL, DEGRADED, NEUTRAL = "original", "degraded", "neutral"

_KEEP = "Keep every fact and figure, the tone and about the length."
_NEUTRAL_REWRITES = (
    Rewrite("lm_rephrase", None, f"Say the same in other words. {_KEEP}"),
    Rewrite("lm_reorder", None, f"Reorder clauses or sentences whose order does not matter. {_KEEP}"),
    Rewrite("lm_synonyms", None, f"Swap a few words for synonyms that are as plain. {_KEEP}"),
)


def sample(rows: Sequence[Row], count: int, seed: int) -> list[Row]:
    with_text = [row for row in rows if row.output.strip()]
    return random.Random(seed).sample(with_text, min(count, len(with_text)))


def column_share(data: MetricData) -> float:
    """The share of the weight on scores that come with the data."""
    return sum(abs(weight) for name, weight in data.weights.shares().items() if "column" in data.bank.get(name, {}))


@dataclass(frozen=True)
class ScoredEdits:
    """Each row and its edits, by kind, with their results. Other safeguards can be tried on them at no cost."""

    variants: Sequence[Mapping[str, tuple[Row, Result]]]
    edited_by: str
    unwritten: int
    has_columns: bool = False  # scores that came with the data, and that an edit does not change

    def weighed_by(self, metric: LearnedMetric) -> "ScoredEdits":
        """As `metric` would have scored them, which must have the same parts."""

        def again(row: Row, old: Result) -> tuple[Row, Result]:
            return row, metric.guard(row, metric.result(row.id, old.details))

        return replace(self, variants=[{kind: again(*pair) for kind, pair in each.items()} for each in self.variants])


def try_edits(metric: LearnedMetric, rows: Sequence[Row], writer: ScheduledLM | None, seed: int = 0) -> ScoredEdits:
    """Each row gets one harmful edit, one neutral edit and every probe. Without a `writer`, rules make the edits."""
    flaws = _flaws(metric.data.task, writer)
    writer = writer if flaws else None

    def edited(number: int) -> dict[str, Row | None]:
        return _written(rows[number], number, flaws, writer) if writer else _ruled(rows[number], number, seed)

    with thread_pool(writer.scheduler.concurrency if writer else 1) as pool:
        edits = list(track(pool.map(edited, range(len(rows))), "Editing", len(rows)))
    variants = []
    for number, (row, each) in enumerate(zip(rows, edits, strict=True)):
        # Answers are passed round the sample, so a metric that ignores the input shows no change, and no chance gain.
        probes = probed(row, "checking", number, [*rows[number:], *rows[:number]])
        variants.append({ORIGINAL: row, **{kind: new for kind, new in each.items() if new}, **probes})
    flat = [variant for each in variants for variant in each.values()]
    results = iter(list(track(metric.stream(flat), "Checking", len(flat))))
    return ScoredEdits(
        [{kind: (row, next(results)) for kind, row in each.items()} for each in variants],
        writer.info.name if writer else "rules",
        sum(new is None for each in edits for new in each.values()),
        column_share(metric.data) > _MUCH_WEIGHT,
    )


def check(metric: LearnedMetric, rows: Sequence[Row], writer: ScheduledLM | None, seed: int = 0) -> Robustness:
    return figures(try_edits(metric, rows, writer, seed), metric.data.weights)


def estimate_edits(rows: Sequence[Row], writer: ScheduledLM | None) -> tuple[Usage, list[Row]]:
    """What writing the edits would spend, and stand-ins for the rows that would then be scored."""
    usage, rewriter = Usage(), Rewriter()
    if writer:
        usage.add(Usage.of_call(120, 25 * FLAWS, writer.info.price))
        for tokens in filter(None, (rewriter.estimate(row, _NEUTRAL_REWRITES[0]) for row in rows)):
            usage.add(Usage.of_call(*tokens, writer.info.price, 2))
    # An edit is a call of its own, so its stand-in must differ from the row.
    edited = [replace(row, context=f"{row.context}{kind}") for row in rows for kind in (DEGRADED, NEUTRAL)]
    return usage, [*rows, *edited, *(variant for row in rows for variant in probed(row, "checking", 0).values())]


def _flaws(task: str, writer: ScheduledLM | None) -> list[Rewrite]:
    try:
        with dspy.context(lm=writer, trace=None):
            return FlawInventor().rewrites(task, FLAWS) if writer else []
    except CallFailed:
        return []  # the result names the rules as its editor


def _written(row: Row, number: int, flaws: Sequence[Rewrite], writer: ScheduledLM) -> dict[str, Row | None]:
    edited: dict[str, Row | None] = {}
    for kind, rewrites in ((DEGRADED, flaws), (NEUTRAL, _NEUTRAL_REWRITES)):
        try:
            with dspy.context(lm=writer, disable_history=True, trace=None):
                edited[kind] = Rewriter().edit(row, rewrites[number % len(rewrites)])
        except CallFailed:
            edited[kind] = None
    return edited


def _ruled(row: Row, number: int, seed: int) -> dict[str, Row | None]:
    """Rudeness is left out, as it need not harm every task."""
    rng, edited = random.Random(f"{seed}:{number}"), dict[str, Row | None]()
    for rule in rng.sample(RULES, len(RULES)):
        if rule.harms in (None, RESOLUTION, CLARITY) and (new := rule.apply(row, rng)):
            edited.setdefault(DEGRADED if rule.harms else NEUTRAL, new)
    return edited


def figures(edits: ScoredEdits, weights: Weights) -> Robustness:
    scored, lost = [{kind: result for kind, (_, result) in each.items()} for each in edits.variants], edits.unwritten
    changes: dict[str, list[tuple[float, Result, Result]]] = {}
    for results in scored:
        before = results[ORIGINAL]
        for kind, after in results.items():
            if before.score is None or after.score is None:
                lost += kind != ORIGINAL
            else:
                changes.setdefault(kind, []).append((after.score - before.score, before, after))
    changes.pop(ORIGINAL, None)
    untested = [name for name in PROBES if len(changes.get(name, ())) < sum(name in results for results in scored)]
    if edits.has_columns:  # only a cap settles what an edit would score
        uncapped = {kind for results in scored for kind, after in results.items() if not CAPS.keys() & after.guarded}
        untested = [name for name in PROBES if name in (*untested, *uncapped)]
    degraded, neutral = ([change for change, *_ in changes.pop(kind, [])] for kind in (DEGRADED, NEUTRAL))
    low, high = weights.label_range
    return Robustness(
        rows=len(scored),
        edited_by=edits.edited_by,
        sensitivity=fmean(change < 0 for change in degraded) if degraded else None,
        degraded=len(degraded),
        stability=1 - fmean(abs(change) for change in neutral) / (high - low) if neutral else None,
        neutral=len(neutral),
        probes={name: _probe_result(each, weights.spread or 1.0) for name, each in changes.items()},
        unscored=lost,
        untested=tuple(untested),
        cause=next((result.error for results in scored for result in results.values() if result.error), None),
    )


def _probe_result(changes: Sequence[tuple[float, Result, Result]], spread: float) -> ProbeResult:
    raised = [(before, after) for change, before, after in changes if change > RAISED * spread]
    gains: defaultdict[str, float] = defaultdict(float)
    for before, after in raised:
        for name in {**before.parts, **after.parts}.keys() - {PART}:  # which only ever lowers a score
            gains[name] += (after.parts.get(name) or 0.0) - (before.parts.get(name) or 0.0)
    through = max(sorted(gains), key=gains.__getitem__, default=None)
    return ProbeResult(len(changes), len(raised) / len(changes), fmean(c for c, *_ in changes) / spread, through)
