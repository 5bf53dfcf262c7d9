"""`steelyard.diagnose`: the ways in which outputs fail, the slices where they do, and when that changed."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, Unpack

from steelyard.core.errors import InputError
from steelyard.core.files import check_writable, write_text
from steelyard.core.lm.connect import ModelChoice, configured_model, model_name
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.options import ModelAndColumnOptions
from steelyard.core.progress import track
from steelyard.core.reading import ReadOptions, Record, open_rows
from steelyard.core.wording import several
from steelyard.optimizers.evaluation import diagnosis, modes, scored_rows
from steelyard.optimizers.evaluation.diagnosis import Diagnosis
from steelyard.optimizers.evaluation.score_log import REASON_CHARS, ScoreLog
from steelyard.optimizers.evaluation.scored_rows import cell, find_column, has_scores_of
from steelyard.optimizers.evaluation.slices import read_times
from steelyard.pages.diagnosis import as_page
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result
from steelyard.saved import opened

DEFAULT_SAMPLE = 200
FIRST_ROWS = 1000  # looked at before any call
PAGE_FILE, JSON_FILE, CRITERIA_FILE = "diagnosis.html", "diagnosis.json", "modes.toml"
OUTDATED = "The metric has changed since {} of this data got the scores used here. Run `steelyard score` again."


def diagnose(
    metric: LearnedMetric | str | Path,
    data: Any,
    *,
    by: str | Sequence[str] = (),
    time: str | None = None,
    reason: str | None = None,
    sample: int = DEFAULT_SAMPLE,
    seed: int = 0,
    out: str | Path | None = None,
    lm: ModelChoice | None = None,
    **options: Unpack[ModelAndColumnOptions],
) -> Diagnosis:
    """Find what to fix first in a system's outputs.

    Args:
        metric: A learned metric, or its folder.
        data: The outputs. Those that `steelyard score` wrote with this metric are not scored again.
        by: Columns whose values are each compared with the rest.
        time: A column of dates or numbers, for the trend.
        reason: A column that says what went wrong, to read in place of the metric's reasons.
        sample: The most low-scoring rows that the LM reads.
        seed: For drawing that sample.
        out: A folder for diagnosis.html, diagnosis.json and modes.toml.
        lm: The chat model that names the failure modes; by default the metric's judge. With none, rows are grouped by
            the part that lost most.
        **options: The model's endpoint and caps, such as `max_cost`, and which columns to read.

    Returns:
        The failure `modes`, the `slices` and the `trend`.

    Example:
        >>> steelyard.diagnose("my-metric", "scored.jsonl", by="language").modes[0].name
        'ignores_refund_window'
    """
    columns: dict[str, Any] = {**options, "lm": lm}
    model = LMOptions.take_from(columns)
    settings: dict[str, Any] = {"by": by, "time": time, "reason": reason, "sample": sample, "seed": seed, "out": out}
    return Diagnoser(opened(metric), data, model, ReadOptions.of(columns), **settings).run()


class Diagnoser:
    """Making one checks the data's first rows, the models and the folder, and spends nothing."""

    def __init__(
        self,
        metric: LearnedMetric,
        data: Any,
        options: LMOptions,
        reading: ReadOptions,
        *,
        by: str | Sequence[str] = (),
        time: str | None = None,
        reason: str | None = None,
        sample: int = DEFAULT_SAMPLE,
        seed: int = 0,
        out: str | Path | None = None,
    ) -> None:
        if sample < 1:
            raise InputError("`sample` is the number of low-scoring rows to read, so it must be 1 or more.")
        self._out = None if out is None else Path(out).expanduser()
        if self._out:
            check_writable(self._out)
        self._by, self._time = [by] if isinstance(by, str) else list(dict.fromkeys(by)), time
        source = open_rows(data, reading, labels=False, remembered=metric.data.mapping)
        records = iter(source)
        first = list(islice(records, FIRST_ROWS))
        self._records, fields = chain(first, records), [record.fields for record in first]
        for argument, column in (*(("by", name) for name in self._by), ("time", time), ("reason", reason)):
            if column:
                find_column(fields, [column], argument, source.name)
        if time and any(times := [cell(each, time) for each in fields]):
            read_times(times, time)
        self._stored = any(has_scores_of(metric, each) for each in fields)
        used = "Its stored scores are used." if self._stored else "This metric has not scored it, so it will now."
        self.notes = [source.describe(), *source.notes, used]

        options = replace(metric.options, **{name: value for name, value in vars(options).items() if value is not None})
        self.scheduler = options.scheduler()
        self.metric, self._reader = self._connect(metric, options)
        self._with_text = not (reason or metric.data.judge_model)
        self._sample, self._outdated = sample, 0
        self._log = ScoreLog(self.metric, [*self._by, *filter(None, [time])], reason, sample, seed)

    def estimate(self) -> Usage:
        """Of rows that are not scored yet, half are taken to be low, with reasons of middling length."""
        if self._stored:
            usage, reports = Usage(), self._reports()
        else:
            first = list(islice(self._records, 2 * self._sample))
            usage = self.metric.estimate(record.row for record in chain(first, self._records))
            reports = ["x" * (REASON_CHARS // 2)] * (len(first) // 2)
        if self._reader:
            usage.add(modes.estimate(reports, self._reader))
        return usage

    def run(self) -> Diagnosis:
        reports = self._reports()
        found = diagnosis.diagnose(self._log, self._by, self._time, reports, self._reader)
        if self._outdated:
            found = replace(found, warnings=[*found.warnings, OUTDATED.format(several(self._outdated, "row"))])
        if self._out:
            self._out.mkdir(parents=True, exist_ok=True)
            write_text(self._out / PAGE_FILE, as_page(found, self.metric.data.task))
            write_text(self._out / JSON_FILE, json.dumps(found.to_dict(), ensure_ascii=False, indent=1))
            write_text(self._out / CRITERIA_FILE, "\n".join(mode.criterion for mode in found.modes if mode.criterion))
        return found

    def _connect(self, metric: LearnedMetric, options: LMOptions) -> tuple[LearnedMetric, ScheduledLM | None]:
        """Scores always come from the metric's own judge, whatever model reads their reasons."""
        judge = metric.data.judge_model
        if judge and (options.lm is None or model_name(options.lm) == judge):
            metric = LearnedMetric(metric.data, options, scheduler=self.scheduler)
            reader = metric.judge_lm()
        else:
            if judge and options.lm == "none" and not self._stored:
                raise InputError(
                    f"The data has no scores yet, and scoring it calls {judge}. Leave out `lm`, or give the file that "
                    "`steelyard score` wrote."
                )
            metric = metric.spending_from(self.scheduler)
            reader = options.connect(self.scheduler, {"reader": options.lm or configured_model() or "none"})["reader"]
            if not self._stored:
                metric.judge_lm()
        return metric, reader if reader and reader.info.kind != "local-yes-no" else None

    def _reports(self) -> list[str]:
        for record, result in track(self._scored(), "Reading" if self._stored else "Scoring"):
            self._log.add(record, result)
        return [diagnosis.report_on(example, with_text=self._with_text) for example in self._log.sample()]

    def _scored(self) -> Iterator[tuple[Record, Result]]:
        if self._stored:
            for record in self._records:
                stored = scored_rows.stored_result(record)
                self._outdated += scored_rows.is_outdated(self.metric, record.row, stored)
                yield record, scored_rows.with_current_rules(self.metric, record.row, stored)
            return
        records, to_score = tee(self._records)
        with closing(self.metric.stream(record.row for record in to_score)) as results:
            yield from zip(records, results, strict=True)
