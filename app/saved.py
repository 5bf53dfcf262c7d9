"""Opening a saved metric. Apart from learning, so that scoring starts without importing what fits one."""

import os
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.programs.learned import storage
from steelyard.programs.learned.metric import LearnedMetric


def load(
    folder: str | Path, lm: ModelChoice | None = None, *, allow_other_judge: bool = False, **options: Any
) -> LearnedMetric:
    """Open a saved metric. It uses its recorded judge, and sends a key only to an `api_base` that you give.

    `options` are `api_base`, `concurrency`, `max_cost`, `max_calls`, `price` and `timeout`.
    """
    options["lm"] = lm
    lm_options = LMOptions.take_from(options)
    if options:
        raise InputError(f"Unknown option {', '.join(options)}. help(steelyard.load) lists the options.")
    data, report = storage.read(Path(folder).expanduser())
    metric = LearnedMetric(data, lm_options, allow_other_judge=allow_other_judge)
    metric.report = report
    return metric


def opened(metric: LearnedMetric | str | Path) -> LearnedMetric:
    if not isinstance(metric, LearnedMetric | str | os.PathLike):
        raise InputError(f"Give a learned metric or its folder, not {type(metric).__name__}.")
    return metric if isinstance(metric, LearnedMetric) else load(metric)
