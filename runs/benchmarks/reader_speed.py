"""Time and peak memory of `steelyard inspect` on short labelled rows. Unix only.

python -m runs.benchmarks.reader_speed [--rows N] [--formats csv jsonl ...]
"""

import csv
import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from runs.harness import OUT, command_line, steelyard, succeeded


def records(count: int) -> Iterator[dict[str, Any]]:
    for i in range(count):
        yield {"input": f"What is {i} times two?", "output": f"It is {2 * i}, I believe.", "label": i % 5 + 1}


def write(path: Path, count: int) -> None:
    if path.suffix == ".parquet":
        import pandas as pd

        pd.DataFrame(records(count)).to_parquet(path)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["input", "output", "label"])
            writer.writeheader()
            writer.writerows(records(count))
        else:
            file.writelines(json.dumps(record) + "\n" for record in records(count))


def measure(path: Path) -> dict[str, Any]:
    run = succeeded(steelyard(path.parent, "inspect", path))
    times = {"seconds": round(run.seconds, 1), "cpu_seconds": round(run.cpu_seconds, 1)}
    return {"rows": run.result["rows"], **times, "peak_mb": round(run.peak_mb)}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--formats", nargs="+", choices=["csv", "jsonl", "parquet"], default=["csv", "jsonl", "parquet"]
    )
    arguments = parser.parse_args()
    results = {}
    for suffix in arguments.formats:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"rows.{suffix}"
            with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
                pool.submit(write, path, arguments.rows).result()
            results[suffix] = measure(path)
        print(suffix, results[suffix], flush=True)
    OUT.mkdir(exist_ok=True)
    (OUT / "reader_speed.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
