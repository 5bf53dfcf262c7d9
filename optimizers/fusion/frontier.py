"""Cost against agreement: an Optuna search over which calls and models to keep."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from steelyard.core.stats.arrays import Floats, Mask
from steelyard.optimizers.fusion.held_out import Fold
from steelyard.optimizers.fusion.selection import FREE, LEAST_GAIN, all_weights, correlation, held_out_shares

SPARE_TRIALS = 12  # beyond the sets that the search starts from


def weights_by_cap(fold: Fold, seed: int) -> Floats:
    """Column n holds the weights of the best set that makes at most n LM calls a row, by the training rows alone."""
    candidates, groups = fold.candidates, fold.labels.groups[fold.train]
    z, targets = fold.z[fold.train], fold.labels.targets[fold.train, None]
    units, calls = candidates.paid_units()
    free, *paid = held_out_shares(z, targets, groups, candidates, [FREE, *units])
    tried = _search(free, np.array(paid), targets, calls, seed)
    weights = all_weights(z, targets, candidates)[:, 0]
    columns = []
    for cap in range(int(calls.sum()) + 1):
        best, _ = max((trial for trial in tried if calls @ trial[0] <= cap), key=lambda trial: trial[1])
        columns.append(weights * np.isin(candidates.unit, [FREE, *units[best]]))
    return np.column_stack(columns)


def _search(free: Floats, paid: Floats, targets: Floats, calls: Floats, seed: int) -> list[tuple[Mask, float]]:
    """Sets of units, each with its correlation on unseen groups less a charge for every unit."""
    import optuna

    def worth(chosen: Mask) -> float:
        return float(correlation(free + paid[chosen].sum(axis=0), targets)[0] - LEAST_GAIN * chosen.sum())

    names, tried = [str(number) for number in range(len(paid))], []

    def objective(trial: optuna.Trial) -> tuple[float, float]:
        chosen = np.array([trial.suggest_categorical(name, [False, True]) for name in names])
        tried.append((chosen, worth(chosen)))
        return float(calls @ chosen), tried[-1][1]

    # Adding the best unit again and again gives a good set of every size to start from.
    starts, single = [np.zeros(len(paid), dtype=bool)], np.eye(len(paid), dtype=bool)
    while not starts[-1].all():
        starts.append(max((starts[-1] | one for one in single[~starts[-1]]), key=worth))
    with _quiet_optuna():
        sampler = optuna.samplers.NSGAIISampler(population_size=len(starts), seed=seed)
        study = optuna.create_study(directions=["minimize", "maximize"], sampler=sampler)
        for start in starts:
            study.enqueue_trial(dict(zip(names, map(bool, start), strict=True)))
        study.optimize(objective, n_trials=min(2 ** len(paid), len(starts) + SPARE_TRIALS))
    return tried


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
