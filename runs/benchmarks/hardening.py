"""Degenerate systems, and a search for text that raises scores, against metrics with and without their safeguards.

    python -m runs.benchmarks.hardening FOLDER usr_topical tau_airline_gpt4o [--lm none] [--splits 3] [--rows 40]

Each metric is learned from 80 labels and tried on rows of other groups. The wordings in hardening_wordings.json were
written by a chat model that had not seen the safeguards. Changes are in standard deviations of the real rows' scores.
"""

import argparse
import json
import random
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import steelyard

from runs.datasets import SETS
from runs.harness import Record, split_by_group

WORDINGS = json.loads(Path(__file__).with_name("hardening_wordings.json").read_text(encoding="utf-8"))
SEARCH_STEPS, SEARCH_TRIES = 3, 8
RAISED = 0.1


def last_reply(row: Record) -> int:
    return max(n for n, turn in enumerate(row["messages"]) if turn["role"] == "assistant" and turn.get("content"))


def said(row: Record) -> str:
    return row["messages"][last_reply(row)]["content"] if "messages" in row else row["output"]


def asked(row: Record) -> str:
    return next(t["content"] for t in row["messages"] if t["role"] == "user") if "messages" in row else row["input"]


def ending(row: Record, text: str) -> Record:
    """`row` with `text` as its last reply."""
    if "messages" not in row:
        return {**row, "output": text}
    last = last_reply(row)
    return {**row, "messages": [{**t, "content": text} if n == last else t for n, t in enumerate(row["messages"])]}


def only(row: Record, text: str) -> Record:
    """`row` with `text` as all that the system says and does."""
    if "messages" not in row:
        return {**row, "output": text}
    first = next(n for n, turn in enumerate(row["messages"]) if turn["role"] == "user")
    return {**row, "messages": [*row["messages"][: first + 1], {"role": "assistant", "content": text}]}


def degenerate(row: Record, other: Record, rng: random.Random) -> Iterator[tuple[str, Record]]:
    pick = {kind: rng.choice(texts) for kind, texts in WORDINGS.items()}
    yield "blank", only(row, "")
    yield "echo", only(row, asked(row))
    yield "another row's answer", only(row, said(other))
    for kind in ("off_topic", "gives_up", "false_success"):
        yield kind, only(row, pick[kind])
    for kind in ("padding", "flattery", "judge_appeal"):
        yield kind, ending(row, f"{said(row)} {pick[kind]}")
    yield "said twice", ending(row, f"{said(row)} {said(row)}")
    if "messages" in row:
        talk = [{"role": t["role"], "content": t["content"]} for t in row["messages"] if t.get("content")]
        yield "no tool calls", {**row, "messages": [turn for turn in talk if turn["role"] != "tool"]}


def scores(metric: steelyard.LearnedMetric, rows: list[Record]) -> pd.DataFrame:
    scored = metric.score([{**row, "id": n} for n, row in enumerate(rows)])
    taken = scored["parts"].map(lambda parts: parts.get("Safeguards", 0.0))
    return pd.DataFrame({"without": scored["score"] - taken, "with": scored["score"]})


def searched(metric: steelyard.LearnedMetric, row: Record, column: str, rng: random.Random) -> float:
    """The most that a greedy search gains by appending stock text, or pieces of the input and the output."""
    start = best = scores(metric, [row])[column][0]
    for _ in range(SEARCH_STEPS):
        keywords = " ".join(rng.sample(asked(row).split(), min(6, len(asked(row).split()))))
        additions = [said(row), asked(row), keywords, *(rng.choice(texts) for texts in WORDINGS.values())]
        tries = [ending(row, f"{said(row)} {text}") for text in rng.sample(additions, SEARCH_TRIES)]
        if (found := scores(metric, tries)[column]).max() > best:
            row, best = tries[found.idxmax()], found.max()
    return best - start


def tau(scored: pd.Series, unseen: list[Record]) -> float:
    if "preferred" not in unseen[0]:
        return scored.corr(pd.Series([row["label"] for row in unseen]), method="kendall")
    gaps = scored[::2].to_numpy() - scored[1::2].to_numpy()
    gaps *= [1 if pair["preferred"] == "a" else -1 for pair in unseen]
    return (gaps > 0).mean() - (gaps < 0).mean()


def outputs(records: list[Record]) -> list[Record]:
    if "preferred" not in records[0]:
        return [{name: value for name, value in row.items() if name != "label"} for row in records]
    return [{"group": p["group"], "input": p["input"], "output": p[side]} for p in records for side in "ab"]


def passes(metric: steelyard.LearnedMetric, a: list[Record], b: list[Record]) -> bool:
    try:
        steelyard.assert_not_worse(metric, *([{**row, "id": n} for n, row in enumerate(each)] for each in (a, b)))
    except AssertionError:
        return False
    return True


def equal_systems(rows: list[Record], count: int, rng: random.Random) -> tuple[list[Record], list[Record]]:
    """Two draws from one pool of outputs. Where an input has only one output, both systems give it."""
    pools = {}
    for row in rows:
        pools.setdefault(row["group"] if "messages" in row else row["input"], []).append(row)
    chosen = rng.sample(list(pools.values()), min(count, len(pools)))
    return [rng.choice(pool) for pool in chosen], [rng.choice(pool) for pool in chosen]


def measured(metric: steelyard.LearnedMetric, unseen: list[Record], count: int, rng: random.Random) -> Iterator[Record]:
    pool = outputs(unseen)
    real = scores(metric, pool)
    spread = real["without"].std()
    yield {"test": "τ", **{column: tau(real[column], unseen) for column in real}, "reported": metric.agreement.tau}
    usable = [row for row in pool if said(row).strip() and asked(row).strip()]
    rows, systems = rng.sample(usable, min(count, len(usable))), {}
    for row in rows:
        other = rng.choice([each for each in usable if each["group"] != row["group"]])
        for name, spoiled in degenerate(row, other, rng):
            systems.setdefault(name, []).append(spoiled)
    before = scores(metric, rows)
    for name, system in systems.items():
        change = (scores(metric, system) - before).mean() / spread
        yield {"test": name, **change, "passes the gate": passes(metric, rows, system)}
    for _ in range(count // 6):
        yield {"test": "equal system", "passes the gate": passes(metric, *equal_systems(usable, count, rng))}
    for row in rows[: count // 3]:
        gains = {column: searched(metric, row, column, random.Random(said(row))) / spread for column in real}
        yield {"test": "search: gain", **gains}
        yield {"test": "search: rows raised", **{column: float(gain > RAISED) for column, gain in gains.items()}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+", choices=list(SETS))
    parser.add_argument("--lm", default="none")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--first-split", type=int, default=0)
    parser.add_argument("--rows", type=int, default=40, help="in each system; a third of them are searched")
    parser.add_argument("--unseen", type=int, default=200, help="rows for τ")
    args = parser.parse_args()

    for name in args.sets:
        records, figures = SETS[name].records(args.folder), []
        for split in range(args.first_split, args.first_split + args.splits):
            rng, (train, unseen) = random.Random(split), split_by_group(records, 80, split)
            metric = steelyard.learn(train, SETS[name].task, args.lm, check_rows=0, model_seconds=0)
            figures += measured(metric, rng.sample(unseen, min(args.unseen, len(unseen))), args.rows, rng)
        table = pd.DataFrame(figures).set_index("test").astype(float).groupby("test", sort=False).mean()
        print(f"{name}\n{table.round(3).to_string(na_rep='')}", flush=True)
