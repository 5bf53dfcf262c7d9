"""`steelyard.check`: a saved metric's sensitivity, stability and resistance to gaming."""

from pathlib import Path
from typing import Any, Unpack

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.usage import Usage
from steelyard.core.options import ModelAndColumnOptions
from steelyard.core.reading import ReadOptions, open_rows
from steelyard.optimizers.evaluation import robustness
from steelyard.programs.learned.evaluation import Robustness
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.saved import opened

DEFAULT_ROWS = 30


def check(
    metric: LearnedMetric | str | Path,
    data: Any,
    *,
    rows: int = DEFAULT_ROWS,
    seed: int = 0,
    lm: ModelChoice | None = None,
    editor_lm: ModelChoice | None = None,
    **options: Unpack[ModelAndColumnOptions],
) -> Robustness:
    """Edit a sample of outputs, and see how the metric responds to worse, equal and gamed ones.

    Args:
        metric: A learned metric, or its folder.
        data: A file, DataFrame or iterable of rows. Labels are not needed.
        rows: How many outputs to edit. With a judge, each takes about 14 calls.
        seed: For the sample and for the edits that rules make.
        lm: The metric's own judge, as a name or a `dspy.LM`. For a metric with no judge, it writes the edits.
        editor_lm: The model that writes the edits. By default the judge, or rules if that cannot write.
        **options: The keywords for models and for columns.

    Returns:
        The sensitivity, the stability, and what each attempt at gaming did. `fooled_by` names those that worked.

    Example:
        >>> found = steelyard.check("my-metric", "new.csv", rows=10)
        >>> assert not found.fooled_by and not found.untested
    """
    return Checker(opened(metric), data, rows=rows, seed=seed, lm=lm, editor_lm=editor_lm, **options).run()


class Checker:
    """Making one reads the data and connects the models, and spends nothing."""

    def __init__(
        self,
        metric: LearnedMetric,
        data: Any,
        *,
        rows: int = DEFAULT_ROWS,
        seed: int = 0,
        editor_lm: ModelChoice | None = None,
        **options: Any,
    ) -> None:
        if rows < 1:
            raise InputError(f"`rows` is {rows}, and must be at least 1.")
        lm_options = LMOptions.take_from(options)
        source = open_rows(data, ReadOptions.of(options), labels=False, remembered=metric.data.mapping)
        self.seed, self.rows = seed, robustness.sample([record.row for record in source], rows, seed)
        if not self.rows:
            raise InputError(f"{source.name} has no output to edit. Name the column of outputs with `output`.")
        self.scheduler = lm_options.scheduler()
        self.metric = self.within_caps(metric, lm_options)
        editor = self.metric.judge_lm()
        if editor_lm or (lm_options.lm and not editor):
            editor = lm_options.connect(self.scheduler, {"editor": editor_lm})["editor"]
        self.editor = editor if editor and editor.info.kind != "local-yes-no" else None

    def within_caps(self, metric: LearnedMetric, options: LMOptions) -> LearnedMetric:
        if options.lm:
            metric = LearnedMetric(metric.data, options)  # refuses another judge
        return metric.spending_from(self.scheduler, options.api_base, options.price)

    def estimate(self) -> Usage:
        usage, variants = robustness.estimate_edits(self.rows, self.editor)
        usage.add(self.metric.estimate(variants))
        return usage

    def run(self) -> Robustness:
        with self.scheduler:
            return robustness.check(self.metric, self.rows, self.editor, self.seed)
