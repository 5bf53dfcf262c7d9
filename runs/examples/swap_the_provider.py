"""Move learn_a_metric.py's metric to another model: python runs/examples/swap_the_provider.py ollama_chat/gemma3"""

import sys
from importlib import resources

import steelyard

ratings = str(resources.files("steelyard").joinpath("sample", "support_replies.jsonl"))
old = steelyard.load("my-metric")

# Weights hold only for the judge that they were fitted with, so another model means a refit.
new = steelyard.refit(old, ratings, sys.argv[1], max_calls=300)
new.save("my-metric-2")
for metric in (old, new):
    print(f"{metric.data.judge_model}: held-out τ {metric.agreement.tau:.2f}")
