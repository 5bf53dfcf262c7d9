"""Recall at 10 of the bank's retrieval, on tasks whose relevant metrics are model-labelled.

The first 30 guided one revision of the cards. Keep the 15 fresh ones out of any tuning.

python -m runs.benchmarks.bank_retrieval
"""

import json
import math
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from steelyard import bank

from runs.harness import OUT, read_rows

TASKS = read_rows(Path(__file__).with_name("bank_retrieval_tasks.jsonl"))
FRESH_TASKS = read_rows(Path(__file__).with_name("bank_retrieval_fresh_tasks.jsonl"))
CARDS = bank.cards()


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def bm25(query: str, documents: list[str], k1: float = 1.5, b: float = 0.75) -> list[float]:
    bags = [Counter(words(document)) for document in documents]
    holding = Counter(word for bag in bags for word in bag)
    idf = {word: math.log(1 + (len(bags) - n + 0.5) / (n + 0.5)) for word, n in holding.items()}
    typical = fmean(bag.total() for bag in bags)
    return [
        sum(
            idf[w] * bag[w] * (k1 + 1) / (bag[w] + k1 * (1 - b + b * bag.total() / typical))
            for w in words(query)
            if w in bag
        )
        for bag in bags
    ]


def recall_at_10(relevance: Callable[[str, list[str]], list[float]], documents: list[str]) -> dict[str, float]:
    def recall(task: dict[str, Any]) -> float:
        ranked = sorted(zip(relevance(task["task"], documents), CARDS, strict=True), key=lambda pair: -pair[0])
        return len({card.name for _, card in ranked[:10]} & set(task["relevant"])) / len(task["relevant"])

    return {"tasks": round(fmean(map(recall, TASKS)), 3), "fresh tasks": round(fmean(map(recall, FRESH_TASKS)), 3)}


def seconds_to_rank(task: dict[str, Any]) -> float:
    start = time.perf_counter()
    bank.search(task["task"])
    return round(time.perf_counter() - start, 2)


if __name__ == "__main__":
    whole = [card.text() for card in CARDS]
    with tempfile.TemporaryDirectory() as os.environ["STEELYARD_HOME"]:
        result = {
            "first search, s": seconds_to_rank(TASKS[0]),
            "slowest later search, s": max(map(seconds_to_rank, TASKS[1:])),
            "ColBERT, whole cards": recall_at_10(bank.relevance, whole),
            "ColBERT, descriptions": recall_at_10(bank.relevance, [f"{c.name}: {c.description}" for c in CARDS]),
            "BM25, whole cards": recall_at_10(bm25, whole),
        }
    OUT.mkdir(exist_ok=True)
    (OUT / "bank_retrieval.json").write_text(json.dumps(result, indent=2))
    print(json.dumps(result, indent=2))
