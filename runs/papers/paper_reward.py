"""The AutoMetrics paper's experiment: a 3-metric reward, learned from verified rollouts, drives GEPA on τ-airline.

    python -m runs.papers.paper_reward FOLDER --lm MODEL --max-cost USD [--rollouts 2000] [--seeds 3]

The arms are the learned reward, the verifier's, and the verifier's with feedback in words. Tasks 0-24 train and 25-49
test. The reward learns from τ-bench's published GPT-4o runs of the training tasks, which are downloaded to FOLDER; the
paper used its own agent's. The cap applies to learning and to each seed. Running it again resumes. For one arm's cost:

    steelyard optimize --domain airline --rollouts 2000 --lm MODEL --dry-run
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

import steelyard

from runs.datasets import SETS
from runs.harness import OUT, command_line

REWARDS = ("learned", "verifier", "verifier-feedback")
TRAINING_TASKS = 25

parser = command_line(__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--lm", required=True)
parser.add_argument("--max-cost", type=float, required=True)
parser.add_argument("--api-base")
parser.add_argument("--rollouts", type=int, default=2000)
parser.add_argument("--seeds", type=int, default=3)
args = parser.parse_args()
model = {"lm": args.lm, "api_base": args.api_base, "max_cost": args.max_cost}

airline = SETS["tau_airline_gpt4o"]
runs = [run for run in airline.records(args.folder) if int(run["group"]) < TRAINING_TASKS]
metric = steelyard.learn(runs, airline.task, recipe="paper", parts=3, **model)
metric.save(OUT / "paper_reward" / "metric")
print(metric, *metric.weights)

passed = defaultdict(list)
for seed in range(args.seeds):
    search = {"reward": REWARDS, "rollouts": args.rollouts, "seed": seed, "out": OUT / "paper_reward" / f"seed-{seed}"}
    result = steelyard.optimize(metric=metric, domain="airline", **search, **model)
    passed["unoptimised"].append(result.unoptimised.means()["pass^1"])
    for arm in result.arms:
        passed[arm.name].append(arm.assessment.means()["pass^1"])
        print(f"Seed {seed}, {arm.name}: {arm.verdict()}")
for name, rates in passed.items():
    print(f"{name}: pass^1 on the test tasks is {np.mean(rates):.2f} ± {np.std(rates):.2f} over seeds")
