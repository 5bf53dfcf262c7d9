"""`steelyard learn`: rated outputs in, a saved metric out."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options, data_options_for_scoring
from steelyard.cli.lm_options import dry_run_option, lm_options, role_option, text_or_file, unless_dry_run
from steelyard.cli.output import emit, given, json_option, options
from steelyard.core.wording import paragraphs, prefixed, table

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions
    from steelyard.learning import Learner
    from steelyard.programs.learned.metric import LearnedMetric

PARTS_SHOWN = 8

_task = click.option(
    "--task", required=True, metavar="TEXT|@FILE", help="What the outputs are for, and what good ones do."
)
_out = click.option("--out", type=Path, default="metric", metavar="DIR", help="Where to save it.", show_default=True)
_criteria = click.option(
    "--criteria", type=Path, metavar="FILE", help="Your own criteria, rules and guidelines, in TOML."
)
_check_rows = click.option("--check-rows", type=int, metavar="N", help="Rows for the robustness check; 0 skips it.")
_fit_options = options(
    _criteria,
    click.option("--judges-only", is_flag=True, default=None, help="Use no bank metric, such as a count of words."),
    click.option("--example-tokens", type=int, metavar="N", help="For rated examples in the judge's prompt (4500)."),
    click.option("--pairs", metavar="FILE", help="Preference pairs to learn from as well, people's or synthesized."),
    click.option(
        "--max-calls-per-row", type=int, metavar="N", help="Keep the best parts that need at most N LM calls."
    ),
    click.option("--parts", type=int, metavar="N", help="How many parts --recipe paper keeps (5)."),
    click.option("--harden", is_flag=True, default=None, help="Also fit against attempts to game the metric."),
    _check_rows,
)


@click.command()
@click.argument("data")
@_task
@_out
@click.option(
    "--aspect", "aspects", multiple=True, metavar="COLUMN", help="A label column to learn DIR/COLUMN from. Repeatable."
)
@click.option("--recipe", type=click.Choice(["default", "paper"]), help="paper is the published AutoMetrics recipe.")
@click.option("--seed", type=int, metavar="N", help="For folds, examples and resampling (0).")
@lm_options
@role_option("judge", "scores rows")
@role_option("proposer", "writes criteria and guidelines")
@click.option("--judging", type=click.Choice(["panel", "separate"]), help="One call per row, or one per criterion.")
@click.option("--refine", type=int, metavar="N", help="Rounds in which --recipe paper revises its criteria (0).")
@click.option("--compiler", type=click.Choice(["mipro", "gepa"]), help="Also compile the judge's instructions.")
@click.option("--steps", type=Path, metavar="DIR", help="Compiled proposers, teacher, selector and judge instructions.")
@_fit_options
@click.option("--token-budget", type=int, metavar="N", help="Tokens per row for the embedded judge (1300).")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="A bank metric to try anyway. Repeatable.")
@click.option("--model-seconds", type=float, metavar="N", help="CPU time for bank models; 0 beside a hosted judge.")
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
    from steelyard.learning import Learner
    from steelyard.programs.learned.storage import check_folder

    learner = Learner(text_or_file(task, "--task"), **lm_options, **given(settings), **asdict(read_options))
    if not settings["aspects"]:
        fit_and_save(learner, data, out, dry_run, as_json)
        return
    folders = {aspect: out / re.sub(r"[^\w -]+", "_", aspect) for aspect in settings["aspects"]}
    for folder in folders.values():
        check_folder(folder)
    with unless_dry_run(dry_run, as_json, lambda: learner.estimate(trainset=data), lambda: learner.usage):
        metrics = learner.compile_aspects(trainset=data)
        for aspect, metric in metrics.items():
            metric.save(folders[aspect])
        text = "\n".join(f"\n== {name} ==\n{learned_text(metric, folders[name])}" for name, metric in metrics.items())
        emit(
            {"aspects": {name: learned_json(metric, folders[name]) for name, metric in metrics.items()}}, text, as_json
        )


@click.command()
@click.argument("folder", metavar="DIR", type=Path)
@click.argument("data", required=False)
@click.option("--out", type=Path, metavar="DIR", help="Where to save it. Default: over the old one.")
@_fit_options
@lm_options
@data_options
@dry_run_option
@json_option
def refit(
    folder: Path,
    data: str | None,
    out: Path | None,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Fit the metric in DIR again: on more labels, with another --lm, or after editing its criteria.toml.

    DATA holds all the labels, old and new; a rubric needs none. Replies already in the store are not bought again.
    """
    from steelyard.learning import Refitter

    refitter = Refitter(folder, may_shrink=bool(out), **lm_options, **given(settings), **asdict(read_options))
    fit_and_save(refitter, data, out or folder, dry_run, as_json)


