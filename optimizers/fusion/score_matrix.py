"""The arguments of `fuse`, checked and turned into arrays."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from steelyard.core.errors import InputError
from steelyard.core.labelled import FEWEST_LABELS
from steelyard.core.stats.arrays import Floats, Ints, Mask
from steelyard.core.stats.resampling import renumbered
from steelyard.optimizers.fusion.labels import NO_PARTNER, Labels
from steelyard.optimizers.fusion.selection import FREE, Candidates

MOST_MISSING = 0.3  # of all cells


def read_labels(frame: pd.DataFrame, labels: Any, groups: Any, pairs: Any, sampled: Any) -> tuple[Labels, Mask]:
    """The labelled rows, and which of the frame's those are."""
    values = numbers(pd.DataFrame({"labels": per_row(labels, frame, "labels")}))[:, 0]
    labelled = ~np.isnan(values)
    pair_ids = _codes(pairs, frame, "pairs")[labelled]
    group_ids = renumbered(_codes(groups if groups is not None else pairs, frame, "groups")[labelled])
    partner = np.full(labelled.sum(), NO_PARTNER)
    for pair in np.unique(pair_ids[pair_ids < len(frame)]):
        sides = np.flatnonzero(pair_ids == pair)
        if len(sides) != 2 or group_ids[sides[0]] != group_ids[sides[1]]:
            raise InputError(
                "Each value in `pairs` must mark two labelled rows of one group. Leave it blank elsewhere."
            )
        partner[sides] = sides[::-1]
    is_sampled = np.ones(len(frame), bool) if sampled is None else per_row(sampled, frame, "sampled").astype(bool)
    read = Labels(values[labelled], group_ids, partner, is_sampled[labelled])
    _check_learnable(read)
    return read, labelled


def read_candidates(
    frame: pd.DataFrame,
    labelled: Mask,
    judges: Collection[str],
    guards: Collection[str],
    units: Mapping[str, Hashable],
    withheld: pd.DataFrame | None,
    anchor: str | None = None,
) -> tuple[list[str], Candidates, list[str]]:
    """The usable columns' names, their scores, and warnings about the rest."""
    names = list(frame.columns)
    if not names or len(set(names)) < len(names):
        raise InputError("The scores need at least one column, and each column a name of its own.")
    if unknown := sorted({*judges, *units} - set(names)):
        raise InputError(f"The scores have no column {', '.join(unknown)}. Correct `judges` or `units`.")
    values = numbers(frame)[labelled]
    hidden = np.zeros(values.shape, dtype=bool)
    if withheld is not None:
        hidden = withheld.reindex(columns=names, fill_value=False).to_numpy(dtype=bool)[labelled]
    missing = np.isnan(values) & ~hidden
    usable = missing.sum(axis=0) <= (~hidden).sum(axis=0) / 2
    if missing.sum() > MOST_MISSING * (~hidden).sum():
        raise InputError(
            f"{missing.sum()} of {(~hidden).sum()} scores are missing, too many to fit. "
            "Score those rows again, or leave out the emptiest columns."
        )
    warnings = []
    if not usable.all():
        warnings.append(f"Left out for having no score on most rows: {', '.join(np.array(names)[~usable])}.")
    if gaps := missing[:, usable].sum():
        warnings.append(
            f"{gaps} of {(~hidden)[:, usable].sum()} scores were missing; the fit used their column's mean."
        )
    unit_ids = {unit: number for number, unit in enumerate(dict.fromkeys(units.values()))}
    unit = np.array([unit_ids[units[name]] if name in units else FREE for name in names])
    candidates = Candidates(values, hidden, np.isin(names, list(judges)), np.isin(names, list(guards)), unit)
    names = [name for name, ok in zip(names, usable, strict=True) if ok]
    return names, replace(candidates.columns(usable), anchor=names.index(anchor) if anchor in names else None), warnings


def per_row(values: Any, frame: pd.DataFrame, name: str) -> np.ndarray:
    column = np.asarray(values)
    if column.shape != (len(frame),):
        raise InputError(f"`{name}` has shape {column.shape}, but the scores have {len(frame)} rows. Give one per row.")
    return column


def numbers(frame: pd.DataFrame) -> Floats:
    values = np.empty(frame.shape)
    for j, name in enumerate(frame.columns):
        try:
            values[:, j] = pd.to_numeric(frame[name]).to_numpy(dtype=float, na_value=np.nan)
        except (ValueError, TypeError) as error:
            raise InputError(f"{name!r} is not numeric ({error}). Convert it or leave it out.") from error
    return np.where(np.isfinite(values), values, np.nan)


def _codes(values: Any, frame: pd.DataFrame, name: str) -> Ints:
    """A number for each distinct value. A row with none gets one of its own, from the number of rows upwards."""
    alone = len(frame) + np.arange(len(frame))
    if values is None:
        return alone
    codes = pd.factorize(per_row(values, frame, name))[0]
    return np.where(codes < 0, alone, codes)


def _check_learnable(labels: Labels) -> None:
    only_pairs = labels.pairs.any() and not labels.rated.any()
    kind, counted = ("pairs are labelled", labels.pairs) if only_pairs else ("rows have a label", labels.rated)
    if counted.sum() < FEWEST_LABELS:
        raise InputError(f"Only {counted.sum()} {kind}. Give at least {FEWEST_LABELS}; about 80 work well.")
    if labels.rated.any() and np.ptp(labels.values[labels.rated]) == 0:
        raise InputError(f"Every label is {labels.values[labels.rated][0]:g}. Add rows with a different label.")
    if not labels.targets.any():
        raise InputError("Every pair is a tie. Add pairs with a preferred side.")
    if np.ptp(labels.groups[counted]) == 0:
        raise InputError("All rows are in one group, so none can be held out. Add other groups, or leave `groups` out.")
    if labels.measured.sum() < FEWEST_LABELS or np.ptp(labels.groups[labels.measured]) == 0:
        raise InputError(
            f"Agreement is measured on the rows that were sampled at random, and {labels.measured.sum()} were. "
            f"Label at least {FEWEST_LABELS} such rows, from several groups."
        )
