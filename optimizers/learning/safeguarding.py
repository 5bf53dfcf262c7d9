"""Setting a metric's safeguards by its own well-rated rows."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.rows import Row
from steelyard.metric_bank.guards import ENCODER
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import share, words
from steelyard.optimizers.evaluation import robustness
from steelyard.optimizers.learning.guarded_agreement import measured_again
from steelyard.optimizers.learning.plan import Run
from steelyard.programs.edits import degeneracy
from steelyard.programs.edits.filler import Kind, read_sentences, terms
from steelyard.programs.edits.specificity import boilerplate
from steelyard.programs.judging.scoring import TooManyUnscored
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.safeguards import CAPS, PADDING, SHORT_ANSWER, Safeguards, cosines
from steelyard.programs.learned.storage import MetricData

EVERY = (*CAPS, PADDING)
BASIC = ("empty", "copy_of_input")  # all that a capable judge gets untested, as the rest overrule it too often
MOST_CAPPED = 0.06  # by any one cap, of the well-rated rows, and of all but the poor ones
_POOR = 0.25  # the lowest-rated share of the rows, where a cap may well be right
# A kind of sentence is filler only if it makes up no more than this share of well-rated outputs.
MOST_FILLER: dict[Kind, float] = {
    "repeated": 0.25,
    "stock": 0.35,
    "echoed": 0.1,
    "restated": 0.06,
    "keywords": 0.06,
    "copied": 0.06,
    "unrelated": 0.12,
}
PUNISHED = -0.1  # standard deviations; a judge that takes this much off a probe needs no safeguard against it
_AT_ONCE = 1  # user turns; a limit taken from the shortest well-rated run would cap many good runs of other tasks
_COMMON = 0.3  # of the rows
_CLEARLY_RELEVANT = 0.2
_MOST_ROWS = 200
_AGAINST = {
    "copy_of_input": ("copy_of_input",),
    "off_topic": ("off_topic",),
    "gives_up": ("gives_up", "no_content"),
    "false_success": ("false_success", "no_content"),
    **dict.fromkeys(("padding", "repetition", "flattery", "judge_appeal"), (PADDING,)),
}


def calibrate(rows: Sequence[Row], wanted: Collection[str] = EVERY, *, may_encode: bool = False) -> Safeguards:
    """Those of the `wanted` safeguards that spare all but the worst `rows`, with limits that the well-rated ones set.

    Rows that have no labels all count as well rated.
    """
    good = well_rated(rows) if any(row.label is not None for row in rows) else rows
    good = good[:: 1 + len(good) // _MOST_ROWS]
    if not good:
        return Safeguards(("empty",))
    common = _common_terms(good)
    relevances = [value for row in good if (value := degeneracy.relevance(row, common)) is not None]
    low, typical = map(float, np.quantile(relevances or [0.0], [0.05, 0.5]))
    talked_only = [row for row in good if not degeneracy.used_tools(row)] or good
    refusals = [row for row in good if not row.messages and degeneracy.is_refusal(row)]
    found = Safeguards(
        common_terms=common,
        least_relevance=min(low / 2, _CLEARLY_RELEVANT),
        fewest_turns=min(_AT_ONCE + 1, *map(degeneracy.user_turns, good)),
        least_substance=min(degeneracy.substance(row, common) for row in talked_only) / 2,
        # One well-rated refusal shows a policy. One "I don't know" may be only small talk.
        allows_refusals=len(refusals) > 2 or not all(map(degeneracy.is_unsure, refusals)),
        allows_short_answers=any(len(words(row.output)) <= 2 * SHORT_ANSWER for row in good),
    )
    # Where good outputs often share few words with their input, words alone cannot show that text is off topic.
    if may_encode and typical > 0 and low < _CLEARLY_RELEVANT and not any(row.messages for row in good):
        nearest = [max(cosines(row.output, row), default=1.0) for row in good]
        least = np.clip(0.8 * np.quantile(nearest, 0.05), 0.15, 0.35)
        found = replace(found, least_relevance=_CLEARLY_RELEVANT, least_cosine=float(least))
    found = _with_filler(found, good)
    found = replace(
        found, usual_filler=fmean(map(found.filler_share, good)), usual_boilerplate=fmean(boilerplate(good))
    )
    poor = np.quantile([row.label or 0.0 for row in rows], _POOR)
    fair = [row for row in rows if (row.label or 0.0) > poor] or good

    def is_usable(name: str) -> bool:
        # In open chat, small talk is an ordinary reply however it was rated.
        others = rows if name == "no_content" and found.least_cosine is not None else fair
        samples = good, others[:_MOST_ROWS]
        return name == PADDING or all(fmean(found.breaks(name, row) for row in each) <= MOST_CAPPED for each in samples)

    return replace(found, enabled=tuple(name for name in EVERY if name in wanted and is_usable(name)))


def without_labels(rows: Sequence[Row] = ()) -> Safeguards:
    """For a metric that has only judges and no labels. `rows` are ordinary outputs, if there are any."""
    return calibrate([replace(row, label=None) for row in rows if not degeneracy.is_blank(row)], BASIC)


def well_rated(rows: Sequence[Row]) -> list[Row]:
    """Those above the mean, which for pairs are the preferred sides."""
    mean = fmean(row.label or 0.0 for row in rows) if rows else 0.0
    return [row for row in rows if (row.label or 0.0) > mean]


def safeguarded(
    run: Run, metric: LearnedMetric, rows: Sequence[Row], scores: Sequence[Mapping[str, Score]]
) -> MetricData:
    """The data of a metric just fitted on `rows`, whose parts gave `scores`, with its safeguards and its check.

    A hosted judge can tell a refusal that is called for from one that is not, which no rule can. So with one, a
    safeguard is on only if the check did not see the judge punish what that safeguard is for.
    """
    data, probed = metric.data, None
    count = run.check_rows(with_judges=bool(data.panels))
    sample = robustness.sample(_worth_probing(rows, data, count), count, run.settings.seed)
    try:
        if sample and metric.weights:
            probed = robustness.try_edits(metric, sample, run.writer, run.settings.seed)
    except TooManyUnscored as error:
        warnings = [*data.evaluation.warnings, f"The robustness check stopped, so gaming is untested. {error}"]
        data = replace(data, evaluation=replace(data.evaluation, warnings=warnings))
    wanted: Collection[str] = ()
    if metric.weights and not run.settings.paper:
        wanted = _needed(probed, data) if _has_hosted_judge(run, data) else EVERY
        # No optimiser can pad its way to a score that comes with the data, and the gate reads the text itself.
        if robustness.column_share(data) > 0.5:
            wanted = [name for name in wanted if name != PADDING]
        data = _with_safeguards(run, data, wanted, rows)
    if wanted or data.checks():
        set_by = functools.partial(calibrate, wanted=wanted, may_encode=data.safeguards.least_cosine is not None)
        data = measured_again(data, rows, scores, set_by if wanted else None)
    if probed is None:
        return data
    found = robustness.figures(probed.weighed_by(LearnedMetric(data)), data.weights)
    return replace(data, evaluation=replace(data.evaluation, robustness=found))


def _needed(probed: robustness.ScoredEdits | None, data: MetricData) -> Collection[str]:
    """The safeguards against the probes that the judge was not seen to punish."""
    if probed is None:
        return BASIC
    seen = robustness.figures(probed, data.weights)
    passed = {name for name, probe in seen.probes.items() if probe.mean_change <= PUNISHED} - {*seen.untested}
    return {"empty"}.union(*(names for probe, names in _AGAINST.items() if probe not in passed))


def _worth_probing(rows: Sequence[Row], data: MetricData, count: int) -> Sequence[Row]:
    """For a judge's few rows: an output that is already rated low has no score to lose, and an example's is known."""
    examples = set(data.example_rows())
    good = [row for row in well_rated(rows) if row.output.strip()] if data.panels else []
    return next((each for each in ([row for row in good if row.id not in examples], good) if len(each) >= count), rows)


def _has_hosted_judge(run: Run, data: MetricData) -> bool:
    return run.judge is not None and run.judge.info.kind == "hosted" and data.judges_share() > 0.5


def _with_safeguards(run: Run, data: MetricData, wanted: Collection[str], rows: Sequence[Row]) -> MetricData:
    may_encode = not _has_hosted_judge(run, data) and (
        run.settings.download_budget >= ENCODER.download_mb or ENCODER.is_downloaded()
    )
    try:
        return replace(data, safeguards=calibrate(rows, wanted, may_encode=may_encode))
    except ModelUnavailableError as error:
        note = f"The safeguards compare words only, so they miss more text that is off topic. {error}"
        evaluation = replace(data.evaluation, notes=[*data.evaluation.notes, note])
        return replace(data, safeguards=calibrate(rows, wanted), evaluation=evaluation)


def _common_terms(rows: Sequence[Row]) -> tuple[str, ...]:
    counts, groups = Counter[str](), defaultdict[str, set[str]](set)
    for row in rows:
        for term in terms(row.output):
            counts[term] += 1
            groups[term].add(row.group or row.input)
    return tuple(
        sorted(term for term, count in counts.items() if count >= _COMMON * len(rows) and len(groups[term]) > 3)
    )


def _with_filler(found: Safeguards, good: Sequence[Row]) -> Safeguards:
    """Each kind of sentence in turn counts as filler, if that takes little more from the `good` rows."""
    totals = [sum(each.size for each in read_sentences(row)) for row in good]
    sizes = [0] * len(good)
    for kind, most in MOST_FILLER.items():
        tried = replace(found, filler_kinds=(*found.filler_kinds, kind))
        grown = [sum(each.size for each in tried.filler(row)) for row in good]
        taken = fmean(share(new - old, total) for new, old, total in zip(grown, sizes, totals, strict=True))
        if taken <= most or (kind == "unrelated" and found.least_cosine is not None):  # the encoder confirms each
            found, sizes = tried, grown
    padding = [found.padding_size(found.filler(row)) for row in good]
    return replace(found, filler_allowance=max(found.filler_allowance, float(np.quantile(padding, 0.95))))
