"""Print the criteria that a model proposes for a rated file, to read before paying for a whole run.

python -m runs.benchmarks.propose_criteria DATA TASK_FILE --lm local/HuggingFaceTB/SmolLM3-3B [--count 5] [--rubrics]
"""

import argparse
from pathlib import Path

import dspy

from steelyard.core.labelled import training_set
from steelyard.core.lm.connect import connect
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.reading import read_table
from steelyard.optimizers.learning.splitting import split_rows
from steelyard.programs.proposing.proposers import Proposer, RubricProposer
from steelyard.programs.proposing.rated_examples import contrasts_and_ends


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("task", type=Path)
    parser.add_argument("--lm", required=True)
    parser.add_argument("--api-base")
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--rubrics", action="store_true")
    args = parser.parse_args()
    rows = split_rows(training_set(read_table(args.data)).rows, seed=0).teaching[0]
    task = args.task.read_text(encoding="utf-8").strip()
    with Scheduler() as scheduler, dspy.context(lm=connect(args.lm, scheduler, api_base=args.api_base)):
        for criterion in (RubricProposer if args.rubrics else Proposer)().write(
            task, contrasts_and_ends(rows), args.count
        ):
            print(criterion.card.text(), end="\n\n")
    print(scheduler.usage.summary())


if __name__ == "__main__":
    main()
