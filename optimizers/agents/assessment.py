"""How a program does on unseen examples, by the learned reward and by the verifier."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from math import comb

import dspy
import numpy as np

from steelyard.core.lm.scheduled import replicate
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.core.stats.arrays import Floats
from steelyard.core.stats.shares import Difference, paired_difference
from steelyard.optimizers.agents.search import Tagged
from steelyard.optimizers.agents.subjects import Subject
from steelyard.optimizers.compile.failures import EXAMPLE_FAILURES, Outcomes
from steelyard.programs.learned.reward import Reward
from steelyard.programs.learned.weights import strange_share


@dataclass(frozen=True)
class Trial:
    row: Row | None = None
    reward: float | None = None
    verified: float | None = None
    strangeness: float | None = None


@dataclass(frozen=True)
class Assessment:
    trials: Sequence[Sequence[Trial]]  # for each example
    failed: int

    def per_example(self) -> dict[str, Floats]:
        """Each figure that could be measured, with NaN for an example that had too few finished trials."""
        figures = {"learned reward": [_mean([t.reward for t in each]) for each in self.trials]}
        verdicts = [[t.verified for t in each if t.verified is not None] for each in self.trials]
        for k in range(1, len(self.trials[0]) + 1):
            figures[f"pass^{k}"] = [_pass_k(each, k) for each in verdicts]
        return {name: np.array(values) for name, values in figures.items() if not np.isnan(values).all()}

    def means(self) -> dict[str, float]:
        return {name: float(np.nanmean(values)) for name, values in self.per_example().items()}

    def gains(self, baseline: "Assessment", groups: Sequence[str], seed: int) -> dict[str, Difference]:
        """Over the examples that both finished."""
        gains, theirs = {}, baseline.per_example()
        for name, mine in self.per_example().items():
            if name in theirs and (both := ~np.isnan(mine + theirs[name])).any():
                gains[name] = paired_difference(mine[both], theirs[name][both], np.array(groups)[both], seed)
        return gains

    def strange_share(self) -> float:
        return strange_share([t.strangeness for each in self.trials for t in each if t.strangeness is not None])


def assess(
    subject: Subject, program: dspy.Module | None, reward: Reward | None, trials: int, threads: int, title: str
) -> Assessment:
    """With no `program`, an agent that does nothing."""
    runs = Outcomes("runs on unseen examples")
    play: Callable[[dspy.Example], dspy.Prediction] = subject.idle
    if program:
        play = lambda example: Tagged(program, Outcomes(""))(**example.inputs())  # noqa: E731

    def trial(example: dspy.Example, number: int) -> Trial:
        try:
            with runs.counting(), dspy.context(disable_history=True, trace=None):
                with replicate(f"test {number if program else 0}"):
                    pred = play(example)
                row = subject.row(example, pred)
                rewarded = subject.rewarded(reward, example, pred) if reward else {}
                verified = subject.verify(example, pred.get("run", pred))[0] if subject.verify else None
        except EXAMPLE_FAILURES:
            return Trial()
        return Trial(row, rewarded.get("score"), verified, rewarded.get("strangeness"))

    pool, count = ThreadPoolExecutor(threads), trials if program else 1
    try:
        jobs = [pool.submit(copy_context().run, trial, example, n) for example in subject.test for n in range(count)]
        done = [job.result() for job in track(jobs, title, unit="rollout")]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    runs.check()
    by_example = [done[start : start + count] * (trials // count) for start in range(0, len(done), count)]
    return Assessment(by_example, len(runs.failures))


def _mean(values: Sequence[float | None]) -> float:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else np.nan


def _pass_k(verdicts: Sequence[float], k: int) -> float:
    """The chance that k trials all pass. For one trial, partial credit counts."""
    if k == 1 or len(verdicts) < k:
        return _mean(verdicts) if k == 1 else np.nan
    return comb(sum(verdict == 1 for verdict in verdicts), k) / comb(len(verdicts), k)
