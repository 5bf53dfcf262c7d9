"""One round of refinement with a real local chat model as the proposer, printed to be read.

    python -m runs.benchmarks.refine_local [--proposer-lm MODEL] [--judge-lm MODEL]

It starts from one general criterion, on the demo's model-labelled sample.
"""

import argparse
from typing import Any

from dspy.utils.callback import BaseCallback

from steelyard.core.labelled import training_set
from steelyard.core.lm.options import LMOptions
from steelyard.core.reading import read_table
from steelyard.metric_bank.criteria import library
from steelyard.optimizers.learning.plan import Run, Settings
from steelyard.optimizers.learning.refine import refine
from steelyard.programs.judging.modes import likely_mode

from runs.harness import SAMPLE, SAMPLE_TASK


class Printing(BaseCallback):
    def on_module_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        print("The proposer offered:", exception or outputs, flush=True)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--proposer-lm", default="local/HuggingFaceTB/SmolLM3-3B")
parser.add_argument("--judge-lm", default="local")
args = parser.parse_args()

rows = training_set(read_table(SAMPLE)).rows
options = LMOptions()
with options.scheduler() as scheduler:
    lms = options.connect(scheduler, {"judge": args.judge_lm, "proposer": args.proposer_lm})
    run = Run(SAMPLE_TASK, Settings(refine=1), scheduler, lms["judge"], lms["proposer"])
    run.steps.reviser.callbacks = [Printing()]
    first = [criterion for criterion in library() if criterion.name == "fluency"]
    refined = refine(run, first, rows, likely_mode(run.judge), {"fluency"})
print(*run.notes, *(f"{criterion.name}: {criterion.question}" for criterion in refined), sep="\n")
print(scheduler.usage.summary())
