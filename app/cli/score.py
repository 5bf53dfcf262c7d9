"""`steelyard score`: a saved metric on new outputs."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options_for_scoring
from steelyard.cli.lm_options import batch_option, dry_run_option, lm_options, unless_dry_run
from steelyard.cli.output import emit, json_option, printable

if TYPE_CHECKING:
    from steelyard.cluster import ClusterScorer
    from steelyard.core.reading import ReadOptions, Record
    from steelyard.programs.learned.metric import LearnedMetric
    from steelyard.programs.learned.result import Result


@dataclass
class Tally:
    rows: int = 0
    unscored: int = 0
    shortened: int = 0
    total: float = 0.0
    first_error: str | None = None

    def add(self, result: "Result") -> None:
        self.rows += 1
        self.unscored += result.score is None
        self.shortened += result.shortened
        self.total += result.score or 0.0
        self.first_error = self.first_error or result.error

    @property
    def mean(self) -> float | None:
        return self.total / (self.rows - self.unscored) if self.rows > self.unscored else None

    def describe(self) -> str:
        mean = "" if self.mean is None else f", mean {self.mean:.4g}"
        lines = [f"Scored {self.rows - self.unscored:,} of {self.rows:,} rows{mean}."]
        if self.unscored:
            lines.append(f"{self.unscored:,} are unscored; for example: {self.first_error}")
        if self.shortened:
            lines.append(f"{self.shortened:,} were shortened for a judge.")
        return "\n".join(lines)


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.argument("data")
@click.option("--out", metavar="FILE", help="Write .jsonl, .csv, .tsv, .xlsx or .parquet. Default: print the scores.")
@lm_options
@batch_option
@click.option("--allow-other-judge", is_flag=True, help="Score with an --lm that the metric was not fitted on.")
@click.option("--scheduler", metavar="ADDRESS", help="Score on this Dask cluster. Workers use their own keys.")
@data_options_for_scoring
@dry_run_option
@json_option
def score(
    folder: Path,
    data: str,
    out: str | None,
    lm_options: dict[str, Any],
    batch: bool,
    allow_other_judge: bool,
    scheduler: str | None,
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
) -> None:
    """Score the outputs in DATA with the metric saved in DIR."""
    from steelyard.core.progress import track
    from steelyard.core.reading import open_rows
    from steelyard.core.writing import open_results
    from steelyard.programs.judging.scoring import TooManyUnscored
    from steelyard.programs.learned.evaluation import UNCHECKED
    from steelyard.saved import load

    metric = load(folder, **lm_options, batch=batch, allow_other_judge=allow_other_judge)
    source = open_rows(data, read_options, labels=False, remembered=metric.data.mapping)
    click.echo("\n".join([source.describe(), *source.notes, *([] if metric.checked else [UNCHECKED])]), err=True)
    scorer = metric if scheduler is None or dry_run else _on_cluster(metric, scheduler, allow_other_judge)
    tally, printed = Tally(), []
    with unless_dry_run(dry_run, as_json, lambda: metric.estimate(_rows(source)), lambda: scorer.usage):
        records, to_score = tee(source)
        with ExitStack() as stack:
            write = stack.enter_context(open_results(out, data)) if out else None
            results = stack.enter_context(closing(scorer.stream(_rows(to_score))))
            for result in track(results, "Scoring") if out or as_json else results:
                tally.add(result)
                fields = next(records).fields
                if write:
                    write(fields, result.to_dict())
                elif as_json:
                    printed.append(result.to_dict())
                else:
                    click.echo(_line(result))
            if tally.unscored > tally.rows / 2:
                raise TooManyUnscored(tally.unscored, tally.rows, "rows", tally.first_error or "")
        counts = {"rows": tally.rows, "unscored": tally.unscored, "shortened": tally.shortened, "mean": tally.mean}
        where = {"out": out} if out else {"results": printed}
        text = tally.describe() + (f"\nSaved in {out}." if out else "")
        emit({**counts, "checked": metric.checked, "usage": scorer.usage.to_dict(), **where}, text, as_json)


def _on_cluster(metric: "LearnedMetric", address: str, allow_other_judge: bool) -> "ClusterScorer":
    from steelyard.cluster import ClusterScorer

    return ClusterScorer(metric, address, allow_other_judge=allow_other_judge)


def _rows(records: Iterable["Record"]) -> Iterator[Any]:
    return (record.row for record in records)


def _line(result: "Result") -> str:
    shown = f"unscored  {result.error}" if result.score is None else f"{result.score:<8.4g}  {result.reason}"
    return printable(f"{result.id:<6}  {shown}").replace("\n", " ")
