"""Compile the steps of learning across the public sets of datasets.py, whose files FOLDER holds or receives.

python -m runs.benchmarks.compile_steps FOLDER --lm MODEL [--optimizer gepa|mipro] [--rounds 6]
"""

from pathlib import Path

import steelyard

from runs.datasets import SETS
from runs.harness import OUT, command_line, split_by_group

parser = command_line(__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--lm", required=True)
parser.add_argument("--api-base")
parser.add_argument("--optimizer", choices=["gepa", "mipro"], default="gepa")
parser.add_argument("--rounds", type=int, default=6)
parser.add_argument("--max-cost", type=float)
args = parser.parse_args()

tasks = {rated.task: split_by_group(rated.records(args.folder), 80, seed=0)[0] for rated in SETS.values()}
options = {"optimizer": args.optimizer, "rounds": args.rounds, "api_base": args.api_base, "max_cost": args.max_cost}
compiled = steelyard.compile_steps(tasks, OUT / "steps", args.lm, **options)
for name, each in compiled.items():
    print(f"{name}: {each.result.describe()}")
