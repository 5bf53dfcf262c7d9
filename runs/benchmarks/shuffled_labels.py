"""How often is the whole default pipeline called significant when the labels are shuffled?

    python -m runs.benchmarks.shuffled_labels FOLDER [--runs 50] [--lm MODEL --api-base URL]

It uses 80 rows of SimpEval, and by default the scripted provider.
"""

import random
from contextlib import nullcontext
from pathlib import Path

import steelyard

from runs import harness
from runs.datasets import SETS

parser = harness.command_line(__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--runs", type=int, default=50)
parser.add_argument("--lm", default=harness.SCRIPTED)
parser.add_argument("--api-base")
args = parser.parse_args()

rated, significant = SETS["simpeval"], 0
rows = harness.split_by_group(rated.records(args.folder), 80, seed=0)[0]
with harness.scripted_provider(0) if args.lm == harness.SCRIPTED else nullcontext(args.api_base) as url:
    for seed in range(args.runs):
        labels = random.Random(seed).sample([row["label"] for row in rows], len(rows))
        shuffled = [{**row, "label": label} for row, label in zip(rows, labels, strict=True)]
        options = {"api_base": url, "seed": seed, "check_rows": 0, "model_seconds": 0}
        significant += steelyard.learn(shuffled, rated.task, args.lm, **options).agreement.significant
        print(f"{significant} of {seed + 1} significant", flush=True)
