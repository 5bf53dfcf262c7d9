"""`steelyard compare` and `steelyard rank`: which system is better?"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options
from steelyard.cli.lm_options import dry_run_option, lm_options, unless_dry_run
from steelyard.cli.output import emit, json_option, options, with_flags
from steelyard.core.errors import InputError
from steelyard.core.files import check_writable, write_text

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions

GATE_FAILED = 3

_shared_options = options(
    click.option(
        "--margin", type=float, default=0.0, help="The smallest difference that matters, on the labels' scale."
    ),
    click.option("--answers", metavar="FILE", help="Ratings of some of these outputs, as from `steelyard label`."),
    click.option("--no-labels", is_flag=True, help="Ignore any labels in the systems' files."),
    lm_options,
    click.option("--allow-other-judge", is_flag=True, help="Score with an --lm that the metric was not fitted on."),
    data_options,
    dry_run_option,
    json_option,
)


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.argument("a")
@click.argument("b")
@click.option(
    "--fail-if-worse", is_flag=True, help="Exit with 3 if B is worse, breaks more checks, or gets no verdict."
)
@click.option("--markdown", type=Path, metavar="FILE", help="Also write the result for a pull request, to a .md file.")
@_shared_options
def compare(
    folder: Path,
    a: str,
    b: str,
    fail_if_worse: bool,
    markdown: Path | None,
    no_labels: bool,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Is B better than A? Each is a file of one system's outputs, scored with the metric in DIR."""
    from steelyard.comparing import Comparer
    from steelyard.pages.comparison import as_markdown, as_text
    from steelyard.saved import load

    metric = load(folder, **lm_options, allow_other_judge=settings.pop("allow_other_judge"))
    comparer = Comparer(metric, a, b, use_labels=not no_labels, **settings, **asdict(read_options))
    if markdown:
        if markdown.is_dir() or (markdown.suffix and markdown.suffix.lower() not in (".md", ".markdown", ".txt")):
            raise InputError(f"{markdown} is not a Markdown file. Give --markdown a name such as comparison.md.")
        check_writable(markdown.parent)
    click.echo(with_flags("\n".join(comparer.notes)), err=True)
    with unless_dry_run(dry_run, as_json, comparer.estimate, lambda: metric.usage):
        found = comparer.run()
        if markdown:
            markdown.parent.mkdir(parents=True, exist_ok=True)
            write_text(markdown, as_markdown(found))
        emit(found.to_dict(), as_text(found), as_json)
    if fail_if_worse and not found.passed:
        click.get_current_context().exit(GATE_FAILED)


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--system", metavar="COLUMN", help="The column that names each row's system, where a file holds several.")
@_shared_options
def rank(
    folder: Path,
    files: tuple[str, ...],
    no_labels: bool,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Put systems in order with the metric in DIR. Give a FILE for each, or one with a system column."""
    from steelyard.comparing import Ranker
    from steelyard.pages.comparison import ranking_as_text
    from steelyard.saved import load

    metric = load(folder, **lm_options, allow_other_judge=settings.pop("allow_other_judge"))
    ranker = Ranker(metric, files, use_labels=not no_labels, **settings, **asdict(read_options))
    click.echo(with_flags("\n".join(ranker.notes)), err=True)
    with unless_dry_run(dry_run, as_json, ranker.estimate, lambda: metric.usage):
        found = ranker.run()
        emit(found.to_dict(), ranking_as_text(found), as_json)
