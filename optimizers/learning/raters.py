"""Taking out how harsh or lenient each rater is, and finding who disagrees with the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from steelyard.core.rows import Row
from steelyard.core.stats.arrays import Floats, Ints
from steelyard.optimizers.fusion.agreement import kendall_tau
from steelyard.programs.learned.evaluation import RaterProfile

FEWEST_SHARED = 8  # outputs that others rated too, for a rater's agreement with them to be shown
WORTH_REMOVING = 0.15  # the offsets' standard deviation, as a share of the ratings'
_ROUNDS = 60


def without_offsets(rows: Sequence[Row]) -> tuple[list[Row], list[RaterProfile], bool]:
    """The rows, each rater's profile, and whether the offsets were large enough to be taken off the labels."""
    given = [
        (place, rater, rating)
        for place, row in enumerate(rows)
        if row.raters and not row.pair
        for rater, rating in zip(row.raters, row.ratings or (row.label,), strict=True)
    ]
    ratings = pd.DataFrame(given, columns=["row", "rater", "rating"])
    named = ratings[ratings["rater"] != ""]
    if named["rater"].nunique() < 2 or named["rating"].nunique() < 2:
        return list(rows), [], False
    codes, names = pd.factorize(named["rater"])
    offsets = dict(
        zip(names, _offsets(named["rating"].to_numpy(float), pd.factorize(named["row"])[0], codes), strict=True)
    )
    ratings["offset"] = ratings["rater"].map(offsets).fillna(0.0)
    ratings["levelled"] = ratings["rating"] - ratings["offset"]
    profiles = [_profile(str(name), float(offset), ratings) for name, offset in offsets.items()]
    by_row = ratings.groupby("row")[["offset", "levelled"]].mean()
    # Where everyone rated everything, the offsets cancel.
    if by_row["offset"].std() < WORTH_REMOVING * (ratings.groupby("row")["rating"].mean().std() or 1.0):
        return list(rows), profiles, False
    labels = by_row["levelled"].clip(ratings["rating"].min(), ratings["rating"].max()).to_dict()
    return [replace(row, label=labels.get(place, row.label)) for place, row in enumerate(rows)], profiles, True


def _offsets(values: Floats, items: Ints, raters: Ints) -> Floats:
    """rating = mean + item + rater + noise, by EM. A rater with few ratings is shrunk towards no offset."""
    centred = values - values.mean()
    variances, least = np.full(3, centred.var() / 3), centred.var() / 1e4
    effects = [np.zeros(items.max() + 1), np.zeros(raters.max() + 1)]
    for _ in range(_ROUNDS):
        doubt = 0.0
        for side, (own, other) in enumerate(((items, raters), (raters, items))):
            precision = np.bincount(own) / variances[2] + 1 / variances[side]
            effects[side] = np.bincount(own, centred - effects[1 - side][other]) / variances[2] / precision
            variances[side] = max((effects[side] ** 2 + 1 / precision).mean(), least)
            doubt += (1 / precision)[own].mean()
        variances[2] = max(((centred - effects[0][items] - effects[1][raters]) ** 2).mean() + doubt, least)
    return np.asarray(effects[1] - effects[1][raters].mean())


def _profile(name: str, offset: float, ratings: pd.DataFrame) -> RaterProfile:
    own = ratings[ratings["rater"] == name]
    others = own["row"].map(ratings[ratings["rater"] != name].groupby("row")["levelled"].mean()).dropna()
    tau = None
    if len(others) >= FEWEST_SHARED:
        tau = kendall_tau(own.loc[others.index, "rating"].to_numpy(float), others.to_numpy(float))
    return RaterProfile(name, len(own), offset, tau)
