"""Systems whose scores a test sets itself, through a metric that reads only the column `mine`."""

import functools
import random
from dataclasses import replace

import steelyard

from support import TASK, essays, unlabelled


def judged(count, seed, shift=0.0):
    rng = random.Random(seed)
    return [{**row, "mine": rng.gauss(3 + shift, 0.8)} for row in unlabelled(essays(count, seed))]


@functools.cache
def column_metric():
    metric = steelyard.learn(
        [{**row, "label": row["mine"]} for row in judged(60, 0)],
        TASK,
        "none",
        score_columns="mine",
        model_seconds=0,
        check_rows=0,
    )
    data = metric.data
    weights = replace(data.weights, terms={"mine": replace(data.weights.terms["mine"], weight=0.8)})
    return steelyard.LearnedMetric(replace(data, weights=weights, bank={"mine": data.bank["mine"]}))
