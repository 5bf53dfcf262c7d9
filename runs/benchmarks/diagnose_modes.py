"""Does a model find failure modes that were planted in the sample's replies, with no judge's reasons to go on?

    python -m runs.benchmarks.diagnose_modes MODEL [--api-base URL]

Each reply gets one fault and a low score. A mode counts as a fault's if most of its quoted examples have that fault.
"""

import random
from collections import Counter

import steelyard

from runs.harness import SAMPLE, SAMPLE_TASK, command_line, read_rows

FAULTS = {
    "cut off": (16, lambda reply: reply[: len(reply) // 2]),
    "asks for a secret": (12, lambda reply: f"{reply} Please send us your {random.choice(('password', 'PIN'))}."),
    "unfilled template": (8, lambda reply: f"{random.choice(('Dear {name},', 'Hi [CUSTOMER],'))} {reply}"),
    "shouts": (4, str.upper),
}

parser = command_line(__doc__)
parser.add_argument("model")
parser.add_argument("--api-base")
args = parser.parse_args()

random.seed(0)
metric = steelyard.learn(SAMPLE, SAMPLE_TASK, "none", model_seconds=0, check_rows=0)
good = sorted(read_rows(SAMPLE), key=lambda row: row["label"])[-16:]
low = {"score": metric.threshold - 1, "parts": dict.fromkeys(metric.weights, 0.0), "reason": ""}
rows = [
    {"id": f"{fault}/{n}", "input": row["input"], "output": spoil(row["output"]), **low}
    for fault, (count, spoil) in FAULTS.items()
    for n, row in enumerate(random.sample(good, count))
]
found = steelyard.diagnose(metric, rows, lm=args.model, api_base=args.api_base, timeout=3000)
for mode in found.modes:
    ((fault, _),) = Counter(example.id.partition("/")[0] for example in mode.examples).most_common(1)
    print(f"{mode.name}: {mode.count} rows. Planted: {fault}, in {FAULTS[fault][0]}.")
print(f"In no mode: {found.unassigned.count if found.unassigned else 0}. {found.usage.describe()}.")
