"""Kendall τ on unseen groups when the model-free, reference-free metrics are fused on 80 labels, over 300 splits.

python -m runs.benchmarks.bank_agreement DATA [DATA ...]
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

from steelyard.core.reading import open_rows
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.card import MetricCard
from steelyard.optimizers.fusion.fitting import fit

LABELS, SPLITS = 80, 300


def held_out_tau(rows: list[Row], wanted: Callable[[MetricCard], bool]) -> dict[str, float]:
    cards = [card for card in registry.cards() if card.cost == "free" and wanted(card)]
    scores = pd.DataFrame(
        {card.name: [score.value for score in registry.prepare(card.name, rows)[0].score(rows)] for card in cards},
        dtype=float,
    )
    labels, groups = np.array([row.label for row in rows]), np.array([row.group for row in rows])
    taus = {"default": [], "paper": []}
    for seed in range(SPLITS):
        order = np.random.default_rng(seed).permutation(np.unique(groups))
        train = np.concatenate([np.flatnonzero(groups == group) for group in order])[:LABELS]
        test = ~np.isin(groups, groups[train])
        usable, _ = registry.shortlist([rows[i] for i in train], download_budget_mb=0)
        table = scores[[card.name for card in usable if card in cards]]
        for recipe, found in taus.items():
            model = fit(table.iloc[train], labels[train], groups[train], rule=recipe)
            predicted = model.contributions(table[list(model.terms)][test].to_numpy()).sum(axis=1)
            found.append(kendalltau(predicted, labels[test]).statistic)
    return {recipe: round(float(np.mean(found)), 3) for recipe, found in taus.items()}


if __name__ == "__main__":
    result = {}
    for path in map(Path, sys.argv[1:]):
        rows = [record.row for record in open_rows(path) if record.row.label is not None]
        result[path.stem] = {"model-free": held_out_tau(rows, lambda card: "references" not in card.needs)}
        if rows[0].messages:
            result[path.stem]["transcript"] = held_out_tau(rows, lambda card: "messages" in card.needs)
        print(path.stem, result[path.stem], flush=True)
    out = Path(__file__).parents[1] / "out"
    out.mkdir(exist_ok=True)
    (out / "bank_agreement.json").write_text(json.dumps(result, indent=2))
