"""Compile a judge with a DSPy optimiser: python runs/examples/compile_a_judge.py openai/gpt-6-luna"""

import json
import sys
from importlib import resources

import dspy

import steelyard

dspy.configure(lm=dspy.LM(sys.argv[1], model_type="chat"))

sample = resources.files("steelyard").joinpath("sample", "support_replies.jsonl").read_text(encoding="utf-8")
rated = [dspy.Example(**json.loads(line)).with_inputs("input", "output") for line in sample.splitlines()]


def closeness(gold: dspy.Example, judged: dspy.Prediction, trace: object = None) -> float:
    return 1 - abs(gold.label - judged.score) / 4


judge = steelyard.Judge("Reply to a customer of an online shop.", scale=(1, 5))
compiled = dspy.LabeledFewShot(k=8).compile(judge, trainset=rated[:32])

evaluate = dspy.Evaluate(devset=rated[32:], metric=closeness)
print(f"Closeness to unseen labels: {evaluate(judge).score:.0f}% before, {evaluate(compiled).score:.0f}% after")
