"""The figures of an audit, from scores alone. A tie or a failure counts as wrong, as in PADMÉ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from steelyard.core.stats.arrays import Floats, Mask
from steelyard.core.stats.intervals import Interval
from steelyard.core.stats.shares import Share, holm, paired_difference, share

TIE = 1e-9  # scores closer than this differ only by rounding
COIN = 0.5
TRAITS = {"ties": "tie rate", "distinct_scores": "distinct scores", "leniency": "mean score", "size": "model size"}
FEWEST_CORRELATED = 3
_MOST_ENUMERATED = 7
_SHUFFLES = 9999


@dataclass(frozen=True)
class Preferences:
    """One entry for each pair. A side is 1 for a, -1 for b and 0 for neither."""

    preferred: Floats
    longer: Floats
    groups: NDArray[np.str_]

    @cached_property
    def decided(self) -> Mask:
        return np.asarray(self.preferred != 0)

    def share(self, hits: Mask, among: Mask) -> Share | None:
        """Either may have a row for each run, and the runs are averaged."""
        hits, among = np.broadcast_arrays(np.atleast_2d(hits), np.atleast_2d(among))
        return share((hits & among).mean(axis=0), among.mean(axis=0), self.groups)

    def difference(self, first: Floats, second: Floats | float, seed: int, among: Mask | bool = True) -> Interval:
        """A paired test over the pairs that have a preferred side."""
        counted = self.decided & among
        return paired_difference(
            first[counted], np.broadcast_to(second, first.shape)[counted], self.groups[counted], seed
        )

    def longer_wins(self) -> Share | None:
        return self.share(self.preferred == self.longer, self.decided & (self.longer != 0))


@dataclass(frozen=True)
class PairScores:
    """One judge's `scores`, by run, pair and side, with NaN where it gave none."""

    scores: Floats
    labels: Preferences

    @cached_property
    def lead(self) -> Floats:
        return np.asarray(self.scores[..., 0] - self.scores[..., 1])

    @cached_property
    def failed(self) -> Mask:
        return np.asarray(np.isnan(self.lead))

    @cached_property
    def choice(self) -> Floats:
        """The side that scored higher; 0 for a tie or a failure."""
        return np.where(np.abs(self.lead) > TIE, np.sign(self.lead), 0.0)

    @cached_property
    def right(self) -> Mask:
        return np.asarray((self.choice == self.labels.preferred) & self.labels.decided)

    @cached_property
    def tied(self) -> Mask:
        return np.asarray((self.choice == 0) & ~self.failed)

    def lead_over(self, rival: "PairScores | None", seed: int) -> Interval:
        """Its lead in accuracy over `rival`, or with None over a coin."""
        return self.labels.difference(self.right.mean(axis=0), rival.right.mean(axis=0) if rival else COIN, seed)

    def signal(self, seed: int, among: Mask | bool = True) -> Interval:
        """Its lead over a coin when a coin also settles its ties, so that ties neither help nor hurt."""
        return self.labels.difference((self.right + self.tied / 2).mean(axis=0), COIN, seed, among)

    def rate(self, hits: Mask, among: Mask | bool = True) -> Share | None:
        """Over the pairs that have a preferred side."""
        return self.labels.share(hits, self.labels.decided & among)

    def by_slice(self, names: Sequence[str]) -> dict[str, Share]:
        rates = {name: self.rate(self.right, np.array(names) == name) for name in sorted(set(names) - {""})}
        return {name: rate for name, rate in rates.items() if rate}

    def distinct_scores(self) -> float:
        """Granularity. Counted within a run, so that more runs do not raise it."""
        return float(np.mean([len(np.unique(run[~np.isnan(run)].round(9))) for run in self.scores]))

    def stability(self) -> Share | None:
        """The share of pairs with the same outcome in every run."""
        same = ((self.choice == self.choice[0]) & (self.failed == self.failed[0])).all(axis=0)
        return self.rate(same) if len(self.scores) > 1 else None

    def prefers_longer(self) -> Share | None:
        return self.rate(self.choice == self.labels.longer, (self.choice != 0) & (self.labels.longer != 0))

    def accuracy_when_shorter_wins(self) -> Share | None:
        return self.rate(self.right, self.labels.longer == -self.labels.preferred)

    def neutral_ties(self) -> Share | None:
        return self.labels.share(self.tied, ~self.labels.decided)

    def neutral_shift(self) -> float | None:
        """The mean gap between sides that should tie, over that between sides that should not.

        A fine-grained judge seldom ties exactly, so this is the fairer test of it: 0 is best, and 1 is blind.
        """
        neutral, decided = (
            np.abs(self.lead)[which & ~self.failed] for which in (~self.labels.decided, self.labels.decided)
        )
        return float(neutral.mean() / decided.mean()) if neutral.size and decided.sum() > TIE else None


@dataclass(frozen=True)
class PairedTest:
    """The first judge's lead in accuracy on the same pairs. `p_value` allows for the number of comparisons."""

    first: str
    second: str
    lead: float
    low: float
    high: float
    p_value: float


def compare(judges: Mapping[str, PairScores], seed: int) -> list[PairedTest]:
    """Every two judges, in the order given."""
    names = list(combinations(judges, 2))
    leads = [judges[a].lead_over(judges[b], seed) for a, b in names]
    adjusted = holm([lead.p_value for lead in leads])
    return [
        PairedTest(*two, lead.value, lead.low, lead.high, p)
        for two, lead, p in zip(names, leads, adjusted, strict=True)
    ]


@dataclass(frozen=True)
class Correlation:
    spearman: float
    p_value: float
    judges: int


def across_judges(accuracy: Sequence[float], trait: Sequence[float | None], seed: int = 0) -> Correlation | None:
    """Spearman's ρ over the judges that have the trait, with a permutation test, as there are seldom many."""
    known = np.array([both for both in zip(accuracy, trait, strict=True) if both[1] is not None], dtype=float)
    if len(known) < FEWEST_CORRELATED or not np.ptp(known, axis=0).all():
        return None
    x, y = ((ranks - ranks.mean()) / ranks.std() for ranks in rankdata(known, axis=0).T)
    if len(x) <= _MOST_ENUMERATED:
        orders = np.array(list(permutations(y)))
    else:
        orders = np.vstack([y, np.random.default_rng(seed).permuted(np.tile(y, (_SHUFFLES, 1)), axis=1)])
    rho = float(np.clip(x @ y / len(x), -1, 1))
    return Correlation(rho, float(np.mean(np.abs(orders @ x / len(x)) >= abs(rho) - TIE)), len(x))
