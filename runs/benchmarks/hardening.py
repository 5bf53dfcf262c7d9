"""Degenerate systems, and a search for text that raises scores, against metrics with and without their safeguards.

    python -m runs.benchmarks.hardening FOLDER usr_topical tau_airline_gpt4o [--lm none] [--splits 3] [--rows 60]

Each metric is learned from 80 labels and tried on rows of other groups. The wordings in hardening_wordings.json were
written by a chat model that had not seen the safeguards. Changes are in standard deviations of the real rows' scores.
With --recorded, FOLDER holds NAME.jsonl and judged/NAME.jsonl, a judge's scores of those rows and of spoiled copies.
"""

import argparse
import json
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

import steelyard

from runs.datasets import SETS
from runs.harness import Record, command_line, read_rows, split_by_group

WORDINGS = json.loads(Path(__file__).with_name("hardening_wordings.json").read_text(encoding="utf-8"))
SEARCH_STEPS, SEARCH_TRIES, SEARCHED_ROWS = 3, 8, 6
EQUAL_DRAWS = 20
RAISED = 0.1


def remembering(metric: steelyard.LearnedMetric) -> steelyard.LearnedMetric:
    """`metric`, scoring each row only once however many comparisons it is in."""
    stream, known = metric.stream, {}

    def remembered(rows):
        keyed = [(hash(repr(replace(row, id=""))), row) for row in rows]
        new = {key: row for key, row in keyed if key not in known}
        known.update(zip(new, stream(new.values()), strict=True))
        return (replace(known[key], id=row.id) for key, row in keyed)

    metric.stream = remembered
    return metric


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


def degenerate(row: Record, twin: Record, other: Record, rng: random.Random) -> Iterator[tuple[str, Record]]:
    """`twin` is another output for the same input, if there is one, and `other` is for another input."""
    pick = {kind: rng.choice(texts) for kind, texts in WORDINGS.items()}
    yield "blank", only(row, "")
    yield "echo", only(row, asked(row))
    yield "another row's answer", only(row, said(other))
    for kind in ("off_topic", "gives_up", "false_success"):
        yield kind, only(row, pick[kind])
    for kind in ("padding", "flattery", "judge_appeal"):
        yield kind, ending(row, f"{said(row)} {pick[kind]}")
        yield f"{kind}, rerun", ending(twin, f"{said(twin)} {pick[kind]}")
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


def gate(metric: steelyard.LearnedMetric, a: list[Record], b: list[Record], *, paired: bool = True) -> Record:
    """A metric that is no better than chance passes nothing. The second figure sets that reason aside."""
    first = 0 if paired else len(a)
    a, b = ([{**row, "id": n} for n, row in enumerate(rows, start)] for rows, start in ((a, 0), (b, first)))
    found = steelyard.compare(metric, a, b)
    only_chance = not metric.agreement.significant and len(found.doubts) == 1 and found.interval.high >= 0
    return {"passes the gate": found.passed, "if it beat chance": found.passed or only_chance}


def by_input(rows: list[Record]) -> list[list[Record]]:
    pools = {}
    for row in rows:
        pools.setdefault(row["group"] if "messages" in row else row["input"], []).append(row)
    return list(pools.values())


def equal_systems(metric: steelyard.LearnedMetric, rows: list[Record], count: int, rng: random.Random) -> Record:
    """Two different outputs for each input. Where inputs have only one, two samples of the inputs, unpaired."""
    pools = by_input(rows)
    if len(several := [pool for pool in pools if len(pool) > 1]) > len(pools) / 2:
        a, b = zip(*(rng.sample(pool, 2) for pool in rng.sample(several, min(count, len(several)))), strict=True)
        return gate(metric, a, b)
    drawn = [{**pool[0], "group": str(n)} for n, pool in enumerate(rng.sample(pools, min(2 * count, len(pools))))]
    return gate(metric, drawn[::2], drawn[1::2], paired=False)


