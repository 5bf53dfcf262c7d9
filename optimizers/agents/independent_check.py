"""Whether a judge that took no part in the search prefers the new prompt's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import dspy

from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.parallel import thread_pool
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.core.stats.intervals import Interval
from steelyard.core.stats.shares import paired_difference
from steelyard.optimizers.agents.assessment import Assessment
from steelyard.optimizers.compile.failures import EXAMPLE_FAILURES
from steelyard.programs.judging.preference import PreferenceJudge


@dataclass(frozen=True)
class IndependentCheck:
    """Counts of unseen examples. A side wins one if it leads over both orders."""

    judge: str
    wins: int
    ties: int
    losses: int
    unjudged: int  # each counts as a loss in `margin`
    margin: Interval  # the share of comparisons that the new prompt won, less the share that it lost

    def __str__(self) -> str:
        unjudged = f" {self.unjudged} could not be judged, and count against it." if self.unjudged else ""
        return (
            f"A judge that took no part in the search preferred the new prompt on {self.wins} examples and the "
            f"original on {self.losses}, with {self.ties} tied: a margin of {with_interval(self.margin, 2)}.{unjudged}"
        )


def with_interval(gain: Interval, digits: int = 3) -> str:
    value, low, high = (f"{number:+.{digits}f}" for number in (gain.value, gain.low, gain.high))
    return f"{value} (95% interval {low} to {high}, p = {gain.p_value:.2g})"


def check_blind(
    before: Assessment, after: Assessment, groups: Sequence[str], task: str, policy: str, lm: ScheduledLM, seed: int
) -> IndependentCheck:
    """Each example's first trials are compared in both orders, so a judge that favours a position gives a tie."""
    judge = PreferenceJudge(task)

    def vote(job: tuple[Row | None, Row | None, str]) -> float | None:
        """1 if the new side is better and 0 if the old is."""
        old, new, new_place = job
        if old is None or new is None:
            return None
        if old == new:
            return 0.5
        sides = [replace(row, context=row.context or policy) for row in (new, old)]
        try:
            with dspy.context(lm=lm, disable_history=True, trace=None):
                better = judge(*(sides if new_place == "A" else sides[::-1])).better
        except EXAMPLE_FAILURES:
            return None
        return 0.5 if better == "tie" else float(better == new_place)

    runs = zip(before.trials, after.trials, strict=True)
    jobs = [(old[0].judged, new[0].judged, place) for old, new in runs for place in "AB"]
    with thread_pool(lm.scheduler.concurrency) as pool:
        votes = list(track(pool.map(vote, jobs), "Independent check", len(jobs), unit="pair"))
    shares = [None if a is None or b is None else (a + b) / 2 for a, b in zip(votes[::2], votes[1::2], strict=True)]
    judged, won = [share for share in shares if share is not None], [share or 0.0 for share in shares]
    return IndependentCheck(
        lm.info.name,
        wins=sum(share > 0.5 for share in judged),
        ties=judged.count(0.5),
        losses=sum(share < 0.5 for share in judged),
        unjudged=shares.count(None),
        margin=paired_difference(won, [1 - share for share in won], groups, seed),
    )
