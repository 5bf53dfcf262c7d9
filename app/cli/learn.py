"""`steelyard learn`: rated outputs in, a saved metric out."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options
from steelyard.cli.lm_options import accounting, dry_run_option, emit_estimate, lm_options, role_option, text_or_file
from steelyard.cli.output import emit, given, json_option, options, table

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions
    from steelyard.optimizers.learning.learner import Learner
    from steelyard.programs.learned.metric import LearnedMetric

PARTS_SHOWN = 8

_fit_options = options(
    click.option("--pairs", metavar="FILE", help="Preference pairs to learn from as well, people's or synthesized."),
    click.option(
        "--max-calls-per-row", type=int, metavar="N", help="Keep the best parts that need at most N LM calls."
    ),
    click.option("--parts", type=int, metavar="N", help="How many parts --recipe paper keeps (5)."),
    click.option("--harden", is_flag=True, default=None, help="Also fit against attempts to game the metric."),
    click.option("--check-rows", type=int, metavar="N", help="Rows for the robustness check (3 to 20); 0 skips it."),
)


@click.command()
@click.argument("data")
@click.option("--task", required=True, metavar="TEXT|@FILE", help="What the outputs are for, and what good ones do.")
@click.option("--out", type=Path, default="metric", metavar="DIR", help="Where to save it.", show_default=True)
@click.option("--recipe", type=click.Choice(["default", "paper"]), help="paper is the published AutoMetrics recipe.")
@click.option("--seed", type=int, metavar="N", help="For folds, examples and resampling (0).")
@lm_options
@role_option("judge", "scores rows")
@role_option("proposer", "writes criteria and picks metrics")
@click.option("--judging", type=click.Choice(["panel", "separate"]), help="One call per row, or one per criterion.")
@click.option("--refine", type=int, metavar="N", help="Rounds of revising criteria (1 with a hosted judge, else 0).")
@click.option("--compiler", type=click.Choice(["mipro", "gepa"]), help="What compiles the judge that predicts labels.")
@click.option("--steps", type=Path, metavar="DIR", help="Compiled proposers, selector and judge instructions.")
@_fit_options
@click.option("--token-budget", type=int, metavar="N", help="Tokens per row for the embedded judge (1300).")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="A bank metric to try anyway. Repeatable.")
@click.option("--model-seconds", type=float, metavar="N", help="CPU time for bank metrics that run a model.")
@click.option("--download-budget", type=float, metavar="MB", help="Most to download for bank metrics (500).")
@data_options
@dry_run_option
@json_option
def learn(
    data: str,
    task: str,
    out: Path,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Learn a metric from the rated outputs in DATA, and say how well it agrees with the ratings."""
    from steelyard.optimizers.learning.learner import Learner

    learner = Learner(text_or_file(task, "--task"), **lm_options, **given(settings), **asdict(read_options))
    fit_and_save(learner, data, out, dry_run, as_json)


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.argument("data")
@click.option("--out", type=Path, metavar="DIR", help="Where to save it. Default: over the old one.")
@_fit_options
@lm_options
@data_options
@dry_run_option
@json_option
def refit(
    folder: Path,
    data: str,
    out: Path | None,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Weight the metric in DIR again, on more labels or with another --lm as its judge.

    DATA holds all the labels, old and new. Replies already in the store are not bought again.
    """
    from steelyard.optimizers.learning.refit import Refitter
    from steelyard.programs.learned.storage import read

    refitter = Refitter(read(folder)[0], may_shrink=bool(out), **lm_options, **given(settings), **asdict(read_options))
    fit_and_save(refitter, data, out or folder, dry_run, as_json)


def fit_and_save(learner: "Learner", data: str, out: Path, dry_run: bool, as_json: bool) -> None:
    from steelyard.learning import with_report
    from steelyard.programs.learned.storage import check_folder

    check_folder(out)
    if dry_run:
        emit_estimate(learner.estimate(trainset=data), as_json)
        return
    with accounting(lambda: learner.usage):
        metric = with_report(learner.compile(trainset=data))
        metric.save(out)
        emit(learned_json(metric, out), learned_text(metric, out), as_json)


def learned_json(metric: "LearnedMetric", out: Path) -> dict[str, Any]:
    evaluation = metric.evaluation.to_dict()
    shown = {name: evaluation[name] for name in evaluation if name != "held_out"}
    return {**shown, "weights": metric.weights, "example_rows": metric.data.example_rows(), "out": str(out)}


def learned_text(metric: "LearnedMetric", out: Path) -> str:
    from steelyard.optimizers.fusion.headline import BASELINE_TITLES, headline, on_more_labels
    from steelyard.pages.robustness import robustness_text

    evaluation, tau = metric.evaluation, metric.agreement.tau
    hardening = (
        ""
        if evaluation.tau_unhardened is None
        else f"Hardening took τ from {evaluation.tau_unhardened:.2f} to {tau:.2f}."
    )
    rivals = [(BASELINE_TITLES[name], f"τ {rival.tau:.2f}") for name, rival in metric.agreement.baselines.items()]
    parts = [(f"{share:+.0%}", name) for name, share in metric.weights.items()]
    more = [("", f"and {len(parts) - PARTS_SHOWN} more")] if len(parts) > PARTS_SHOWN else []
    sections = [
        "\n".join(f"Note: {note}" for note in metric.evaluation.notes),
        f"{headline(metric.agreement)} {hardening}".rstrip(),
        "On the same folds\n" + table(rivals, "  "),
        "Weights\n" + table(parts[:PARTS_SHOWN] + more, "  "),
        robustness_text(evaluation.robustness) if evaluation.robustness else "",
        on_more_labels(evaluation.learning_curve, evaluation.rater_tau, tau) if evaluation.learning_curve else "",
        "\n".join(f"Warning: {warning}" for warning in metric.warnings),
        f"Saved in {out}. The report is {out / 'report.html'}.",
    ]
    return "\n" + "\n\n".join(filter(None, sections))