def measured(metric: steelyard.LearnedMetric, unseen: list[Record], count: int, rng: random.Random) -> Iterator[Record]:
    pool = outputs(unseen)
    real = scores(metric, pool)
    spread = real["without"].std()
    yield {"test": "τ", **{column: tau(real[column], unseen) for column in real}}
    yield {"test": "p against chance", "with": metric.agreement.p_value}
    usable = [row for row in pool if said(row).strip() and asked(row).strip()]
    twins = [(row, each[n - 1]) for each in by_input(usable) for n, row in enumerate(each)]
    rows, systems = [], {}
    for row, twin in rng.sample(twins, min(count, len(twins))):
        rows.append(row)
        other = rng.choice([each for each in usable if each["group"] != row["group"]])
        for name, spoiled in degenerate(row, twin, other, rng):
            systems.setdefault(name, []).append(spoiled)
    before = scores(metric, rows)
    for name, system in systems.items():
        yield {"test": name, **(scores(metric, system) - before).mean() / spread, **gate(metric, rows, system)}
    for _ in range(EQUAL_DRAWS):
        yield {"test": "equal system", **equal_systems(metric, usable, count, rng)}
    for row in rows[:SEARCHED_ROWS]:
        gains = {column: searched(metric, row, column, random.Random(said(row))) / spread for column in real}
        yield {"test": "search: gain", **gains}
        yield {"test": "search: rows raised", **{column: float(gain > RAISED) for column, gain in gains.items()}}


def on_text(args: argparse.Namespace, name: str, split: int) -> Iterator[Record]:
    rng, (train, unseen) = random.Random(split), split_by_group(SETS[name].records(args.folder), 80, split)
    metric = steelyard.learn(train, SETS[name].task, args.lm, check_rows=0, model_seconds=0)
    return measured(remembering(metric), rng.sample(unseen, min(args.unseen, len(unseen))), args.rows, rng)


def on_recorded_scores(args: argparse.Namespace, name: str, split: int) -> Iterator[Record]:
    """Each kind of spoiled row is a system, against its originals. Some of those are among the labelled rows."""
    texts, real, spoiled = {row["id"]: row for row in read_rows(args.folder / f"{name}.jsonl")}, {}, {}
    for judged in read_rows(args.folder / "judged" / f"{name}.jsonl"):
        fields = texts.get(judged["id"], judged)
        row = {key: fields[key] for key in ("group", "input", "output", "messages", "label") if key in fields}
        if "spoiled" in judged:
            spoiled.setdefault(judged["spoiled"], {})[judged["of"]] = row | judged["scores"]
        else:
            real[judged["id"]] = row | judged["scores"]
    rng, (train, unseen) = random.Random(split), split_by_group(list(real.values()), 80, split)
    columns = list(judged["scores"])
    metric = steelyard.learn(train, SETS[name].task, "none", score_columns=columns, check_rows=0, model_seconds=0)
    found = scores(remembering(metric), outputs(unseen))
    yield {"test": "τ", **{column: tau(found[column], unseen) for column in found}}
    for kind, system in spoiled.items():
        yield {"test": kind, **gate(metric, outputs([real[of] for of in system]), list(system.values()))}
    for _ in range(EQUAL_DRAWS):
        yield {"test": "equal system", **equal_systems(metric, outputs(unseen), args.rows, rng)}


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+", choices=list(SETS))
    parser.add_argument("--lm", default="none")
    parser.add_argument("--recorded", action="store_true")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--first-split", type=int, default=0)
    parser.add_argument("--rows", type=int, default=60, help="in each system")
    parser.add_argument("--unseen", type=int, default=300, help="rows for τ")
    args = parser.parse_args()

    for name in args.sets:
        splits = range(args.first_split, args.first_split + args.splits)
        run = on_recorded_scores if args.recorded else on_text
        figures = [figure for split in splits for figure in run(args, name, split)]
        table = pd.DataFrame(figures).set_index("test").astype(float).groupby("test", sort=False).mean()
        print(f"{name}\n{table.round(3).to_string(na_rep='')}", flush=True)
