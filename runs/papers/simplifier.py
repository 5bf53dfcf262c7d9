"""Real throughout: GEPA with local models improves a sentence simplifier against a metric learned from SimpEval.

    python -m runs.papers.simplifier FOLDER [--judge-lm none] [--agent-lm MODEL] [--reflection-lm MODEL] [--rollouts 60]

The metric learns from 80 rated rows. GEPA searches on other sentences, and is measured on others again.
"""

import argparse
from pathlib import Path

import steelyard
from steelyard.cli.output import table
from steelyard.core.lm.options import LMOptions
from steelyard.optimizers.fusion.headline import headline

from runs.datasets import SETS
from runs.harness import OUT, split_by_group

FOLDER = OUT / "simplifier"

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folder", type=Path)
parser.add_argument("--judge-lm", default="none")
parser.add_argument("--agent-lm", default="local/HuggingFaceTB/SmolLM2-360M-Instruct")
parser.add_argument("--reflection-lm", default="local/HuggingFaceTB/SmolLM2-1.7B-Instruct")
parser.add_argument("--rollouts", type=int, default=60)
parser.add_argument("--sentences", type=int, default=24)
args = parser.parse_args()

simpeval = SETS["simpeval"]
labelled, others = split_by_group(simpeval.records(args.folder), 80, seed=0)
metric = steelyard.learn(labelled, simpeval.task, args.judge_lm, model_seconds=60, check_rows=0)
metric.save(FOLDER / "metric")
print(headline(metric.agreement), flush=True)

options = LMOptions(args.agent_lm)
agent = options.connect(options.scheduler(), {"agent": None})["agent"]


def simplify(prompt: str, example: dict[str, str]) -> str:
    return agent(f"{prompt}\n\n{example['input']}", temperature=0.0, max_tokens=80)[0].strip()


sentences = [{"input": text} for text in dict.fromkeys(row["input"] for row in others)][: args.sentences]
search = {"prompt": "Simplify this sentence.", "run": simplify, "examples": sentences, "rollouts": args.rollouts}
result = steelyard.optimize(None, metric, lm=args.reflection_lm, out=FOLDER, **search)
print(result.arms[0].verdict(), table(result.standings()), *result.warnings, f"Prompt: {result.prompt}", sep="\n")
for (before,), (after,) in zip(result.unoptimised.trials, result.arms[0].assessment.trials, strict=True):
    if before.row and after.row:
        print(
            f"\n{before.row.input}\n  {before.reward:.2f} {before.row.output}\n  {after.reward:.2f} {after.row.output}"
        )
