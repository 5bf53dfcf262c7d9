"""Held-out agreement of the default recipe, the paper's, its baselines and its ablations, on the same splits by group.

    python -m runs.papers.benchmark FOLDER [SET ...] [--lm MODEL] [--labels 20 40 80] [--splits 20] [--ablations]

FOLDER holds the upstream files, or receives them. A set is capped at 300 rows. Figures are Kendall τ on the other
groups, or accuracy for pairs, where a tie counts half. With no --lm, every method fits on the no-key default's
candidates, which are scored once a set. With it, each recipe is learned whole on each split. Scores, replies and
finished splits are kept, so a rerun resumes.
"""

import argparse
import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import dspy
import numpy as np
import pandas as pd
from scipy import stats

import steelyard
from steelyard import bank

from runs.datasets import PAPER_SETS, SETS, Record
from runs.harness import OUT, command_line, read_rows, split_by_group
from runs.papers import benchmark_baselines as baselines

RESULTS = OUT / "benchmark"
MOST_ROWS = 300
SEEDS_PER_SPLIT = 10
Methods = Iterator[tuple[str, Callable[[], np.ndarray]]]


def outputs(records: Sequence[Record]) -> list[Record]:
    """The records, with a pair as its two sides."""
    if "preferred" not in records[0]:
        return list(records)
    return [
        {"id": f"{pair['id']}{side}", "group": pair["group"], "pair": pair["id"], "input": pair["input"]}
        | {"output": pair[side], "label": float(pair["preferred"] == side)}
        for pair in records
        for side in "ab"
    ]


def bank_scores(name: str, task: str, rows: Sequence[Record]) -> pd.DataFrame:
    """Every candidate's score for every row, with a file for each column."""
    columns = {}
    for metric in bank.candidates(rows, task):
        if not (path := RESULTS / "scores" / name / f"{metric}.json").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(bank.score(rows, metric)[metric].tolist()), encoding="utf-8")
        columns[metric] = json.loads(path.read_text(encoding="utf-8"))
    return pd.DataFrame(columns, [row["id"] for row in rows])


def without_lm(task: str, scores: pd.DataFrame, train: list[Record], test: list[Record], ablations: bool) -> Methods:
    rated = pd.DataFrame(outputs(train))
    seen, unseen, labels = scores.loc[rated["id"]], scores.loc[[row["id"] for row in test]], rated["label"].to_numpy()
    cards = [bank.find_card(name) for name in scores]
    everything, published = list(scores), [card.name for card in cards if card.source]

    def fitted(names: list[str], recipe: str = "paper", parts: int | None = None) -> np.ndarray:
        units = {card.name: card.model for card in cards if card.model and card.name in names}
        structure = {"groups": rated["group"], "pairs": rated.get("pair"), "units": units}
        return steelyard.fuse(seen[names], labels, recipe=recipe, parts=parts, **structure).predict(unseen)

    yield "default", partial(fitted, everything, "default")
    yield "paper", partial(fitted, everything)
    yield "length", partial(fitted, ["Length"], parts=1)
    yield "best existing metric", partial(fitted, published, parts=1)
    if ablations:
        yield "no models", partial(fitted, [card.name for card in cards if not card.model], "default")
        yield "MetaMetrics", partial(baselines.meta_metrics, seen[published], labels, unseen[published])
        yield "fine-tuned encoder", partial(baselines.fine_tuned_encoder, outputs(train), test)
        for count in (1, 3, 10):
            yield f"paper, n = {count}", partial(fitted, everything, parts=count)
        for count in (5, 10, 20):
            yield f"paper, k = {count}", partial(fitted, [card.name for card in bank.search(task, count, everything)])


