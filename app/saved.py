"""Opening a saved metric. Apart from learning, so that scoring starts without importing what fits one."""

import logging
import os
from pathlib import Path
from typing import Any, Unpack

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions, ModelOptions
from steelyard.core.options import refuse_unknown
from steelyard.programs.learned import storage
from steelyard.programs.learned.metric import LearnedMetric

logger = logging.getLogger(__name__)


def load(
    folder: str | Path,
    lm: ModelChoice | None = None,
    *,
    allow_other_judge: bool = False,
    batch: bool = False,
    **model: Unpack[ModelOptions],
) -> LearnedMetric:
    """Open a saved metric.

    Args:
        folder: Where it was saved: a folder, or a .json file.
        lm: The judge. By default, the model that it was fitted with.
        allow_other_judge: Accept an `lm` that the weights were not fitted with.
        batch: Score through the provider's batch API, at half price.
        **model: `api_base`, `concurrency`, `max_cost`, `max_calls`, `price`, `timeout` and `reasoning_effort`.
            A key is sent to an endpoint that the file names only if you give it as `api_base` too.

    Returns:
        A `LearnedMetric`.

    Example:
        steelyard.load("my-metric", max_cost=2)(input="Where is my parcel?", output="It comes on Monday.").score
    """
    given: dict[str, Any] = {"lm": lm, "batch": batch, **model}
    lm_options = LMOptions.take_from(given)
    refuse_unknown(given, "load")
    data, report = storage.read(path := Path(folder).expanduser())
    metric = LearnedMetric(data, lm_options, allow_other_judge=allow_other_judge)
    metric.report = report
    metric.edited_criteria = storage.edited_criteria(path, data)
    if metric.unapplied_edits:
        logger.warning(metric.unapplied_edits)
    return metric


def opened(metric: LearnedMetric | str | Path) -> LearnedMetric:
    if not isinstance(metric, LearnedMetric | str | os.PathLike):
        raise InputError(f"Give a learned metric or its folder, not {type(metric).__name__}.")
    return metric if isinstance(metric, LearnedMetric) else load(metric)
