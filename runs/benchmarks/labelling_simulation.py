"""Do chosen rows teach a metric more than random ones?

    python -m runs.benchmarks.labelling_simulation FOLDER [--splits 30]

A metric of the model-free bank metrics starts from 20 labels, and gets 40 more from half of a set's groups: at random,
in the diverse order, or mixed as `steelyard label --choose` mixes them. The figure is τ on the other half.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from steelyard import bank, diverse_order, fit, mixed_order

from runs.datasets import SETS
from runs.harness import command_line

FIRST, MORE = 20, 40


def gains(
    texts: np.ndarray, scores: pd.DataFrame, labels: np.ndarray, groups: np.ndarray, seed: int
) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    unseen = np.isin(groups, rng.permutation(np.unique(groups))[::2])
    first, pool = np.split(rng.permutation(np.flatnonzero(~unseen)), [FIRST])

    def tau(more: list[int]) -> float:
        rows = [*first, *pool[more[:MORE]]]
        model = fit(scores.iloc[rows], labels[rows], groups[rows])
        predicted = model.contributions(scores[list(model.terms)].to_numpy()[unseen]).sum(axis=1)
        return float(np.nan_to_num(kendalltau(predicted, labels[unseen]).statistic))

    diverse = diverse_order(texts[pool].tolist(), seed)
    parts = scores[list(fit(scores.iloc[first], labels[first], groups[first]).terms)].to_numpy()
    mixed = mixed_order(diverse, parts[pool[diverse[1::2][:200]]])
    return {
        "random": tau(list(range(len(pool)))),
        "diverse": tau(diverse),
        "chosen": tau([place for place, _ in mixed]),
    }


parser = command_line(__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--splits", type=int, default=30)
args = parser.parse_args()

results = []
for name, rated in SETS.items():
    rows = pd.DataFrame(rated.records(args.folder))
    if {"output", "label"} <= set(rows):
        texts = (rows["input"].str[:2000] + " " + rows["output"].str[:4000]).to_numpy(object)
        data = texts, bank.score(rows).select_dtypes("number"), rows["label"].to_numpy(float), rows["group"].to_numpy()
        results += [{"set": name, **gains(*data, seed)} for seed in range(args.splits)]
table = pd.DataFrame(results).set_index("set")
print(table.groupby("set").mean().round(3))
for way in ("diverse", "chosen"):
    lead = table[way] - table["random"]
    print(f"{way} less random: {lead.mean():+.3f} ± {2 * lead.sem():.3f}")
