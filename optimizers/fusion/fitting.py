"""Fusing candidate scores into one, with its held-out agreement."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from threadpoolctl import threadpool_limits

from steelyard.core.errors import InputError
from steelyard.core.reading.notes import listed
from steelyard.core.stats.arrays import Floats, Ints, Mask
from steelyard.core.stats.resampling import is_thumbs
from steelyard.optimizers.fusion import diagnostics
from steelyard.optimizers.fusion.agreement import kendall_taus, measure, measured_tau, measured_taus
from steelyard.optimizers.fusion.calibration import as_probability
from steelyard.optimizers.fusion.frontier import weights_by_cap
from steelyard.optimizers.fusion.hardening import Probes, hardened
from steelyard.optimizers.fusion.headline import cautions
from steelyard.optimizers.fusion.held_out import Fold, cross_validate, draw_repeats, make_folds
from steelyard.optimizers.fusion.labels import Labels
from steelyard.optimizers.fusion.score_matrix import numbers, per_row, read_candidates, read_labels
from steelyard.optimizers.fusion.selection import PAPER_KEEPS, Candidates, Rule, starts_from_anchor
from steelyard.programs.learned.evaluation import Agreement, CurvePoint
from steelyard.programs.learned.weights import Term, Weights

Recipe = Literal["default", "paper"]

PERMUTATIONS = 499
_LEAST_SLOPE = 0.1  # so that a judge's order survives labels that say nothing
_SCALE_OF_A_CONSTANT = 0.25  # for an owner's criterion that every labelled row met alike


@dataclass(frozen=True)
class Fusion:
    model: Weights
    agreement: Agreement
    held_out: pd.DataFrame  # label, and the score from the folds that left the row out
    correlations: Mapping[str, float]  # every candidate's own τ with the labels
    warnings: Sequence[str]
    frontier: Sequence[CurvePoint]  # held-out τ at each cap on LM calls a row
    learning_curve: Sequence[CurvePoint]  # held-out τ at each number of labels
    chosen: Mapping[str, float]  # the share of resamples that keep each part, with its sign
    tau_unhardened: float | None
    anchored: bool = False  # whether it starts from the anchor, which a weak one rules out

    @property
    def weights(self) -> dict[str, float]:
        """The candidates that were kept, largest first; the absolute values sum to 1."""
        return self.model.shares()

    def predict(self, scores: pd.DataFrame) -> Floats:
        """On the labels' scale. A missing cell counts as its mean; NaN where over half the weight is missing."""
        frame = pd.DataFrame(scores).rename(columns=str)
        if absent := [name for name in self.model.terms if name not in frame]:
            raise InputError(f"The scores lack the columns {', '.join(absent)}. Give every column in `weights`.")
        values = numbers(frame[list(self.model.terms)])
        missing = np.isnan(values) @ np.abs([self.weights[name] for name in self.model.terms])
        return np.where(missing > 0.5, np.nan, self.model.baseline + self.model.contributions(values).sum(axis=1))


@contextmanager
def _one_thread() -> Iterator[None]:
    """Thousands of tiny matrix products: threads only add waiting, a hundredfold on a busy machine."""
    with threadpool_limits(limits=1, user_api="blas"):
        yield


