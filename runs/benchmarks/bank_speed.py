"""Rows a second for the model-free metrics together, and for BERTScore beside the bert-score package.

pip install bert-score; python -m runs.benchmarks.bank_speed DATA

Where DATA has no references, each row's input stands in for one when the reference metrics are timed.
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from bert_score import BERTScorer

from steelyard.core.reading import open_rows
from steelyard.core.rows import Row
from steelyard.metric_bank import registry

BERTSCORE_ROWS = 48


def rows_a_second(score: Callable[[list[Row]], object], rows: list[Row]) -> float:
    score(rows[:2])  # imports and loading
    start = time.perf_counter()
    score(rows)
    return round(len(rows) / (time.perf_counter() - start), 1)


def model_free(rows: list[Row], without: tuple[str, ...] = ()) -> dict[str, float]:
    usable, _ = registry.shortlist(rows, download_budget_mb=0)
    metrics = [registry.prepare(c.name, rows)[0] for c in usable if c.cost == "free" and c.name not in without]
    return {"metrics": len(metrics), "rows/s": rows_a_second(lambda some: [m.score(some) for m in metrics], rows)}


def bert_score_side_by_side(rows: list[Row]) -> dict[str, float]:
    ours, _ = registry.prepare("BERTScore", rows)
    package = BERTScorer(model_type=ours.card.model, num_layers=17)

    def theirs(some: list[Row]) -> object:
        return package.score([row.output for row in some], [row.references[0] for row in some])

    rounds = [(rows_a_second(ours.score, rows), rows_a_second(theirs, rows)) for _ in range(2)]
    return dict(zip(("steelyard rows/s", "bert-score rows/s"), map(max, zip(*rounds, strict=True)), strict=True))


if __name__ == "__main__":
    rows = [record.row for record in open_rows(sys.argv[1], labels=False)]
    with_references = [replace(row, references=row.references[:1] or (row.input,)) for row in rows]
    result = {
        "as it is": model_free(rows),
        "with a reference": model_free(with_references),
        "with a reference, without TER and CharCut": model_free(with_references, ("TER", "CharCut")),
        "BERTScore": bert_score_side_by_side(with_references[:BERTSCORE_ROWS]),
    }
    out = Path(__file__).parents[1] / "out"
    out.mkdir(exist_ok=True)
    (out / "bank_speed.json").write_text(json.dumps(result, indent=2))
    print(json.dumps(result, indent=2))
