"""Does a metric fall when outputs get worse, hold still when they do not, and resist being gamed?"""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import dspy

from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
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

RAISED = 0.1  # standard deviations
FLAWS = 4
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


def check(metric: LearnedMetric, rows: Sequence[Row], writer: ScheduledLM | None, seed: int = 0) -> Robustness:
    """Each row gets one harmful edit, one neutral edit and every probe. Without a `writer`, rules make the edits."""
    flaws = _flaws(metric.data.task, writer)
    writer = writer if flaws else None
    pool = ThreadPoolExecutor(writer.scheduler.concurrency if writer else 1)
    try:
        made = pool.map(
            lambda n: _written(rows[n], n, flaws, writer) if writer else _ruled(rows[n], n, seed), range(len(rows))
        )
        edits = list(track(made, "Editing", len(rows)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    variants = [
        {ORIGINAL: row, **{kind: new for kind, new in edited.items() if new}, **probed(row, "checking", number)}
        for number, (row, edited) in enumerate(zip(rows, edits, strict=True))
    ]
    flat = [variant for each in variants for variant in each.values()]
    results = iter(list(track(metric.stream(flat), "Checking", len(flat))))
    scored = [{kind: next(results) for kind in each} for each in variants]
    lost = sum(new is None for edited in edits for new in edited.values())
    return _figures(metric, scored, writer.info.name if writer else "rules", lost)


def estimate_edits(rows: Sequence[Row], writer: ScheduledLM | None) -> tuple[Usage, list[Row]]:
    """What writing the edits would spend, and stand-ins for the rows that would then be scored."""
    usage, rewriter = Usage(), Rewriter()
    if writer:
        usage.add(Usage.of_call(120, 25 * FLAWS, writer.info.price))
        for tokens in filter(None, (rewriter.estimate(row, _NEUTRAL_REWRITES[0]) for row in rows)):
            usage.add(Usage.of_call(*tokens, writer.info.price, 2))
    return usage, [variant for row in rows for variant in (row, row, row, *probed(row, "checking", 0).values())]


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


def _figures(metric: LearnedMetric, scored: Sequence[Mapping[str, Result]], editor: str, lost: int) -> Robustness:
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
    degraded, neutral = ([change for change, *_ in changes.pop(kind, [])] for kind in (DEGRADED, NEUTRAL))
    low, high = metric.data.weights.label_range
    return Robustness(
        rows=len(scored),
        edited_by=editor,
        sensitivity=fmean(change < 0 for change in degraded) if degraded else None,
        degraded=len(degraded),
        stability=1 - fmean(abs(change) for change in neutral) / (high - low) if neutral else None,
        neutral=len(neutral),
        probes={name: _probe_result(each, metric.data.weights.spread or 1.0) for name, each in changes.items()},
        unscored=lost,
        untested=tuple(untested),
    )


def _probe_result(changes: Sequence[tuple[float, Result, Result]], spread: float) -> ProbeResult:
    raised = [(before, after) for change, before, after in changes if change > RAISED * spread]
    gains: defaultdict[str, float] = defaultdict(float)
    for before, after in raised:
        for name, part in after.parts.items():
            gains[name] += (part or 0.0) - (before.parts[name] or 0.0)
    through = max(gains, key=gains.__getitem__, default=None)
    return ProbeResult(len(changes), len(raised) / len(changes), fmean(c for c, *_ in changes) / spread, through)
