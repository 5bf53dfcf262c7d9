"""The audit's correlations across judges, from the figures that PADMÉ published for 25 of them.

python -m runs.papers.audit_published padme_evaluators.csv
"""

import sys

import pandas as pd

from steelyard.optimizers.audit.figures import across_judges

if __name__ == "__main__":
    judges = pd.read_csv(sys.argv[1])
    for trait in ("ties", "distinct_scores", "mean_score"):
        print(trait, across_judges(judges["accuracy"].tolist(), judges[trait].tolist()))
