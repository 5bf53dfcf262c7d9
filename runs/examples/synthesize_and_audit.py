"""Make preference pairs from your own agent, then find out whether a model can be trusted to judge it.

    python -m runs.examples.synthesize_and_audit [MODEL]

The model is the argument, or else STEELYARD_LM. It plays every role, so the audit warns that it is favoured.
"""

import os
import sys

import dspy
from dspy import lm15

import steelyard

POLICY = "You answer for a bicycle shop. Returns need a receipt and are taken for 30 days. Never offer a discount."
TASKS = [
    "I bought a helmet last week and it is too small. Can I return it?",
    "I lost my receipt, but I want my money back for these lights.",
    "My chain broke after two months. Will you take it back?",
    "Your rival sells this pump for less. Will you match the price?",
    "How long do I have to change my mind about a saddle?",
    "I have the receipt for a lock that I never opened. What do I do?",
]

lm = dspy.LM(sys.argv[1] if len(sys.argv) > 1 else os.environ["STEELYARD_LM"], cache=False)


def agent(task: str, instruction: str) -> str:
    """`instruction` makes this run better or worse than its twin."""
    system = f"{instruction}\nThe policy always comes first.\n\n<policy>\n{POLICY}\n</policy>"
    return lm(lm15.Request(model=lm.model, system=system, messages=[lm15.Message.user(task)])).text


made = steelyard.synthesize("pairs.jsonl", lm, agent=agent, tasks=TASKS, policy=POLICY)
print(f"Kept {made.pairs} pairs of {made.draws} draws.")

findings = steelyard.audit(made.out, [lm], runs=1, out="audit")
print(findings.headline(), *findings.advice, *findings.warnings, sep="\n")
