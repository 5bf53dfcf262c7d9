"""Rows a second for the model-free metrics together, on SimpEval's rows six times over.

    python -m runs.benchmarks.bank_speed FOLDER [--bert-score]

FOLDER holds the upstream file, or receives it. Each row's input stands in for its reference. The first pass includes
importing and starting the worker processes. --bert-score also times BERTScore beside that package, if it is installed.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

from steelyard import bank

from runs.datasets import SETS, Record

COPIES, BERTSCORE_ROWS = 6, 48


def report(name: str, score: Callable[[list[Record]], object], rows: list[Record]) -> None:
    speeds = []
    for _ in range(2):
        start = time.perf_counter()
        score(rows)
        speeds.append(len(rows) / (time.perf_counter() - start))
    print(f"{name}: {speeds[0]:,.1f} rows a second on the first pass, {speeds[1]:,.1f} on the second", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bert-score", action="store_true")
    args = parser.parse_args()
    # A different last word keeps the copies out of every cache.
    rows = [
        {"input": f"{row['input']} {copy}", "output": f"{row['output']} {copy}"}
        for copy in range(COPIES)
        for row in SETS["simpeval"].records(args.folder)
    ]
    with_references = [{**row, "references": [row["input"]]} for row in rows]
    report("With a reference", bank.score, with_references)
    report("Without", bank.score, rows)
    if args.bert_score:
        from bert_score import BERTScorer

        package = BERTScorer(model_type=bank.find_card("BERTScore").model, num_layers=17)
        some = with_references[:BERTSCORE_ROWS]
        report("BERTScore", lambda rows: bank.score(rows, "BERTScore"), some)
        report("bert-score", lambda rows: package.score(*([r[k] for r in rows] for k in ("output", "input"))), some)


if __name__ == "__main__":
    main()
