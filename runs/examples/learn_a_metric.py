"""Learn a metric from ratings, and score a new output: python runs/examples/learn_a_metric.py openai/gpt-6-luna"""

import sys
from importlib import resources

import steelyard

ratings = str(resources.files("steelyard").joinpath("sample", "support_replies.jsonl"))
metric = steelyard.learn(ratings, "Reply to a customer of an online shop.", sys.argv[1], max_calls=300)
metric.save("my-metric")

print(metric, *metric.guidelines, sep="\n")
scored = metric(input="Where is my parcel?", output="Sorry for the wait. Your parcel will arrive on Monday.")
print(f"Score {scored.score:.1f}: {scored.reason}")
