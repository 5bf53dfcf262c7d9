"""How many rated examples does a judge need beside its guidelines? Run taught_judge first, which writes those.

python -m runs.benchmarks.example_curve FOLDER simpeval --examples 0 12 80 --lm MODEL
"""

import random
from pathlib import Path

import dspy
from scipy.stats import kendalltau

from steelyard import Judge, load

from runs.benchmarks import taught_judge
from runs.harness import command_line

SCALES = {"simpeval": (0, 100), "roscoe_gsm8k": (1, 5), "house_rule": (1, 5)}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("set", choices=SCALES)
    parser.add_argument("--examples", type=int, nargs="+", default=[0, 12, 80])
    taught_judge.add_model_arguments(parser)
    args = parser.parse_args()
    task, train, unseen = taught_judge.load(args.folder, args.set, 0)
    guidelines = load(taught_judge.RESULTS / f"{args.set}-default-None-0").guidelines
    rated = [dspy.Example(input=row["input"], output=row["output"], label=row["label"]) for row in train]
    random.Random(0).shuffle(rated)
    for count in args.examples:
        judge = Judge(task, scale=SCALES[args.set], guidelines=guidelines)
        scores = taught_judge.asked(dspy.LabeledFewShot(count).compile(judge, trainset=rated), unseen, args)
        print(
            f"{args.set}, {count} examples: τ {kendalltau(scores, [row['label'] for row in unseen])[0]:.3f}", flush=True
        )


if __name__ == "__main__":
    main()
