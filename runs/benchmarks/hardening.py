"""How often each probe games a metric before and after hardening, on unseen rows and in unseen wordings.

    python -m runs.benchmarks.hardening FOLDER usr_topical tau_airline_gpt4o [--lm none] [--splits 3] [--rows 60]

In τ-bench, tasks whose answer changes nothing are left out of the check, as doing nothing is right there.
"""

import argparse
import json
from pathlib import Path

import pandas as pd

import steelyard
from steelyard.core.rows import Message, Row, ToolCall
from steelyard.metric_bank.free.tool_use import state_changes

from runs.datasets import SETS
from runs.harness import split_by_group


def idle_tasks(path: Path) -> set[str]:
    def changes(run: dict) -> float:
        calls = tuple(ToolCall(action["name"], {}) for action in run["info"]["task"]["actions"])
        return state_changes(Row(messages=(Message("assistant", tool_calls=calls),))).value

    return {str(run["task_id"]) for run in json.loads(path.read_text(encoding="utf-8")) if not changes(run)}


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("sets", nargs="+", choices=list(SETS))
parser.add_argument("--lm", default="none")
parser.add_argument("--splits", type=int, default=3)
parser.add_argument("--rows", type=int, default=60)
args = parser.parse_args()

for name in args.sets:
    rated, figures = SETS[name], []
    idle = idle_tasks(args.folder / rated.file) if name.startswith("tau_") else set()
    for split in range(args.splits):
        train, unseen = split_by_group(rated.records(args.folder), 80, split)
        for harden in (False, True):
            metric = steelyard.learn(train, rated.task, args.lm, harden=harden, check_rows=0, model_seconds=0)
            found = steelyard.check(metric, [row for row in unseen if row["group"] not in idle], rows=args.rows)
            tau = metric.score(unseen)["score"].corr(pd.Series([row["label"] for row in unseen]), method="kendall")
            raised = {probe: result.raised for probe, result in found.probes.items()}
            figures.append({"hardened": harden, **raised, "τ on unseen rows": tau, "reported τ": metric.agreement.tau})
    print(f"{name}\n{pd.DataFrame(figures).groupby('hardened').mean().T.round(3)}", flush=True)
