"""Learning a metric from Python, with its report."""

from pathlib import Path
from typing import Any

import dspy

from steelyard.core.lm.connect import ModelChoice
from steelyard.optimizers.learning import learner
from steelyard.optimizers.learning.refit import Refitter
from steelyard.pages.metric_report import metric_report
from steelyard.programs.learned import storage
from steelyard.programs.learned.metric import LearnedMetric


class Learner(learner.Learner):
    """`steelyard.learn` as a DSPy teleprompter: `Learner(task, lm).compile(trainset=rated_examples)`."""

    def compile(self, student: dspy.Module | None = None, **data: Any) -> LearnedMetric:
        return with_report(super().compile(student, **data))


def learn(data: Any, task: str, lm: ModelChoice | None = None, **options: Any) -> LearnedMetric:
    """Learn a metric from rated outputs: a path, a DataFrame, or a list of dicts or `dspy.Example`s.

    `lm` is a litellm model name, "local", "local/<model>", "none" or a `dspy.LM`. `options` are the flags of
    `steelyard learn` with underscores, such as `recipe`, `seed`, `api_base`, `max_cost`, `label` and `group`.
    """
    return Learner(task, lm, **options).compile(trainset=data)


def refit(
    metric: LearnedMetric | str | Path, data: Any, lm: ModelChoice | None = None, **options: Any
) -> LearnedMetric:
    """A new metric with the judges of `metric`, weighted on the labels in `data` and optionally run on another `lm`."""
    saved = metric.data if isinstance(metric, LearnedMetric) else storage.read(Path(metric).expanduser())[0]
    if lm is None and isinstance(metric, LearnedMetric):
        lm, options = metric.options.lm, {"api_base": metric.options.api_base, **options}
    return with_report(Refitter(saved, lm, **options).compile(trainset=data))


def with_report(metric: LearnedMetric) -> LearnedMetric:
    metric.report = metric_report(metric)
    return metric