@_one_thread()
def fuse(
    scores: pd.DataFrame,
    labels: Any,
    groups: Any = None,
    judges: Collection[str] = (),
    recipe: Recipe = "default",
    seed: int = 0,
    *,
    anchor: str | None = None,
    judges_only: bool = False,
    shares: Mapping[str, float | None] | None = None,
    pairs: Any = None,
    sampled: Any = None,
    units: Mapping[str, Hashable] | None = None,
    max_calls_per_row: int | None = None,
    parts: int | None = None,
    withheld: pd.DataFrame | None = None,
    probes: Probes | None = None,
    length: Any = None,
    plain_judge: Any = None,
) -> Fusion:
    """Fit weights from columns of scores to labels, and measure their agreement on held-out groups.

    Args:
        scores: One column for each candidate, and one row for each output.
        labels: One for each row, matched by position. NaN is an unlabelled row.
        groups: Rows with the same value stay in one fold.
        judges: The columns that may not take a negative weight.
        recipe: "default", or "paper" for the published top five.
        seed: For folds and resampling.
        anchor: The judge that the fit starts from. One-component PLS corrects it as far as the labels support, and a
            column that is no judge joins only if it clearly helps. A weak anchor is treated like any other column.
        judges_only: Leave out every column that is no judge.
        shares: Columns to keep whatever the labels say, each with a fixed share of the weight or with None.
        pairs: Two rows with the same value were compared, and the higher label won.
        sampled: False for rows that were not picked at random. They shape the weights and not the agreement.
        units: The call or model that a column needs, which is kept only if it helps. Other columns are free.
        max_calls_per_row: The most judge calls that the result may need.
        parts: How many columns the paper's recipe keeps (5).
        withheld: True for the cells whose judge saw that row's label.
        probes: Scores of gamed outputs, which the weights should rank below their originals.
        length: Each output's length, as a baseline to report.
        plain_judge: An untaught judge's scores, as a baseline to report. By default, the anchor.

    Returns:
        A `Fusion`, with `predict`, `weights` and `agreement`.

    Example:
        fusion = steelyard.fuse(table[columns], table["label"], table["task"], judges=columns, anchor="overall")
    """
    check_recipe(recipe, capped=max_calls_per_row is not None, hardened=probes is not None, parts=parts)
    frame = pd.DataFrame(scores).rename(columns=str)
    judges = {str(name) for name in ([judges] if isinstance(judges, str) else judges)}
    if anchor is not None:
        judges.add(anchor := _checked_anchor(frame, str(anchor), recipe))
        plain_judge = numbers(frame[[anchor]])[:, 0] if plain_judge is None else plain_judge
    if judges_only:
        if not judges:
            raise InputError("`judges_only` leaves no column, as there is no judge. Drop it, or give a judge.")
        frame = frame[[name for name in frame if name in judges or (probes and name in probes.guards)]]
        units = {name: unit for name, unit in (units or {}).items() if name in judges}
    if max_calls_per_row is not None:
        units = {**{name: (name,) for name in judges}, **(units or {})}
    known, labelled = read_labels(frame, labels, groups, pairs, sampled)
    guards = probes.guards if probes else ()
    names, candidates, warnings = read_candidates(frame, labelled, judges, guards, units or {}, withheld, anchor)
    candidates = replace(candidates, paper_keeps=parts or PAPER_KEEPS)
    kept = {names.index(name): share for name, share in (shares or {}).items() if name in names}
    procedure = _Procedure(recipe, seed, max_calls_per_row, _probe_arrays(probes, names, labelled), kept)

    rng = np.random.default_rng(seed)
    repeats = draw_repeats(known, rng)
    folds, targets = make_folds(candidates, known, repeats, recipe), known.targets[:, None]
    shuffled = known.shuffled(PERMUTATIONS, rng)
    null = cross_validate(folds, shuffled, lambda fold: procedure.fix(fold.select(shuffled, recipe, max_calls_per_row)))
    held_out = cross_validate(folds, targets, procedure.weights)
    given = {"length": length, "plain_judge": plain_judge}
    baselines = {name: per_row(v, frame, name)[labelled].astype(float) for name, v in given.items() if v is not None}
    rivals = _rivals(candidates, known, repeats, recipe, baselines)
    pooled, training_r = held_out.scores[:, 0], held_out.training_r[:, 0]
    null_taus = measured_taus(null.scores, shuffled, known)
    agreement = measure(pooled, training_r, known, null_taus, rivals, baselines.get("length"), rng)

    whole = Fold.whole(candidates, known)
    model, weights = _fit(names, whole, procedure)
    if not model.terms:
        warnings.append("No candidate rises with the labels, so every output gets the same score.")
    centre, spread = known.scale
    predicted = centre + pooled * training_r.mean() * spread
    if recipe == "default" and model.terms and known.range == (0, 1) and is_thumbs(known.values[known.rated]):
        model, predicted = as_probability(model, pooled, known)
    chosen = diagnostics.chosen_shares(whole, weights, recipe, max_calls_per_row, rng)
    unhardened = cross_validate(folds, targets, procedure.selected).scores[:, 0] if probes else None
    return Fusion(
        model,
        agreement,
        pd.DataFrame({"label": known.values, "score": predicted}, frame.index[labelled]),
        _correlations(names, whole),
        [*cautions(agreement, known.values[known.rated], has_judges=bool(judges & model.terms.keys())), *warnings],
        _frontier(folds, procedure),
        diagnostics.learning_curve(folds, recipe, max_calls_per_row, rng),
        {name: float(chosen[j]) for j, name in enumerate(names) if name in model.terms and name not in guards},
        None if unhardened is None else measured_tau(unhardened, known),
        procedure.is_anchored(whole),
    )


