"""Agreement of the two faithfulness metrics with people, on QAGS's summaries of CNN/DailyMail articles.

    python -m runs.benchmarks.faithfulness FOLDER [--lm MODEL] [--api-base URL] [--rows 100]

FOLDER holds the upstream file, or receives it. With no --lm, only the entailment model runs.
"""

import random
from pathlib import Path

import dspy
from scipy.stats import kendalltau, somersd

import steelyard
from steelyard import bank

from runs.datasets import SETS
from runs.harness import command_line

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--lm")
    parser.add_argument("--api-base")
    parser.add_argument("--rows", type=int, default=100)
    args = parser.parse_args()
    rows = random.Random(0).sample(SETS["qags_cnndm"].records(args.folder), args.rows)
    scores = {"InputFaithfulness": bank.score(rows, "InputFaithfulness")["InputFaithfulness"].tolist()}
    if args.lm:
        examples = [dspy.Example(row).with_inputs("input", "output") for row in rows]
        with dspy.context(lm=dspy.LM(args.lm, api_base=args.api_base)):
            scores["Faithfulness"] = [checked.score for checked in steelyard.Faithfulness().batch(examples)]
    for name, values in scores.items():
        labels, values = zip(
            *((r["label"], v) for r, v in zip(rows, values, strict=True) if v is not None), strict=True
        )
        tau, d = kendalltau(values, labels).statistic, somersd(labels, values).statistic
        print(f"{name}: τ {tau:.3f}, Somers' D {d:.3f}, on {len(values)} rows")
