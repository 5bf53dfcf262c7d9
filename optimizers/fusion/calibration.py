"""Turning a fit on thumbs into the probability of a thumbs up."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from steelyard.core.stats.arrays import Floats
from steelyard.optimizers.fusion.labels import Labels
from steelyard.programs.learned.weights import Weights

_LEAST_SLOPE = 0.1  # log odds per standard deviation, so that the order of outputs survives


def as_probability(model: Weights, held_out: Floats, labels: Labels) -> tuple[Weights, Floats]:
    """The model and its standardised `held_out` scores, through Platt's logistic curve.

    The curve is fitted on held-out scores, as the training rows' own would make it too sure.
    """
    scores, up = held_out[labels.rated], labels.values[labels.rated] == 1
    # Platt's softened targets keep the slope finite when the scores separate the thumbs.
    target = np.where(up, (up.sum() + 1) / (up.sum() + 2), 1 / ((~up).sum() + 2))
    curve = LogisticRegression(C=100).fit(
        np.tile(scores, 2)[:, None], np.repeat([1, 0], len(up)), sample_weight=np.concatenate([target, 1 - target])
    )
    slope, intercept = float(curve.coef_[0, 0]), float(curve.intercept_[0])
    if slope < _LEAST_SLOPE:
        slope, intercept = _LEAST_SLOPE, float(logit(up.mean()))
    factor = slope / (model.spread or 1.0)
    terms = {name: replace(term, weight=term.weight * factor) for name, term in model.terms.items()}
    predicted = expit(intercept + slope * held_out)
    # Passing at the share of thumbs up treats a missed success and a missed failure alike.
    scale: dict[str, Any] = {
        "baseline": float(expit(intercept)),
        "threshold": float(up.mean()),
        "spread": float(predicted.std()),
    }
    return replace(model, terms=terms, logistic=True, **scale), predicted