@click.command()
@click.argument("data", required=False)
@_task
@_out
@click.option("--policy", type=Path, metavar="FILE", help="A document that outputs must follow.")
@_criteria
@click.option("--seed", type=int, metavar="N", help="For the sample of outputs (0).")
@_check_rows
@lm_options
@data_options_for_scoring
@dry_run_option
@json_option
def rubric(
    data: str | None,
    task: str,
    out: Path,
    policy: Path | None,
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Make a metric with no labels, from a task and any sample outputs in DATA. Refit it when you have labels."""
    from steelyard.learning import RubricWriter

    texts: dict[str, Any] = {
        "task": text_or_file(task, "--task"),
        "policy": policy and text_or_file(f"@{policy}", "--policy"),
    }
    fit_and_save(
        RubricWriter(**texts, **lm_options, **given(settings), **asdict(read_options)), data, out, dry_run, as_json
    )


def fit_and_save(learner: "Learner", data: str | None, out: Path, dry_run: bool, as_json: bool) -> None:
    from steelyard.programs.learned.storage import check_folder

    check_folder(out)
    with unless_dry_run(dry_run, as_json, lambda: learner.estimate(trainset=data), lambda: learner.usage):
        metric = learner.compile(trainset=data)
        metric.save(out)
        emit(learned_json(metric, out), learned_text(metric, out), as_json)


def learned_json(metric: "LearnedMetric", out: Path) -> dict[str, Any]:
    evaluation = metric.evaluation.to_dict()
    shown = {name: evaluation[name] for name in evaluation if name != "held_out"}
    return {
        **shown,
        "weights": metric.weights,
        "guidelines": metric.guidelines,
        "checked": metric.checked,
        "example_rows": metric.data.example_rows(),
        "out": str(out),
    }


def learned_text(metric: "LearnedMetric", out: Path) -> str:
    from steelyard.optimizers.fusion.headline import BASELINE_TITLES, headline, on_more_labels, trust
    from steelyard.pages.robustness import robustness_text

    evaluation, agreement = metric.evaluation, metric.agreement
    verdict, rivals, more_labels = headline(agreement), [], ""
    if agreement:
        verdict = f"{trust(evaluation)[1]} {verdict}"
        if evaluation.tau_unhardened is not None:
            verdict += f" Hardening took τ from {evaluation.tau_unhardened:.2f} to {agreement.tau:.2f}."
        rivals = [(BASELINE_TITLES[name], f"τ {rival.tau:.2f}") for name, rival in agreement.baselines.items()]
        if evaluation.learning_curve and not metric.data.teaching:
            more_labels = on_more_labels(evaluation.learning_curve, evaluation.rater_tau, agreement.tau)
    parts = [(f"{share:+.0%}", name) for name, share in metric.weights.items()]
    more = [("", f"and {len(parts) - PARTS_SHOWN} more")] if len(parts) > PARTS_SHOWN else []
    titled = {
        "On the same folds": table(rivals, "  "),
        "Guidelines": table([(f"{number}.", line) for number, line in enumerate(metric.guidelines, 1)], "  "),
        "Weights": table(parts[:PARTS_SHOWN] + more, "  "),
        "Your criteria and rules": table([(line,) for line in evaluation.owned], "  "),
        "Your edits": table([(line,) for line in evaluation.edits], "  "),
    }
    return "\n" + paragraphs(
        prefixed("Note", evaluation.notes),
        verdict,
        *(f"{title}\n{body}" for title, body in titled.items() if body),
        robustness_text(evaluation.robustness) if evaluation.robustness else "",
        more_labels,
        prefixed("Warning", metric.warnings),
        f"Saved in {out}." + f" Read {out / 'report.html'}, and edit {out / 'criteria.toml'}." * out.is_dir(),
    )
