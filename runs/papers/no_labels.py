"""From no labels at all to a better agent: synthesize pairs on τ-airline, learn a metric from them, and optimise.

    python -m runs.papers.no_labels --lm MODEL [--rollouts 600] [--dry-run] [--max-cost USD]

Pairs come from the training tasks alone, and the verifier only judges the result. A cap applies to each step. Running
it again resumes.
"""

import copy
from typing import Any

import click

import steelyard
from steelyard.cli.lm_options import dry_run_option, lm_options
from steelyard.cli.output import table
from steelyard.optimizers.agents.optimizer import Optimizer
from steelyard.optimizers.fusion.headline import headline
from steelyard.optimizers.synthesis.synthesizer import Synthesizer

from runs.datasets import SETS
from runs.harness import OUT, reporting_errors

FOLDER = OUT / "no_labels"


@click.command(help=__doc__)
@click.option("--rollouts", type=int, default=600)
@click.option("--trials", type=int, default=4)
@lm_options
@dry_run_option
@reporting_errors
def main(rollouts: int, trials: int, lm_options: dict[str, Any], dry_run: bool) -> None:
    settings = {"domain": "airline", "rollouts": rollouts, "trials": trials, **lm_options}
    optimizer = Optimizer(reward="verifier", **settings)
    training = copy.copy(optimizer.environment)
    training.tasks = training.tasks[: len(optimizer.subject.train)]
    synthesizer = Synthesizer(domains=training, criteria="task_resolution", all_gaps=True, **lm_options)
    plan, (low, high) = synthesizer.estimate(FOLDER / "pairs.jsonl"), optimizer.estimate()
    low.add(plan.low)
    high.add(plan.high)
    click.echo(f"Estimate: from {low.describe()} to {high.describe()}.")
    click.echo("Learning adds about 700 calls, and the reward one a rollout.")
    if dry_run:
        return
    made = synthesizer.run(FOLDER / "pairs.jsonl")
    metric = steelyard.learn(made.out, SETS["tau_airline_gpt4o"].task, **lm_options)
    metric.save(FOLDER / "metric")
    click.echo(f"{made.pairs} pairs. {headline(metric.agreement)}")
    result = steelyard.optimize(None, metric, out=FOLDER / "optimized", **settings)
    click.echo(
        "\n".join([result.arms[0].verdict(), table(result.standings()), *result.warnings, result.usage.summary()])
    )


if __name__ == "__main__":
    main()
