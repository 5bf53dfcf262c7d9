"""Moving fitted weights as little as it takes for every probe to score below the output that it was made from."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from steelyard.core.stats.arrays import Floats, Ints
from steelyard.optimizers.fusion.held_out import Fold

MARGIN = 0.5  # standard deviations by which a probe should lose
PRESSURE = 5.0  # the cost of a missed margin, against that of changing real rows' scores
RIDGE = 0.002


@dataclass(frozen=True)
class Probes:
    """`scores` has the candidates' columns and a row for each probe, indexed by the position of its original.

    `guards` are columns from 0 to 1 that detect probes. They get no weight from the labels, and only ever subtract.
    """

    scores: pd.DataFrame
    guards: Collection[str] = ()


def hardened(weights: Floats, fold: Fold, values: Floats, origins: Ints) -> Floats:
    """One column of `weights`, refitted with the training rows' probes as pairs that the original should win.

    Plain PLS on such pairs would let their number swamp the labels, so the pairs only bind where they are lost.
    """
    candidates, real = fold.candidates, fold.plain[fold.train]
    if not (spread := (real @ weights).std()) or not (used := fold.train[origins]).any():
        return weights
    start = weights / spread
    gaps = fold.scaler.apply(values[used], candidates.withheld[origins[used]], clip=True) - fold.plain[origins[used]]
    # A probe that a part could not score says nothing about that part.
    gaps[np.isnan(values[used])] = 0.0
    distance = np.atleast_2d(np.cov(real, rowvar=False)) + RIDGE * np.eye(len(start))

    def loss(moved: Floats) -> tuple[float, Floats]:
        change, missed = moved - start, np.maximum(gaps @ moved + MARGIN, 0)
        slope = 2 * distance @ change + 2 * PRESSURE * gaps.T @ missed / len(gaps)
        return float(change @ distance @ change + PRESSURE * (missed**2).mean()), slope

    bounds = [
        (None, 0.0) if guard else (0.0, 0.0) if not weight else (0.0, None) if judge else (None, None)
        for weight, guard, judge in zip(start, candidates.is_guard, candidates.is_judge, strict=True)
    ]
    moved: Floats = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B").x
    return np.asarray(moved * spread)
