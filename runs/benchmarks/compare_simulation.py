"""Can `steelyard compare` be trusted? Simulated systems are made from the unseen rows of a rated set.

    python -m runs.benchmarks.compare_simulation FOLDER [usr_topical ...] [--lm none] [--metrics 5] [--trials 200]

Each system has 200 rows, one for each of 200 inputs drawn with replacement. A picks an input's output at random.
B does too, or leans to the worse-rated ones until its mean label is half a standard deviation lower.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax

import steelyard
from steelyard.core.stats.differences import Sample, corrected_difference, metric_difference

from runs.datasets import SETS
from runs.harness import split_by_group

ROWS, DROP = 200, 0.5


def trials(scored: pd.DataFrame, count: int, labelled: int, rng: np.random.Generator) -> list[dict[str, float]]:
    inputs = [each for _, each in scored.groupby("input") if len(each) > 1]
    size = min(map(len, inputs))
    labels, scores = (np.array([each[name].to_numpy()[:size] for each in inputs]) for name in ("label", "score"))
    truth = -DROP * labels.std()

    def chances(lean: float) -> np.ndarray:
        return softmax(-lean * labels / labels.std(), axis=1)

    worse = brentq(lambda lean: (chances(lean) * labels).sum(axis=1).mean() - labels.mean() - truth, 0, 100)

    def system(asked: np.ndarray, lean: float) -> Sample:
        picks = (chances(lean)[asked].cumsum(axis=1) < rng.random((ROWS, 1))).sum(axis=1).clip(max=size - 1)
        known = np.where(np.arange(ROWS) < labelled, labels[asked, picks], np.nan)
        return Sample(scores[asked, picks], known, np.arange(ROWS), np.ones(ROWS))

    results = []
    for asked in rng.integers(len(inputs), size=(count, ROWS)):
        a, same, b = system(asked, 0), system(asked, 0), system(asked, worse)
        equal, corrected = metric_difference(a, same), corrected_difference(a, b)
        results.append(
            {
                "false differences": not equal.low <= 0 <= equal.high,
                "drops found": metric_difference(a, b).high < 0,
                "corrected interval covers": corrected.interval.low <= truth <= corrected.interval.high,
                "labels": corrected.labels,
                "labels they are worth": corrected.worth,
            }
        )
    return results


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("sets", nargs="*", default=["usr_topical", "simpeval"])
parser.add_argument("--lm", default="none")
parser.add_argument("--metrics", type=int, default=5, help="each learned from another 80 rows")
parser.add_argument("--trials", type=int, default=400)
parser.add_argument("--labelled", type=int, default=30, help="rows of each system")
args = parser.parse_args()

for name in args.sets:
    found = []
    for split in range(args.metrics):
        train, unseen = split_by_group(SETS[name].records(args.folder), 80, split)
        metric = steelyard.learn(train, SETS[name].task, args.lm, check_rows=0, model_seconds=0)
        table = pd.DataFrame(unseen).assign(score=metric.score(unseen)["score"])
        found += trials(table, args.trials, args.labelled, np.random.default_rng(split))
    print(f"{name}\n{pd.DataFrame(found).mean().round(3).to_string()}", flush=True)
