"""How near `steelyard score` comes to the limit that latency sets, and how it grows with ten times the rows.

    python -m runs.benchmarks.scoring_speed [--rows 2000] [--latency 0.2] [--concurrency 16] [--times 1 10]

The metric is learned from the bundled sample against the scripted provider, with judges only, so that a row is one
call. Each run is the whole command, with an empty store.
"""

import argparse
import json
import tempfile
import threading
import time
from itertools import cycle, islice
from pathlib import Path

from runs import harness
from runs.harness import OUT, SAMPLE, SAMPLE_TASK, SCRIPTED, Record

FOLDER = OUT / "scoring_speed"


def one_panel_metric() -> Path:
    """Learned once, and kept in runs/out/."""
    metric = FOLDER / "metric.json"
    if not metric.exists():
        with harness.scripted_provider(0, SAMPLE) as url:
            flags = ["--lm", SCRIPTED, "--api-base", url, "--judges-only", "--check-rows", 0, "--out", FOLDER]
            harness.succeeded(harness.steelyard(FOLDER / "home", "learn", SAMPLE, "--task", SAMPLE_TASK, *flags))
    return metric


def measure(metric: Path, count: int, latency: float, concurrency: int) -> Record:
    rows = ({"input": f"{row['input']} #{n}", "output": row["output"]} for n, row in enumerate(_sample(count)))
    with tempfile.TemporaryDirectory() as folder, harness.scripted_provider(latency, SAMPLE) as url:
        home = Path(folder)
        data = harness.write_rows(home / "rows.jsonl", rows)
        flags = ["--api-base", url, "--concurrency", concurrency, "--out", home / "scores.jsonl"]
        waits: list[float] = []
        watcher = threading.Thread(target=lambda: waits.append(_seconds_to_first_call(url)), daemon=True)
        watcher.start()
        run = harness.succeeded(harness.steelyard(home, "score", metric, data, *flags))
        watcher.join()
        calls = harness.served(url)["calls"]
    limit = calls * latency / concurrency
    return {
        "rows": run.result["rows"] - run.result["unscored"],
        "calls": calls,
        "seconds": round(run.seconds, 1),
        "seconds_to_first_call": round(waits[0], 1),
        "limit_seconds": round(limit, 1),
        "share_of_limit": round(limit / run.seconds, 3),
        "share_of_limit_after_first_call": round(limit / (run.seconds - waits[0]), 3),
        "cpu_seconds": round(run.cpu_seconds, 1),
        "peak_mb": round(run.peak_mb),
    }


def _sample(count: int) -> list[Record]:
    return list(islice(cycle(harness.read_rows(SAMPLE)), count))


def _seconds_to_first_call(url: str) -> float:
    started = time.monotonic()
    while not harness.served(url)["calls"]:
        time.sleep(0.05)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--latency", type=float, default=0.2)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="multiples of --rows to score")
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    metric, runs = one_panel_metric(), []
    for times in args.times:
        runs.append(measure(metric, times * args.rows, args.latency, args.concurrency))
        growth = {f"{name}_ratio": round(runs[-1][name] / runs[0][name], 2) for name in ("seconds", "peak_mb")}
        print(json.dumps(runs[-1] | (growth if len(runs) > 1 else {})), flush=True)
    harness.write_rows(FOLDER / "results.jsonl", runs)


if __name__ == "__main__":
    main()
