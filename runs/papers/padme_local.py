"""One short τ-bench pair from a real local chat model, printed to be read.

python -m runs.papers.padme_local [MODEL] [--steering-lm MODEL] [--steps N] [--seed N]
"""

import time
from pathlib import Path

import steelyard

from runs.harness import OUT, command_line, read_rows

parser = command_line(__doc__)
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
for draw in read_rows(Path(result.to_dict()["draws_file"])):
    made = draw["provenance"]
    print(f"{draw['id']}: {made['filter_outcome']}")
    for side in "ab":
        print(f"\n--- {side}, steered {made['levels'][side]}: {made['steering'][side]}")
        print(*(f"{turn['role']}: {turn['content'] or turn.get('tool_calls')}" for turn in draw[side]), sep="\n")
print(f"\n{result.usage.describe()}, {time.monotonic() - started:.0f} s")
