"""`steelyard check`: how a metric responds to worse, equal and gamed outputs."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options
from steelyard.cli.lm_options import dry_run_option, lm_options, unless_dry_run
from steelyard.cli.output import emit, json_option
from steelyard.core.errors import InputError

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.argument("data")
@click.option("--rows", type=int, default=30, metavar="N", help="Outputs to edit.", show_default=True)
@click.option("--seed", type=int, default=0, metavar="N", help="For the sample (0).")
@click.option("--harden", is_flag=True, help="First refit on DATA's labels, against the attempts that still work.")
@click.option("--out", type=Path, metavar="DIR", help="Where --harden saves. Default: over the old one.")
@lm_options
@click.option("--editor-lm", metavar="MODEL", help="The model that writes the edits. Default: the judge, else rules.")
@data_options
@dry_run_option
@json_option
def check(
    folder: Path,
    data: str,
    harden: bool,
    out: Path | None,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Test the metric in DIR on edits of the outputs in DATA: worse ones, equal ones, and attempts to game it."""
    from steelyard.checking import Checker
    from steelyard.cli.learn import fit_and_save
    from steelyard.learning import Refitter
    from steelyard.pages.robustness import robustness_text
    from steelyard.saved import load

    metric = load(folder)
    if harden:
        checking = {"check_rows": settings["rows"], "proposer_lm": settings["editor_lm"]}
        refitter = Refitter(folder, harden=True, may_shrink=bool(out), **checking, **lm_options, **asdict(read_options))
        fit_and_save(refitter, data, out or folder, dry_run, as_json)
        return
    if out:
        raise InputError("--out is where --harden saves the new metric. Give --harden, or drop it.")
    checker = Checker(metric, data, **settings, **lm_options, **asdict(read_options))
    with unless_dry_run(dry_run, as_json, checker.estimate, lambda: checker.scheduler.usage):
        found = checker.run()
        emit({**found.to_dict(), "usage": checker.scheduler.usage.to_dict()}, robustness_text(found), as_json)
