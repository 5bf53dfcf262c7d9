"""`steelyard label`: a local page for rating outputs from the keyboard."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options_for_labelling
from steelyard.cli.lm_options import dry_run_option, lm_options, text_or_file, unless_dry_run
from steelyard.cli.output import emit, json_option
from steelyard.core.errors import InputError

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions


@click.command()
@click.argument("data")
@click.option(
    "--out", type=Path, default="labels.jsonl", metavar="FILE", help="Resumed if it exists.", show_default=True
)
@click.option("--scale", metavar="thumbs|LOW-HIGH", help="Default: that of --out or --metric, else 1-5.")
@click.option("--task", metavar="TEXT|@FILE", help="Shown above each output. Default: the metric's.")
@click.option("--rater", metavar="NAME", default="", help="Saved with each answer, so that people's files combine.")
@click.option("--metric", "folder", type=Path, metavar="DIR", help="Show this metric's score after each answer.")
@click.option("--choose", is_flag=True, help="Make every other question one that would teach --metric most.")
@click.option("--port", type=int, default=8765, metavar="N", help="On loopback; 0 takes any.", show_default=True)
@click.option("--seed", type=int, default=0, metavar="N", help="For the order (0).")
@click.option("--no-open", is_flag=True, help="Only print the address.")
@lm_options
@data_options_for_labelling
@dry_run_option
@json_option
def label(
    data: str,
    out: Path,
    scale: str | None,
    task: str | None,
    rater: str,
    folder: Path | None,
    choose: bool,
    port: int,
    seed: int,
    no_open: bool,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
) -> None:
    """Rate the outputs, transcripts or pairs in DATA in your browser. Each answer is saved as you give it."""
    import webbrowser

    from steelyard.core.journal import sole_writer
    from steelyard.core.lm.usage import Usage
    from steelyard.labelling import questions, scales
    from steelyard.labelling.server import LabelServer
    from steelyard.labelling.session import Session, saved_answers
    from steelyard.saved import load

    if choose and not folder:
        raise InputError("--choose picks the rows that would teach a metric most. Give --metric DIR too.")
    metric = load(folder, **lm_options) if folder else None
    asked, earlier = questions.read_questions(data, read_options, metric), saved_answers(out)
    if Path(data).resolve() == out.resolve():
        raise InputError(f"{out} is both DATA and --out. Choose another --out.")
    scale = (
        "pairs" if len(asked[0].sides) == 2 else scale or (earlier[0]["scale"] if earlier else scales.scale_of(metric))
    )
    Session(asked, out, scale, metric)  # refuses a bad scale before anything is scored
    task = text_or_file(task, "--task") if task else metric.data.task if metric else ""

    def estimate() -> Usage:
        scored = [side for one in asked[: questions.MOST_CANDIDATES * choose] for side in one.sides]
        return metric.estimate(scored) if metric else Usage()

    with unless_dry_run(dry_run, as_json, estimate, lambda: metric.usage if metric else Usage()), sole_writer(out):
        session = Session(
            questions.in_order(asked, metric if choose else None, seed), out, scale, metric, rater.strip()
        )
        with LabelServer(session, port, task) as server, suppress(KeyboardInterrupt):
            click.echo(f"Rate at {server.url} and press Ctrl-C here when you have done enough.", err=True)
            if not no_open and sys.stderr.isatty():
                webbrowser.open(server.url)
            server.serve_forever()
        following = f"refit {folder} {out}" if folder else f'learn {out} --task "..."'
        emit(
            {"labelled": session.labelled, "out": str(out)},
            f"\n{out} holds {session.labelled} of your labels. Next: steelyard {following}",
            as_json,
        )
