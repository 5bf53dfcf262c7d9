"""`steelyard diagnose`: what is going wrong, where, and since when."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options_for_scoring
from steelyard.cli.lm_options import dry_run_option, lm_options, unless_dry_run
from steelyard.cli.output import emit, given, json_option, with_flags

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.argument("data")
@click.option("--by", metavar="COLUMN", multiple=True, help="Compare each of its values with the rest. Repeatable.")
@click.option("--time", metavar="COLUMN", help="Dates or numbers, for the trend and when it changed.")
@click.option("--reason", metavar="COLUMN", help="What went wrong in each row, in place of the metric's reasons.")
@click.option("--sample", type=int, metavar="N", help="The most low-scoring rows that the LM reads (200).")
@click.option("--seed", type=int, help="For drawing that sample (0).")
@click.option("--out", type=Path, metavar="DIR", help="Write diagnosis.html, diagnosis.json and modes.toml here.")
@lm_options
@data_options_for_scoring
@dry_run_option
@json_option
def diagnose(
    folder: Path,
    data: str,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find what to fix first in DATA, with the metric in DIR. A file from `steelyard score` is not scored again.

    --lm names the failure modes; by default it is the metric's judge. With --lm none, low-scoring rows are grouped by
    the part that lost most.
    """
    from steelyard.core.lm.options import LMOptions
    from steelyard.diagnosing import PAGE_FILE, Diagnoser
    from steelyard.pages.diagnosis import as_text
    from steelyard.saved import load

    diagnoser = Diagnoser(load(folder), data, LMOptions(**lm_options), read_options, **given(settings))
    click.echo(with_flags("\n".join(diagnoser.notes)), err=True)
    with unless_dry_run(dry_run, as_json, diagnoser.estimate, lambda: diagnoser.scheduler.usage):
        found = diagnoser.run()
        saved = f"\n\nThe page is {settings['out'] / PAGE_FILE}." if settings["out"] else ""
        emit(found.to_dict(), as_text(found) + saved, as_json)