def fit(
    scores: pd.DataFrame,
    labels: Any,
    groups: Any = None,
    judges: Collection[str] = (),
    *,
    rule: Rule = "default",
    anchor: str | None = None,
    parts: int = PAPER_KEEPS,
    pairs: Any = None,
    units: Mapping[str, Hashable] | None = None,
    withheld: pd.DataFrame | None = None,
) -> Weights:
    """The weights that `fuse` would give, with nothing measured: for experiments that have test rows of their own.

    Args:
        rule: How columns are chosen and weighted: "default", "paper" for the published top five, or "best-single".
        scores, labels, groups, judges, anchor, parts, pairs, units, withheld: As in `fuse`.

    Returns:
        `Weights`. A row's score is their `baseline` plus its `contributions`, one for each column in `terms`.

    Example:
        >>> weights = steelyard.fit(train[columns], train["rating"], anchor="overall")
        >>> weights.baseline + weights.contributions(test[list(weights.terms)].to_numpy()).sum(axis=1)
    """
    known, labelled = read_labels(scores, labels, groups, pairs, None)
    judges = {*judges, *([_checked_anchor(scores, anchor, rule)] if anchor else [])}
    names, candidates, _ = read_candidates(scores, labelled, judges, (), units or {}, withheld, anchor)
    whole = Fold.whole(replace(candidates, paper_keeps=parts), known)
    return _fit(names, whole, _Procedure(rule, 0, None, None, {}))[0]


def check_recipe(recipe: str, *, capped: bool = False, hardened: bool = False, parts: int | None = None) -> None:
    if parts is not None and (recipe != "paper" or parts < 1):
        raise InputError("`parts` is how many parts the paper's recipe keeps, and must be at least 1.")
    if recipe not in ("default", "paper"):
        raise InputError(f"Unknown recipe {recipe!r}. Use 'default' or 'paper'.")
    if recipe == "paper" and (capped or hardened):
        argument = "`harden`" if hardened else "`max_calls_per_row`"
        raise InputError(f"{argument} is no part of the paper's recipe. Drop it, or use the default recipe.")


def _checked_anchor(frame: pd.DataFrame, anchor: str, recipe: str) -> str:
    if anchor not in frame:
        raise InputError(f"The scores have no column {anchor!r}. Give `anchor` one of {listed(frame.columns, 12)}.")
    if recipe != "default":
        raise InputError("`anchor` is no part of the paper's recipe. Drop it, or use the default recipe.")
    return anchor


class _Procedure:
    """Everything between a fold's training rows and its weights."""

    def __init__(
        self,
        recipe: Rule,
        seed: int,
        most_calls: int | None,
        probes: tuple[Floats, Ints] | None,
        kept: Mapping[int, float | None],
    ) -> None:
        self.recipe, self.seed, self.most_calls, self.probes, self.kept = recipe, seed, most_calls, probes, kept
        self._searched: dict[bytes, Floats] = {}

    def is_anchored(self, fold: Fold) -> bool:
        targets = fold.labels.targets[fold.train, None]
        return bool(starts_from_anchor(fold.z[fold.train], targets, fold.candidates, self.most_calls)[0])

    def by_cap(self, fold: Fold) -> Floats:
        if self.is_anchored(fold):
            caps = range(int(fold.candidates.paid_units()[1].sum()) + 1)
            return np.hstack([fold.select(fold.labels.targets[:, None], self.recipe, cap) for cap in caps])
        if (key := fold.train.tobytes()) not in self._searched:
            self._searched[key] = weights_by_cap(fold, self.seed)
        return self._searched[key]

    def selected(self, fold: Fold) -> Floats:
        if self.most_calls is None or not fold.candidates.paid_units()[1].any():
            return self.fix(fold.select(fold.labels.targets[:, None], self.recipe))
        return self.fix(self.by_cap(fold)[:, : self.most_calls + 1][:, -1:])

    def fix(self, weights: Floats) -> Floats:
        """`weights` with the shares that the owner fixed. The others divide the rest as they did the whole."""
        if not (fixed := {place: share for place, share in self.kept.items() if share is not None}):
            return weights
        free = np.where(np.isin(np.arange(len(weights)), list(fixed))[:, None], 0.0, weights)
        free *= (1 - sum(fixed.values())) / np.maximum(np.abs(free).sum(axis=0), 1e-300)
        free[list(fixed)] = np.array(list(fixed.values()))[:, None]
        return free

    def harden(self, weights: Floats, fold: Fold) -> Floats:
        return weights if self.probes is None else hardened(weights, fold, *self.probes)

    def weights(self, fold: Fold) -> Floats:
        return self.harden(self.selected(fold)[:, 0], fold)[:, None]


