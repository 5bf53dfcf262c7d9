"""Counting what safeguards and must-pass checks cost in held-out agreement."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from steelyard.core.rows import Row
from steelyard.core.stats.resampling import assign_folds
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.fusion.agreement import measure, measured_tau, measured_taus
from steelyard.optimizers.fusion.labels import Labels
from steelyard.optimizers.fusion.score_matrix import read_labels
from steelyard.programs.learned.evaluation import Evaluation
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.safeguards import CAPS, PART, Safeguards
from steelyard.programs.learned.storage import MetricData
from steelyard.programs.learned.weights import Weights

FOLDS = 5
_MOST_LOG_ODDS = 1.0

Calibrate = Callable[[Sequence[Row]], Safeguards]


def measured_again(
    data: MetricData, rows: Sequence[Row], scores: Sequence[Mapping[str, Score]], set_by: Calibrate | None
) -> MetricData:
    """`data`, with its held-out scores lowered as safeguards and must-pass checks lower those rows.

    Each row meets safeguards `set_by` the rows of other groups, as a new row would.
    """
    groups = np.unique([row.group for row in rows], return_inverse=True)[1]
    folds = assign_folds(groups, FOLDS, np.random.default_rng(data.evaluation.seed))
    capped, deducted = np.zeros(len(rows), dtype=bool), np.zeros(len(rows))
    for fold in np.unique(folds):
        others = [row for row, own in zip(rows, folds, strict=True) if own != fold]
        unseen = set_by(others) if set_by else data.safeguards
        metric = LearnedMetric(replace(data, safeguards=unseen))
        for place in np.flatnonzero(folds == fold).tolist():
            plain = metric.result(rows[place].id, scores[place])
            guarded = metric.guard(rows[place], plain)
            capped[place] = bool(CAPS.keys() & guarded.guarded or guarded.failed)
            deducted[place] = 0.0 if capped[place] else -(guarded.parts.get(PART) or 0.0)
    if not (capped.any() or deducted.any()):
        return data

    # Ordinary outputs hold some filler, and on average they should still score what people gave them.
    usual = float(deducted[~capped].mean()) if not capped.all() else 0.0
    kept = np.array([not row.pair for row in rows]) | all(row.pair for row in rows)  # those in `held_out`
    rows, capped, deducted = [row for row, keep in zip(rows, kept, strict=True) if keep], capped[kept], deducted[kept]
    columns = [(row.label, row.group, row.pair or None, not row.chosen) for row in rows]
    known, _ = read_labels(pd.DataFrame(index=range(len(rows))), *map(list, zip(*columns, strict=True)))
    before = np.array([each["score"] for each in data.evaluation.held_out])
    weights, raised = _raised(data.weights, before, usual)
    if weights.logistic:
        deducted = np.minimum(deducted, 0.9 * raised)  # as when scoring, so that each stays a probability
    lost = np.where(capped, np.maximum(before - weights.label_range[0], 0), before - raised + deducted)
    after = before - known.contrasted(lost)
    held_out = [{**each, "score": float(score)} for each, score in zip(data.evaluation.held_out, after, strict=True)]
    evaluation = replace(_with_agreement(data.evaluation, known, before, after), held_out=held_out)
    return replace(data, weights=weights, evaluation=evaluation)


def _raised(weights: Weights, scores: np.ndarray, by: float) -> tuple[Weights, np.ndarray]:
    """The weights and their `scores`, with the mean higher `by` so much, as far as the scale allows."""
    if not weights.logistic:
        by = min(by, (weights.label_range[1] - weights.baseline) / 2)
        return replace(weights, baseline=weights.baseline + by), scores + by
    # A probability moves in log odds, so those near 0 or 1 move less than the baseline does.
    shifts = np.linspace(0, _MOST_LOG_ODDS, 200)
    gains = expit(logit(scores) + shifts[:, None]).mean(axis=1) - scores.mean()
    shift = np.interp(by, gains, shifts)
    return replace(weights, baseline=float(expit(logit(weights.baseline) + shift))), expit(logit(scores) + shift)


def _with_agreement(evaluation: Evaluation, known: Labels, before: np.ndarray, after: np.ndarray) -> Evaluation:
    old, rng = evaluation.agreement, np.random.default_rng(evaluation.seed)
    assert old
    centre, spread = known.scale
    scores = (after - centre) / (before.std() or 1.0)
    shuffled = known.shuffled(499, rng)
    null = measured_taus(np.broadcast_to(scores[:, None], shuffled.shape), shuffled, known)
    new = measure(scores, np.full(len(scores), before.std() / spread), known, null, {}, None, rng)
    gain = new.tau - measured_tau(before - centre, known)
    agreement = replace(
        new,
        # The fit's own test repeated selection under shuffled labels, so it stands unless this one is less sure.
        p_value=max(old.p_value, new.p_value),
        pairs=replace(new.pairs, longer_wins=old.pairs.longer_wins) if new.pairs and old.pairs else old.pairs,
        baselines={
            name: replace(each, lead=each.lead + gain, lead_low=each.lead_low + gain, lead_high=each.lead_high + gain)
            for name, each in old.baselines.items()
        },
    )
    note = f"The agreement includes the safeguards and any must-pass checks. Without them τ is {old.tau:.2f}."
    return replace(
        evaluation,
        agreement=agreement,
        notes=[*evaluation.notes, *([note] if abs(gain) >= 0.005 else [])],
        tau_unhardened=None if evaluation.tau_unhardened is None else evaluation.tau_unhardened + gain,
    )
