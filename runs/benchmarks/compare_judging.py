"""Does one call for all criteria agree with your labels as well as one call for each? Learn both ways and see.

python -m runs.benchmarks.compare_judging ratings.csv --task "..." --lm openai/gpt-4o-mini [--dry-run] [--max-cost 2]
"""

from dataclasses import asdict
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy import stats

import steelyard
from steelyard.cli.data_options import data_options
from steelyard.cli.lm_options import dry_run_option, lm_options, text_or_file
from steelyard.cli.output import table
from steelyard.core.labelled import training_set
from steelyard.core.lm.usage import Usage
from steelyard.core.reading import ReadOptions, read_table
from steelyard.core.rows import Row
from steelyard.core.stats.resampling import resampled_counts
from steelyard.optimizers.fusion.agreement import kendall_tau, resampled_taus

WAYS = ("panel", "separate")


def lead(metrics: list[steelyard.LearnedMetric], rows: list[Row], seed: int) -> tuple[float, float]:
    """The first metric's held-out τ less the second's, and half its 95% interval from a bootstrap over groups."""
    first, second = (pd.DataFrame(metric.evaluation.held_out) for metric in metrics)
    assert first["id"].equals(second["id"]), "the same seed should give the same rows and folds"
    groups, names = pd.factorize(first["id"].map({row.id: row.group for row in rows}))
    counts = resampled_counts(groups, 2000, np.random.default_rng(seed))
    labels, mine, other = (column.to_numpy(float) for column in (first["label"], first["score"], second["score"]))
    spread = np.nanstd(resampled_taus(mine, labels, counts) - resampled_taus(other, labels, counts))
    margin = stats.t.ppf(0.975, len(names) - 1) * spread * np.sqrt(len(names) / (len(names) - 1))
    return kendall_tau(mine, labels) - kendall_tau(other, labels), float(margin)


def caps_left(options: dict[str, Any], spent: Usage) -> dict[str, Any]:
    """The caps hold for both runs together."""
    used = {"max_calls": spent.calls, "max_cost": spent.cost or 0.0}
    return options | {cap: max(0, options[cap] - amount) for cap, amount in used.items() if options[cap] is not None}


def compare(data: str, task: str, seed: int, options: dict[str, Any], reading: ReadOptions, dry_run: bool) -> None:
    def learner(judging: str, spent: Usage) -> steelyard.Learner:
        same_criteria = {"seed": seed, "refine": 0, "check_rows": 0}
        return steelyard.Learner(task, judging=judging, **same_criteria, **caps_left(options, spent), **asdict(reading))

    spent, metrics = Usage(), []
    for way in WAYS:
        click.echo(f"Estimate, {way}: {learner(way, spent).estimate(trainset=data).describe()}.")
    if dry_run:
        return
    for way in WAYS:
        learning = learner(way, spent)
        try:
            metrics.append(learning.compile(trainset=data))
        finally:
            spent.add(learning.usage)
            click.echo(f"So far: {spent.describe()}.", err=True)
    rows = list(training_set(read_table(data, reading)).rows)
    for way, metric in zip(WAYS, metrics, strict=True):
        found = metric.agreement
        facts = [
            ("Held-out τ", f"{found.tau:.2f} ({found.low:.2f} to {found.high:.2f}) on {found.n} rows"),
            ("Learning", metric.evaluation.usage.summary()),
            (f"Scoring {len(rows)} rows", f"Would spend about {metric.estimate(rows).describe()}."),
            *(("Warning", warning) for warning in metric.warnings),
        ]
        click.echo(f"\n{way}\n{table(facts, '  ')}")
    difference, margin = lead(metrics, rows, seed)
    verdict = "These labels cannot tell them apart" if abs(difference) <= margin else f"{WAYS[difference < 0]} is ahead"
    click.echo(f"\nPanel less separate: {difference:+.2f} ± {margin:.2f} (95%, paired). {verdict}.")
    click.echo("Both use the same criteria and fitted judges, which the second run takes from the store.")


@click.command(help=__doc__)
@click.argument("data")
@click.option("--task", required=True, metavar="TEXT|@FILE")
@click.option("--seed", type=int, default=0)
@click.option("--model-seconds", type=float, metavar="N", help="CPU time for bank metrics that run a model.")
@lm_options
@data_options
@dry_run_option
def main(
    data: str, task: str, seed: int, lm_options: dict[str, Any], read_options: ReadOptions, dry_run: bool, **more: Any
) -> None:
    try:
        compare(data, text_or_file(task, "--task"), seed, lm_options | more, read_options, dry_run)
    except steelyard.SteelyardError as error:
        click.echo(f"Error: {error}", err=True)
        raise SystemExit(error.exit_code) from error


if __name__ == "__main__":
    main()
