"""Time and peak memory of `steelyard inspect` on short labelled rows. Unix only.

python -m runs.benchmarks.reader_speed [--rows N] [--formats csv jsonl ...]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

OUT = Path(__file__).parents[1] / "out" / "reader_speed.json"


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
    command = [sys.executable, "-c", "from steelyard.cli import main; main()", "inspect", str(path), "--json"]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout is not None
    summary = json.load(process.stdout)
    usage = os.wait4(process.pid, 0)[2]
    return {
        "rows": summary["rows"],
        "seconds": round(time.perf_counter() - started, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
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
    OUT.parent.mkdir(exist_ok=True)
    OUT.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
