"""The audit's baselines on real runs, and how often they warn when the labels are random.

    python -m runs.benchmarks.audit_baselines tau_airline_gpt4o.jsonl [--shuffles 100]

Each pair is a run that passed τ-bench's verifier and one of the same task that failed. No model is called.
"""

import random
from collections import defaultdict
from itertools import product
from pathlib import Path

import steelyard

from runs.harness import OUT, command_line, read_rows

parser = command_line(__doc__)
parser.add_argument("runs", type=Path)
parser.add_argument("--shuffles", type=int, default=100)
args = parser.parse_args()

by_task = defaultdict(list)
for run in read_rows(args.runs):
    by_task[run["group"]].append({**run, "messages": [turn for turn in run["messages"] if turn["role"] != "system"]})


def paired() -> list[dict]:
    return [
        {"group": task, "a": good["messages"], "b": bad["messages"], "preferred": "a"}
        for task, runs in by_task.items()
        for good, bad in product(runs, runs)
        if good["label"] > bad["label"]
    ]


findings = steelyard.audit(paired(), "length", out=OUT / "audit_baselines")
print(
    findings.counts(), *(f"{each.name}: {each.accuracy}" for each in findings.baselines), *findings.warnings, sep="\n"
)

rng, warned = random.Random(0), 0
for _ in range(args.shuffles):
    for runs in by_task.values():
        for run, label in zip(runs, rng.sample([run["label"] for run in runs], len(runs)), strict=True):
            run["label"] = label
    warned += bool(steelyard.audit(paired(), {"flat": lambda output: 0}).warnings)
print(f"With labels shuffled within each task, {warned} of {args.shuffles} audits warned.")
