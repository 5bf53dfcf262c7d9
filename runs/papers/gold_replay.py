"""Replay every τ-bench task's gold actions through our environments, and have the benchmark's verifier score them.

    python -m runs.papers.gold_replay [DOMAIN ...] [--idle]

With --idle the agent does nothing instead, which shows how often the verifier passes an episode for free.
"""

import json
from pathlib import Path

import steelyard

from runs.harness import command_line

parser = command_line(__doc__)
parser.add_argument("domains", nargs="*", default=["airline", "retail", "telecom", "banking_knowledge"])
parser.add_argument("--idle", action="store_true")
args = parser.parse_args()
out = Path(__file__).parents[1] / "out"
out.mkdir(exist_ok=True)

for environment in map(steelyard.tau_bench, args.domains):
    rewards = {
        task.id: environment.reward(task, steelyard.Episode(()) if args.idle else environment.replay_gold(task))
        for task in environment.tasks
    }
    missed = [task for task, reward in rewards.items() if reward != 1]
    print(f"{environment.name}: {len(rewards) - len(missed)}/{len(rewards)} ({environment.version})", flush=True)
    if missed and not args.idle:
        print("  missed:", *missed)
    (out / f"{'idle' if args.idle else 'gold'}_{environment.name}.json").write_text(json.dumps(rewards, indent=1))