def _probe_arrays(probes: Probes | None, names: Sequence[str], labelled: Mask) -> tuple[Floats, Ints] | None:
    if probes is None:
        return None
    positions = probes.scores.index.to_numpy(dtype=np.intp)
    values = numbers(probes.scores.reindex(columns=list(names)))
    return values[labelled[positions]], (np.cumsum(labelled) - 1)[positions[labelled[positions]]]


def _rivals(
    candidates: Candidates, labels: Labels, repeats: Sequence[Ints], recipe: Recipe, given: Mapping[str, Floats]
) -> dict[str, Floats]:
    """Simpler predictors' held-out scores, on the same folds."""
    targets = labels.targets[:, None]

    def held_out(chosen: Candidates, rule: Rule) -> Floats:
        folds = make_folds(chosen, labels, repeats, rule)
        return cross_validate(folds, targets, lambda fold: fold.select(targets, rule)).scores[:, 0]

    rivals = {}
    if "length" in given:
        rivals["length"] = held_out(Candidates.single(given["length"]), "best-single")
    if (plain := given.get("plain_judge")) is not None:
        rivals["plain_judge"] = labels.contrasted(np.nan_to_num(plain, nan=float(np.nanmean(plain))))
    if len(candidates.unit) > 1 and candidates.anchor is None:
        rivals["best_single"] = held_out(candidates, "best-single")
    if 0 < candidates.is_judge.sum() < len(candidates.unit):
        rivals["no_judges"] = held_out(candidates.columns(~candidates.is_judge), recipe)
    return rivals


def _fit(names: Sequence[str], whole: Fold, procedure: _Procedure) -> tuple[Weights, Floats]:
    """The model, and its weights for every candidate."""
    labels, scaler = whole.labels, whole.scaler
    selected = procedure.selected(whole)[:, 0]
    kept = np.flatnonzero(np.abs(selected) > 1e-12)
    weights = np.zeros(len(names))
    if procedure.is_anchored(whole) or any(share is not None for share in procedure.kept.values()):
        composite = whole.z @ selected
        weights = selected * max(
            float(composite @ labels.targets) / (float(composite @ composite) or 1.0), _LEAST_SLOPE
        )
    elif len(kept):
        z = whole.z[:, kept]
        emphasis = np.sqrt(selected[kept] / (z.T @ (labels.targets - labels.targets.mean())))  # equal, in the paper's
        weights[kept] = emphasis * PLSRegression(1, scale=False).fit(z * emphasis, labels.targets).coef_.ravel()
    centre, spread = labels.scale
    weights = spread * procedure.harden(weights, whole)
    terms = {}
    for j in sorted({*np.flatnonzero(weights).tolist(), *procedure.kept}):
        # In use, both halves' judges score every row, so each counts for its own share of the training rows.
        weight = weights[j] * np.sqrt(scaler.visible[j])
        scale = scaler.scale[j] if np.isfinite(scaler.scale[j]) else _SCALE_OF_A_CONSTANT
        clipped, seen = bool(np.isfinite(scaler.low[j])), whole.candidates.values[:, j]
        low, high = (scaler.low[j], scaler.high[j]) if clipped else (np.nanmin(seen), np.nanmax(seen))
        terms[names[j]] = Term(float(weight), float(scaler.mean[j]), float(scale), float(low), float(high), clipped)
    fitted = centre + whole.plain @ weights
    threshold = centre
    if is_thumbs(ratings := labels.values[labels.rated]):
        threshold = np.mean([fitted[labels.rated][ratings == kind].mean() for kind in labels.range])
    scale = {"spread": float(fitted.std()), "threshold": float(threshold)}
    return Weights(terms, centre, labels.range, bounded=procedure.recipe == "default", **scale), weights


def _frontier(folds: Sequence[Fold], procedure: _Procedure) -> list[CurvePoint]:
    labels, most = folds[0].labels, int(folds[0].candidates.paid_units()[1].sum())
    if procedure.recipe == "paper" or not most:
        return []
    scores = cross_validate(folds, np.tile(labels.targets[:, None], most + 1), procedure.by_cap).scores
    return [CurvePoint(cap, measured_tau(column, labels)) for cap, column in enumerate(scores.T)]


def _correlations(names: Sequence[str], whole: Fold) -> dict[str, float]:
    labels = whole.labels
    values = labels.contrasted(np.where(whole.candidates.withheld, np.nan, whole.candidates.values))
    known = ~np.isnan(values) & (labels.rated[:, None] if labels.rated.any() else True)
    taus = kendall_taus(np.where(known, values, np.nan), np.where(known, labels.targets[:, None], np.nan))
    return dict(zip(names, np.where(known.sum(axis=0) > 2, taus, 0.0).tolist(), strict=True))
