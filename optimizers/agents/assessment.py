"""How a program does on unseen examples, by the learned reward and by the verifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import comb
from typing import Any

import dspy
import numpy as np

from steelyard.core.lm.scheduled import replicate
from steelyard.core.parallel import thread_pool
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.core.stats.arrays import Floats
from steelyard.core.stats.intervals import Interval
from steelyard.core.stats.shares import paired_difference
from steelyard.optimizers.agents.subjects import Recorded, Subject
from steelyard.optimizers.compile.failures import EXAMPLE_FAILURES, Outcomes
from steelyard.programs.learned.result import Result
from steelyard.programs.learned.reward import Reward
from steelyard.programs.learned.weights import out_of_range_share

REWARD, VERIFIED = "learned reward", "pass^1"


@dataclass(frozen=True)
class Trial:
    """One run on an unseen example. What failed, or was not measured, is None."""

    row: Row | None = None
    reward: float | None = None
    verified: float | None = None
    extrapolation: float | None = None
    result: Result | None = None  # the metric's
    judged: Row | None = None  # the row without its quotations of the prompt
    prediction: Any = None


@dataclass(frozen=True)
class Assessment:
    trials: Sequence[Sequence[Trial]]  # for each example
    failed: int

    def per_example(self, missing: float | None = None) -> dict[str, Floats]:
        """Each figure that could be measured. A failed trial counts as `missing`; with None it is left out."""

        def values(figure: Callable[[Trial], float | None]) -> list[list[float]]:
            found = [[figure(trial) for trial in each] for each in self.trials]
            fill = missing if any(value is not None for each in found for value in each) else None
            filled = [[fill if value is None else value for value in each] for each in found]
            return [[value for value in each if value is not None] for each in filled]

        figures = {REWARD: list(map(_mean, values(lambda trial: trial.reward)))}
        verdicts = values(lambda trial: trial.verified)
        for k in range(1, len(self.trials[0]) + 1):
            figures[f"pass^{k}"] = [_pass_k(each, k) for each in verdicts]
        return {name: np.array(each) for name, each in figures.items() if not np.isnan(each).all()}

    def means(self) -> dict[str, float]:
        return {name: float(np.nanmean(values)) for name, values in self.per_example().items()}

    def gains(self, baseline: "Assessment", groups: Sequence[str], seed: int) -> dict[str, Interval]:
        """A failed trial counts against a gain: as the worst score here, and as the best in the baseline."""
        theirs = baseline.per_example(missing=0.0 if baseline is self else 1.0)
        return {
            name: paired_difference(mine, theirs[name], groups, seed)
            for name, mine in self.per_example(missing=0.0).items()
            if name in theirs
        }

    def out_of_range_share(self) -> float:
        known = [trial.extrapolation for each in self.trials for trial in each if trial.extrapolation is not None]
        return out_of_range_share(known)


def assess(
    subject: Subject, program: dspy.Module, reward: Reward | None, trials: int, threads: int, title: str
) -> Assessment:
    recorded, runs = Recorded(program), Outcomes("runs on unseen examples")
    done = _run_trials(subject, lambda example: recorded(**example.inputs()), reward, trials, threads, title, runs)
    runs.check()
    return Assessment(done, len(runs.failures))


def assess_idle(subject: Subject, like: Assessment, reward: Reward | None, threads: int) -> Assessment:
    """A program that returns the same fields as the one assessed in `like`, all empty."""
    real, runs = next(trial.prediction for each in like.trials for trial in each if trial.row), Outcomes("idle runs")

    def play(example: dspy.Example) -> dspy.Prediction:
        return dspy.Prediction(run=subject.idle(example, real))

    done = _run_trials(subject, play, reward, 1, threads, "Doing nothing", runs)
    return Assessment([each * len(like.trials[0]) for each in done], len(runs.failures))


def _run_trials(
    subject: Subject,
    play: Callable[[dspy.Example], dspy.Prediction],
    reward: Reward | None,
    trials: int,
    threads: int,
    title: str,
    runs: Outcomes,
) -> list[list[Trial]]:
    def trial(example: dspy.Example, number: int) -> Trial:
        try:
            with runs.counting(), dspy.context(disable_history=True, trace=None):
                with replicate(f"test {number}"):
                    pred = play(example)
                rewarded = subject.rewarded(reward, example, pred) if reward else {}
                verified = subject.verdict(example, pred)[0] if subject.verify else None
        except EXAMPLE_FAILURES:
            return Trial()
        score, extrapolation, result, judged = map(rewarded.get, ("score", "extrapolation", "result", "judged"))
        return Trial(subject.row(example, pred), score, verified, extrapolation, result, judged, pred.run)

    with thread_pool(threads) as pool:
        jobs = [pool.submit(trial, example, number) for example in subject.test for number in range(trials)]
        done = [job.result() for job in track(jobs, title, unit="rollout")]
    return [done[start : start + trials] for start in range(0, len(done), trials)]


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else np.nan


def _pass_k(verdicts: Sequence[float], k: int) -> float:
    """The chance that k trials all pass. For one trial, partial credit counts."""
    if k == 1 or len(verdicts) < k:
        return _mean(verdicts) if k == 1 else np.nan
    return comb(sum(verdict == 1 for verdict in verdicts), k) / comb(len(verdicts), k)
