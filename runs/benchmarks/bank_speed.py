"""Rows a second for `steelyard bank score` with all the model-free metrics, on copies of SimpEval's 360 rows.

    python -m runs.benchmarks.bank_speed FOLDER [--copies 10] [--against PYTHON]

FOLDER holds the upstream file, or receives it. A row's reference is another system's output for the same input. The
time to start is that of the same command on two rows. With --against, the installation that this Python belongs to
scores the first two copies too, and the two sets of scores are compared.
"""

import json
import sys
import tempfile
from pathlib import Path

import pandas as pd

from runs import harness
from runs.datasets import SETS
from runs.harness import Record

COPIES_AGAINST = 2


def with_references(folder: Path, copies: int) -> list[Record]:
    rated = pd.DataFrame(SETS["simpeval"].records(folder))
    others = rated.groupby("input")["output"].transform(lambda outputs: [*outputs[1:], *outputs[:1]])
    # A different last word keeps the copies out of every cache.
    return [
        {"input": f"{asked} {copy}", "output": f"{output} {copy}", "references": [f"{other} {copy}"]}
        for copy in range(copies)
        for asked, output, other in zip(rated["input"], rated["output"], others, strict=True)
    ]


def scored(rows: list[Record], python: str) -> tuple[harness.Finished, pd.DataFrame]:
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        data, out = harness.write_rows(home / "rows.jsonl", rows), home / "scores.jsonl"
        run = harness.succeeded(harness.steelyard(home, "bank", "score", data, "--out", out, python=python))
        return run, pd.DataFrame([row["parts"] for row in harness.read_rows(out)], dtype=float)


def report(name: str, rows: list[Record], python: str = sys.executable) -> pd.DataFrame:
    start, (run, scores) = scored(rows[:2], python)[0], scored(rows, python)
    figures = {
        "rows": len(rows),
        "metrics": len(scores.columns),
        "seconds": round(run.seconds, 1),
        "seconds_to_start": round(start.seconds, 1),
        "rows_a_second": round(len(rows) / run.seconds),
        "rows_a_second_once_started": round(len(rows) / (run.seconds - start.seconds)),
        "cpu_seconds": round(run.cpu_seconds, 1),
    }
    print(f"{name}: {json.dumps(figures)}", flush=True)
    return scores


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, default=10)
    parser.add_argument("--against", metavar="PYTHON")
    args = parser.parse_args()
    rows = with_references(args.folder, args.copies)
    report("With a reference", rows)
    report("Without", [{"input": row["input"], "output": row["output"]} for row in rows])
    if args.against:
        rows = with_references(args.folder, COPIES_AGAINST)
        theirs, ours = report("The other installation", rows, args.against), scored(rows, sys.executable)[1]
        gaps = (ours[theirs.columns].fillna(-1e9) - theirs.fillna(-1e9)).abs().max()  # so that a missing value shows
        print(f"The largest difference in its {len(gaps)} metrics is {gaps.max():.1g}, in {gaps.idxmax()}.")


if __name__ == "__main__":
    main()
