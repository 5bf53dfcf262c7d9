"""One short τ-bench pair from a real local chat model, printed to be read.

python -m runs.papers.padme_local [MODEL] [--steering-lm MODEL] [--steps N] [--seed N]
"""

import argparse
import time

import steelyard
from steelyard.core.pair_file import read_pair_file

from runs.harness import OUT

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model", nargs="?", default="local/HuggingFaceTB/SmolLM2-1.7B-Instruct")
parser.add_argument("--steering-lm")
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

started = time.monotonic()
result = steelyard.synthesize(
    OUT / "padme_local" / "pairs.jsonl",
    args.model,
    steering_lm=args.steering_lm,
    domains="airline",
    criteria="friendliness",
    limit=1,
    max_steps=args.steps,
    no_filter=True,
    retries=0,
    seed=args.seed,
)
for draw in read_pair_file(result.to_dict()["draws_file"]):
    print(f"{draw.id}: {draw.provenance['filter_outcome']}")
    for side, turns in (("a", draw.a), ("b", draw.b)):
        print(f"\n--- {side}, steered {draw.provenance['levels'][side]}: {draw.provenance['steering'][side]}")
        print(*turns, sep="\n")
print(f"\n{result.usage.describe()}, {time.monotonic() - started:.0f} s")
