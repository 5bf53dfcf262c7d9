"""The whole pipeline on 80 labels, against the same model asked once, on rows of other groups.

    python -m runs.benchmarks.taught_judge FOLDER simpeval roscoe_gsm8k tau_airline_gpt4o house_rule --lm MODEL

FOLDER has NAME.jsonl (id, group, input and output or messages, label) and NAME.task.txt. house_rule is usr_topical with
two points taken off every reply that asks a question, which its task does not mention.
"""

import argparse
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dspy
import numpy as np
from scipy.stats import kendalltau, somersd

from steelyard import Judge, learn

from runs.harness import OUT, Record, read_rows, split_by_group, write_rows

RESULTS = OUT / "taught_judge"
LABELS, UNSEEN = 80, 100
TAU_TRAINING_TASKS = 25  # the AutoMetrics paper trains on the first 25 airline tasks and tests on the rest
FIELDS = ("id", "group", "input", "output", "messages", "label")


def load(folder: Path, name: str, seed: int) -> tuple[str, list[Record], list[Record]]:
    source = "usr_topical" if name == "house_rule" else name
    rows = [{key: row[key] for key in FIELDS if key in row} for row in read_rows(folder / f"{source}.jsonl")]
    for row in rows if name == "house_rule" else ():
        row["label"] = max(row["label"] - 2 * ("?" in row["output"]), 1)
    if name.startswith("tau_"):
        train, _ = split_by_group([row for row in rows if int(row["group"]) < TAU_TRAINING_TASKS], LABELS, seed)
        others = [row for row in rows if int(row["group"]) >= TAU_TRAINING_TASKS]
    else:
        train, others = split_by_group(rows, LABELS, seed)
    task = (folder / f"{source}.task.txt").read_text(encoding="utf-8").strip()
    return task, train, split_by_group(others, UNSEEN, seed)[0]


def asked(judge: Judge, rows: list[Record], args: argparse.Namespace) -> list[float]:
    endpoint = {"api_base": args.api_base, "api_key": os.environ.get("OPENAI_API_KEY", "none")} if args.api_base else {}
    judge.set_lm(dspy.LM(args.lm, model_type="chat", timeout=args.timeout, cache=False, **endpoint))
    texts = [{key: row[key] for key in ("input", "output", "messages") if key in row} for row in rows]
    with ThreadPoolExecutor(args.concurrency) as pool:
        return list(pool.map(lambda fields: judge(**fields).score, texts))


def figures(scores: list[float], plain: list[float], rows: list[Record]) -> Record:
    """With a bootstrap over groups for the lead."""
    ours, theirs, labels = np.array(scores), np.array(plain), np.array([row["label"] for row in rows])
    groups = np.unique([row["group"] for row in rows], return_inverse=True)[1]
    rng, leads = np.random.default_rng(0), []
    for _ in range(1000):
        drawn = np.concatenate(
            [np.flatnonzero(groups == each) for each in rng.choice(groups.max() + 1, groups.max() + 1)]
        )
        leads.append(kendalltau(ours[drawn], labels[drawn])[0] - kendalltau(theirs[drawn], labels[drawn])[0])
    return {
        "tau": kendalltau(ours, labels)[0],
        "plain_tau": kendalltau(theirs, labels)[0],
        "lead_interval": np.nanquantile(leads, [0.025, 0.975]).tolist(),
        "somers_d": somersd(labels, ours).statistic,
        "plain_somers_d": somersd(labels, theirs).statistic,
    }


def measure(name: str, args: argparse.Namespace) -> None:
    task, train, unseen = load(args.folder, name, args.seed)
    model = {"api_base": args.api_base, "timeout": args.timeout, "concurrency": args.concurrency}
    out = RESULTS / f"{name}-{args.recipe}-{args.example_tokens}-{args.seed}"
    with ThreadPoolExecutor(1) as pool:
        plain = pool.submit(asked, Judge(task), unseen, args)
        settings = {"recipe": args.recipe, "example_tokens": args.example_tokens, "check_rows": args.check_rows}
        metric = learn(train, task, args.lm, compiler=args.compiler, **settings, **model)
        metric.save(out)
        scores = metric.score(unseen)["score"].tolist()
    write_rows(
        out / "unseen.jsonl",
        ({"id": r["id"], "score": s, "plain": p} for r, s, p in zip(unseen, scores, plain.result(), strict=True)),
    )
    facts = {
        "reported_tau": metric.agreement.tau,
        "weights": metric.weights,
        "examples": len(metric.data.example_rows()),
    }
    print(json.dumps({"set": name, **figures(scores, plain.result(), unseen), **facts}), flush=True)


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--lm", required=True)
    parser.add_argument("--api-base")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--concurrency", type=int, default=16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+")
    add_model_arguments(parser)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--compiler")
    parser.add_argument("--example-tokens", type=int)
    parser.add_argument("--check-rows", type=int)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.sets:
        measure(name, args)


if __name__ == "__main__":
    main()
