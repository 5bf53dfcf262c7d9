"""Compile the steps of learning across the public sets of datasets.py, whose files FOLDER holds or receives.

python -m runs.benchmarks.compile_steps FOLDER --lm MODEL [--optimizer gepa|mipro]
"""

import argparse
from pathlib import Path

import steelyard

from runs.datasets import SETS
from runs.harness import OUT, split_by_group

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("--lm", required=True)
parser.add_argument("--api-base")
parser.add_argument("--optimizer", choices=["gepa", "mipro"], default="gepa")
args = parser.parse_args()

tasks = {rated.task: split_by_group(rated.records(args.folder), 80, seed=0)[0] for rated in SETS.values()}
compiled = steelyard.compile_steps(tasks, OUT / "steps", args.lm, optimizer=args.optimizer, api_base=args.api_base)
for name, each in compiled.items():
    print(f"{name}: {each.result.describe()}")
