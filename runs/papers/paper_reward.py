"""The AutoMetrics paper's experiment: a 3-metric reward, learned from verified rollouts, drives GEPA on τ-airline.

    python -m runs.papers.paper_reward --lm MODEL [--rollouts 2000] [--seeds 3] [--dry-run] [--max-cost USD]

The arms are the learned reward, the verifier's, and the verifier's with feedback in words. Tasks 0-24 train and 25-49
test. A cap applies to each step. Running it again resumes.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
import numpy as np

import steelyard
from steelyard.cli.lm_options import dry_run_option, lm_options
from steelyard.cli.output import table
from steelyard.core.lm.scheduled import replicate
from steelyard.core.pair_file import chat_messages
from steelyard.optimizers.agents.optimizer import REWARDS, Optimizer
from steelyard.optimizers.fusion.headline import headline
from steelyard.programs.agent import Agent, SimulatedUser

from runs.datasets import SETS
from runs.harness import OUT, reporting_errors

FOLDER = OUT / "paper_reward"
ROLLOUTS_PER_TASK = 4
PARTS = 3


def labelled_rollouts(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Sampled, so that one task's rollouts differ."""
    airline, agent = optimizer.environment, Agent()
    agent.turn.config["temperature"] = 1.0
    speakers = agent.speaker(optimizer.lms["agent"]), SimulatedUser().speaker(optimizer.lms["user"])

    def roll_out(task: Any, number: int) -> dict[str, Any]:
        with replicate(f"label {number}"):
            episode = airline.run(task, *speakers)
        return {"group": task.id, "messages": chat_messages(episode.messages), "label": airline.reward(task, episode)}

    jobs = [(task, n) for task in airline.tasks[: len(optimizer.subject.train)] for n in range(ROLLOUTS_PER_TASK)]
    with optimizer.scheduler, ThreadPoolExecutor(optimizer.scheduler.concurrency) as pool:
        return list(pool.map(lambda job: roll_out(*job), jobs))


@click.command(help=__doc__)
@click.option("--rollouts", type=int, default=2000)
@click.option("--seeds", type=int, default=3)
@click.option("--trials", type=int, default=4)
@lm_options
@dry_run_option
@reporting_errors
def main(rollouts: int, seeds: int, trials: int, lm_options: dict[str, Any], dry_run: bool) -> None:
    settings = {"domain": "airline", "rollouts": rollouts, "trials": trials, **lm_options}
    one_arm = Optimizer(reward="verifier", **settings)
    low, high = (usage.scaled(seeds * len(REWARDS)).describe() for usage in one_arm.estimate())
    click.echo(f"Estimate: from {low} to {high}. Learning adds about 600 calls, and the reward up to 3 a rollout.")
    if dry_run:
        return
    task = SETS["tau_airline_gpt4o"].task
    metric = steelyard.learn(labelled_rollouts(one_arm), task, recipe="paper", parts=PARTS, **lm_options)
    metric.save(FOLDER / "metric")
    click.echo(f"{headline(metric.agreement)} Its parts: {', '.join(metric.weights)}.")
    passed: dict[str, list[float]] = {}
    for seed in range(seeds):
        result = steelyard.optimize(None, metric, reward=REWARDS, seed=seed, out=FOLDER / f"seed-{seed}", **settings)
        click.echo("\n".join([f"\nSeed {seed}", table(result.standings()), *result.warnings, result.usage.summary()]))
        for name, assessment in (("unoptimised", result.unoptimised), *((a.name, a.assessment) for a in result.arms)):
            passed.setdefault(name, []).append(assessment.means()["pass^1"])
    rows = [(name, f"{np.mean(rates):.2f} ± {np.std(rates):.2f}") for name, rates in passed.items()]
    click.echo(f"\npass^1 on the test tasks, over seeds\n{table(rows, '  ')}")


if __name__ == "__main__":
    main()
