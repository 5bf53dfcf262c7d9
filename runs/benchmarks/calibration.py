"""Is the reported agreement honest? Compare it with the agreement on unseen groups, over many draws of HANNA.

    python -m runs.benchmarks.calibration hanna_scores.csv [--draws 200] [--labels 80] [--sampling groups|rows]

Each draw takes one of the six human ratings, 15 judges of one LM and 15 metrics.
The first judge is the anchor, and is a weak one. No model is called. The paper's recipe is fitted on the same draws.
"""

import json

import numpy as np
import pandas as pd
from scipy.stats import kendalltau
from tqdm import trange

import steelyard

from runs.harness import command_line


def one_draw(table: pd.DataFrame, draw: int, labels: int, sampling: str) -> dict[str, object]:
    rng = np.random.default_rng(draw)
    models = sorted({name.rsplit("_", 2)[0] for name in table.filter(regex="^judge_").columns})
    judges = list(rng.choice(table.filter(regex=f"^{rng.choice(models)}_").columns, 15, replace=False))
    columns = [*judges, *rng.choice(table.filter(regex="^metric_").columns, 15, replace=False)]
    target = rng.choice(table.filter(regex="^human_").columns)
    order = rng.permutation(table["group"].unique())
    if sampling == "groups":
        train = table.set_index("group", drop=False).loc[order].head(labels)
    else:
        train = table[table["group"].isin(order[: len(order) // 2])].sample(labels, random_state=draw)
    unseen = table[~table["group"].isin(train["group"])]
    fusion = steelyard.fuse(train[columns], train[target], train["group"], judges, seed=draw, anchor=judges[0])
    noise = steelyard.fuse(
        train[columns], rng.permutation(train[target]), train["group"], judges, seed=draw, anchor=judges[0]
    )
    paper, reported = (
        steelyard.fit(train[columns], train[target], train["group"], judges, rule="paper"),
        fusion.agreement,
    )
    actual, actual_paper = (
        kendalltau(scores, unseen[target], nan_policy="omit").statistic
        for scores in (
            fusion.predict(unseen[columns]),
            paper.contributions(unseen[list(paper.terms)].to_numpy()).sum(1),
        )
    )
    return {
        "reported": reported.tau,
        "actual": actual,
        "actual_paper": actual_paper,
        "half_width": (reported.high - reported.low) / 2,
        "covered": reported.low <= actual <= reported.high,
        "shuffled_significant": noise.agreement.significant,
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("table")
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--labels", type=int, default=80)
    parser.add_argument("--sampling", choices=["groups", "rows"], default="groups", help="label whole groups, or rows")
    args = parser.parse_args()
    table = pd.read_csv(args.table)
    draws = trange(args.draws, mininterval=30)
    results = pd.DataFrame([one_draw(table, draw, args.labels, args.sampling) for draw in draws])
    print(json.dumps(results.mean().round(3).to_dict(), indent=1))


if __name__ == "__main__":
    main()