def with_lm(task: str, args: argparse.Namespace, train: list[Record], test: list[Record], ablations: bool) -> Methods:
    def learned(**options: object) -> np.ndarray:
        metric = steelyard.learn(train, task, args.lm, api_base=args.api_base, check_rows=0, **options)
        return metric.score(test)["score"].to_numpy()

    yield "default", learned
    yield "paper", partial(learned, recipe="paper")
    if not args.lm.startswith("local"):
        lm = dspy.LM(args.lm, api_base=args.api_base)
        yield "one LM judge", partial(baselines.one_judge, task, test, lm)
        yield "DnA-Eval", partial(baselines.dna_eval, task, test, lm)
    if ablations:
        yield "judges only", partial(learned, judges_only=True)
        for count in (1, 3, 10):
            yield f"paper, n = {count}", partial(learned, recipe="paper", parts=count)


def agreement(scores: np.ndarray, rows: Sequence[Record]) -> float:
    labels, scores = np.array([row["label"] for row in rows]), np.nan_to_num(scores, nan=np.nanmean(scores))
    if "pair" in rows[0]:
        return float(np.mean(np.sign((scores[::2] - scores[1::2]) * (labels[::2] - labels[1::2])) + 1) / 2)
    return float(np.nan_to_num(stats.kendalltau(scores, labels).statistic))


def splits(records: list[Record], labels: int, wanted: int) -> Iterator[tuple[int, list[Record], list[Record]]]:
    """Only those whose training rows hold several groups, as with few labels one large group can fill them."""
    drawn = ((seed, *split_by_group(records, labels, seed)) for seed in range(wanted * SEEDS_PER_SPLIT))
    for seed, train, test in islice((one for one in drawn if len({row["group"] for row in one[1]}) > 1), wanted):
        random.Random(seed).shuffle(train)
        yield seed, train, outputs(test)


def summarise(results: pd.DataFrame) -> None:
    """Splits overlap, so the interval of a lead is widened as Nadeau and Bengio (2003) do for resampled tests."""
    for labels, some in results.groupby("labels"):
        figures = pd.DataFrame(some["figures"].tolist(), index=pd.MultiIndex.from_frame(some[["set", "split"]]))
        table = figures.groupby("set").mean().T
        leads = figures.rsub(figures["default"], axis=0).groupby("set")
        variance = leads.var() * (1 / leads.count()).add(1 - labels / some.groupby("set")["rows"].first(), axis=0)
        margin = stats.t.ppf(0.975, leads.count().min() - 1) * np.sqrt(variance.sum()) / len(variance)
        table = table.assign(mean=table.mean(axis=1), **{"default's lead": leads.mean().mean(), "±": margin})
        print(f"\n{labels} labels\n{table.round(3).to_string(na_rep='not run')}")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=", ".join(SETS | PAPER_SETS))
    parser.add_argument("--lm")
    parser.add_argument("--api-base")
    parser.add_argument("--labels", type=int, nargs="+", default=[80])
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--ablations", action="store_true", help="also the slower baselines")
    args = parser.parse_args()
    path = RESULTS / (re.sub(r"\W+", "-", args.lm or "no key") + "-ablations" * args.ablations + ".jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    done = {(line["set"], line["labels"], line["split"]) for line in read_rows(path)}
    for name in args.sets:
        rated = (SETS | PAPER_SETS)[name]
        records = split_by_group(rated.records(args.folder), MOST_ROWS, seed=-1)[0]
        if args.lm:
            methods = partial(with_lm, rated.task, args)
        else:
            methods = partial(without_lm, rated.task, bank_scores(name, rated.task, outputs(records)))
        for labels in args.labels:
            for split, train, test in splits(records, labels, args.splits):
                if (name, labels, split) not in done:
                    figures = {method: agreement(run(), test) for method, run in methods(train, test, args.ablations)}
                    line = {"set": name, "rows": len(records), "labels": labels, "split": split, "figures": figures}
                    with path.open("a", encoding="utf-8") as file:
                        print(json.dumps(line), file=file)
    results = pd.DataFrame(read_rows(path))
    summarise(results[results["set"].isin(args.sets) & results["labels"].isin(args.labels)])


if __name__ == "__main__":
    main()
