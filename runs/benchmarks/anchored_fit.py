"""Does the fit that starts from a capable judge beat that judge? On recorded scores, over many splits by group.

    python -m runs.benchmarks.anchored_fit FOLDER simpeval usr_topical qags_cnndm roscoe_gsm8k tau_airline_gpt4o

FOLDER has NAME.jsonl, and judged/NAME.jsonl with each row's `scores`, among them `overall`. Its rows with `spoiled` are
copies made worse on purpose. The candidates are those scores and the bank's model-free metrics. No model is called.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import steelyard

from runs.harness import Record, command_line, read_rows, split_by_group


def somers_d(scores: np.ndarray, labels: np.ndarray) -> float:
    """scipy's takes seconds on scores with no ties, as it also tests them."""
    order = np.sign(labels[:, None] - labels)
    return float((np.sign(scores[:, None] - scores) * order).sum() / np.abs(order).sum())


def splits(folder: Path, name: str, seeds: range) -> Iterator[Record]:
    source = {row["id"]: row for row in read_rows(folder / f"{name}.jsonl")}
    judged = read_rows(folder / "judged" / f"{name}.jsonl")
    rows = [{**source[row.get("of", row["id"])], **row, "place": place} for place, row in enumerate(judged)]
    scores = pd.DataFrame([row["scores"] for row in rows])
    judges, texts = list(scores), [{k: row[k] for k in ("input", "output", "messages") if k in row} for row in rows]
    scores = scores.join(steelyard.bank.score(texts).select_dtypes("number").reset_index(drop=True))
    facts = pd.DataFrame(rows)
    for count in (80, 20):
        for seed in seeds:
            parts = split_by_group([row for row in rows if "spoiled" not in row], count, seed)
            train, unseen = ([row["place"] for row in part] for part in parts)
            if facts["label"][train].nunique() == 1:
                continue
            fitted = steelyard.fit(
                scores.loc[train], facts["label"][train], facts["group"][train], judges, anchor="overall"
            )
            ours = fitted.contributions(scores[list(fitted.terms)].to_numpy(float)).sum(axis=1)
            for method, values in (("anchored", ours), ("plain", scores["overall"].to_numpy())):
                reached = pd.Series(values >= np.median(values[unseen])).groupby(facts["spoiled"]).mean()
                agreement = somers_d(values[unseen], facts["label"][unseen].to_numpy())
                yield {"set": name, "labels": count, "method": method, "somers_d": agreement, **reached}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--splits", type=int, default=30)
    args = parser.parse_args()
    results = pd.DataFrame([each for name in args.sets for each in splits(args.folder, name, range(args.splits))])
    by_set = results.pivot_table("somers_d", ["labels", "method"], "set")
    print(by_set.assign(mean=by_set.mean(axis=1)).round(4).to_string())
    print("\nThe share of spoiled rows that reach the median real score:")
    print(results.drop(columns=["set", "somers_d"]).groupby(["labels", "method"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
