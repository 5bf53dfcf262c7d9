"""Held-out agreement of the default recipe, the paper's, its baselines and its ablations, on the same splits by group.

    python -m runs.papers.benchmark FOLDER [SET ...] [--lm local] [--labels 20 40 80] [--splits 20] [--encoder-splits 3]

FOLDER holds the upstream files, or receives them. A set is capped at 300 rows. Figures are Kendall τ on the other
groups, or accuracy for pairs, where a tie counts half. Every method fits on the default recipe's candidates, so "paper"
is the paper's fit, and k is how many of them ColBERT keeps. Replies and finished splits are kept, so a rerun resumes.
"""

import argparse
import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from steelyard.core.labelled import training_set
from steelyard.core.reading import read_table
from steelyard.core.rows import Row
from steelyard.metric_bank import registry, retrieval
from steelyard.metric_bank.criteria import OVERALL
from steelyard.optimizers.fusion.agreement import kendall_tau
from steelyard.optimizers.fusion.fitting import fit
from steelyard.optimizers.learning.learner import Learner
from steelyard.optimizers.learning.plan import DEFAULT_TOKEN_BUDGET
from steelyard.programs.judging.scoring import score_rows

from runs.datasets import PAPER_SETS, SETS, RatedSet, Record
from runs.harness import OUT, read_rows, split_by_group
from runs.papers import benchmark_baselines as baselines
from runs.papers.benchmark_memory import remember_scores

MOST_ROWS = 300
SEEDS_PER_SPLIT = 10
Method = Callable[[], np.ndarray]


def methods(
    task: str, train: list[Record], test: Sequence[Row], seed: int, options: Record
) -> Iterator[tuple[str, Method]]:
    run, seats, table = Learner(task, seed=seed, **options).candidates(train)
    bank = [registry.restore(name, state) for name, state in table.states.items()]
    verdicts = score_rows(test, [seat.panel for seat in seats], bank, run.judge)
    unseen = pd.DataFrame(
        [{name: score.value for name, score in each.scores.items()} for each in verdicts], dtype=float
    )
    seen, rows, judges = table.values(), table.rows, table.judges()
    labels, everything = np.array([row.label for row in rows]), list(seen)
    generated = [name for name in judges if name != OVERALL.name]
    published = [name for name in table.states if table.cards[name].source]

    def fitted(names: list[str], rule: str = "default", parts: int = 5) -> Method:
        def predict() -> np.ndarray:
            columns = {
                "judges": set(judges) & set(names),
                "units": {n: u for n, u in table.units.items() if n in names},
            }
            structure = {"pairs": [row.pair or None for row in rows], "withheld": table.withheld()}
            model = fit(
                seen[names], labels, [row.group for row in rows], rule=rule, parts=parts, **columns, **structure
            )
            return model.contributions(unseen[list(model.terms)].to_numpy(float)).sum(axis=1)

        return predict

    @cache
    def ranked() -> list[str]:
        return [card.name for card, _ in retrieval.rank(task, [table.cards[name] for name in everything])]

    yield "default", fitted(everything)
    yield "paper", fitted([name for name in everything if name != OVERALL.name], "paper")
    yield "length", fitted(["Length"], "best-single")
    yield "best existing metric", fitted(published, "best-single")
    yield "MetaMetrics", lambda: baselines.meta_metrics(seen[published], labels, unseen[published])
    yield "bank only", fitted(list(table.states))
    if run.judge:
        yield "one LM judge", lambda: unseen[OVERALL.name].to_numpy()
        yield "generated only", fitted(generated)
    if run.writer and run.judge:
        yield "DnA-Eval", lambda: baselines.dna_eval(task, test, run.writer, run.judge, seats[0].panel.mode)
    for count in (1, 3, 10):
        yield f"paper, n = {count}", fitted(everything, "paper", count)
    for count in (5, 10, 20):
        yield f"paper, k = {count}", lambda count=count: fitted(ranked()[:count], "paper")()


def agreement(scores: np.ndarray, rows: Sequence[Row]) -> float:
    labels, scores = np.array([row.label for row in rows]), np.nan_to_num(scores, nan=np.nanmean(scores))
    if rows[0].pair:
        return float(np.mean(np.sign((scores[::2] - scores[1::2]) * (labels[::2] - labels[1::2])) + 1) / 2)
    return kendall_tau(scores, labels)


def learnable_splits(records: list[Record], labels: int, wanted: int) -> Iterator[int]:
    """Seeds whose training rows hold more than one group, as with few labels one large group can fill them."""
    trains = (split_by_group(records, labels, seed)[0] for seed in range(wanted * SEEDS_PER_SPLIT))
    return islice((seed for seed, train in enumerate(trains) if len({row["group"] for row in train}) > 1), wanted)


def measure(
    rated: RatedSet, records: list[Record], labels: int, split: int, with_encoder: bool, options: Record
) -> Record:
    train, others = split_by_group(records, labels, split)
    random.Random(split).shuffle(train)
    test = training_set(read_table(others)).rows
    figures = {name: agreement(method(), test) for name, method in methods(rated.task, train, test, split, options)}
    if with_encoder:
        rows = [replace(row, pair="") for row in training_set(read_table(train)).rows]
        figures["fine-tuned encoder"] = agreement(baselines.fine_tuned_encoder(rows, test, split), test)
    return figures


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS), help=", ".join(SETS | PAPER_SETS))
    parser.add_argument("--lm", default="local")
    parser.add_argument("--api-base")
    parser.add_argument("--model-seconds", type=float)
    parser.add_argument("--token-budget", type=int, default=DEFAULT_TOKEN_BUDGET)
    parser.add_argument("--labels", type=int, nargs="+", default=[20, 40, 80])
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--encoder-splits", type=int, default=3)
    args = parser.parse_args()
    options = {name: getattr(args, name) for name in ("lm", "api_base", "model_seconds", "token_budget")}
    setting = re.sub(r"\W+", "-", f"{args.lm} {args.model_seconds} {args.token_budget}")
    path = OUT / "benchmark" / f"{setting}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    done = {(line["set"], line["labels"], line["split"]) for line in read_rows(path)}
    remember_scores()
    for name in args.sets:
        rated = (SETS | PAPER_SETS)[name]
        records = split_by_group(rated.records(args.folder), MOST_ROWS, seed=-1)[0]
        for labels, split in ((n, split) for n in args.labels for split in learnable_splits(records, n, args.splits)):
            if (name, labels, split) not in done:
                figures = measure(rated, records, labels, split, split < args.encoder_splits, options)
                with path.open("a", encoding="utf-8") as file:
                    line = {"set": name, "rows": len(records), "labels": labels, "split": split, "figures": figures}
                    print(json.dumps(line), file=file)
    results = pd.DataFrame(read_rows(path))
    summarise(results[results["set"].isin(args.sets) & results["labels"].isin(args.labels)])


if __name__ == "__main__":
    main()
