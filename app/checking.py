"""`steelyard.check`: a saved metric's sensitivity, stability and resistance to gaming."""

from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.usage import Usage
from steelyard.core.reading import ReadOptions, open_rows
from steelyard.optimizers.evaluation import robustness
from steelyard.programs.learned.evaluation import Robustness
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.saved import opened

DEFAULT_ROWS = 30


def check(metric: Any, data: Any, **options: Any) -> Robustness:
    """Edit a sample of the outputs in `data`, and see how `metric` (a learned metric or its folder) responds.

    `options` are `rows` (30), `seed`, `editor_lm` (by default the judge; rules if that cannot write), and the flags
    for models and columns.
    """
    return Checker(opened(metric), data, **options).run()


class Checker:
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
        lm_options = LMOptions.take_from(options)
        source = open_rows(data, ReadOptions.of(options), labels=False, remembered=metric.data.mapping)
        self.seed, self.rows = seed, robustness.sample([record.row for record in source], max(rows, 0), seed)
        if not self.rows:
            raise InputError(
                f"There is no output to edit in {source.name}. Check it with `steelyard inspect`, and --rows."
            )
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
