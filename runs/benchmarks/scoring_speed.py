"""How near `steelyard score` comes to the limit that latency sets.

    python -m runs.benchmarks.scoring_speed [--rows 2000] [--latency 0.2] [--concurrency 16] [--against PYTHON]

The metric is learned from the bundled sample against the scripted provider, with judges only, so that a row is one
call. Each run is the whole command, with an empty store. --times 1 10 also scores ten times the rows. With --against,
that Python's installation learns the metric, as it may not read today's files, and both score with it.
"""

import json
import sys
import tempfile
import threading
import time
from itertools import cycle, islice
from pathlib import Path

from runs import harness
from runs.harness import OUT, SAMPLE, SAMPLE_TASK, SCRIPTED, Record

FOLDER = OUT / "scoring_speed"


def one_panel_metric(against: str | None) -> Path:
    """Learned once, and kept in runs/out/."""
    folder = FOLDER / ("other" if against else "own")
    if not (metric := folder / "metric.json").exists():
        with harness.scripted_provider(0, SAMPLE) as url:
            flags = ["--lm", SCRIPTED, "--api-base", url, "--check-rows", 0, "--out", folder]
            flags += ["--model-seconds", 0] if against else ["--judges-only"]
            learn = "learn", SAMPLE, "--task", SAMPLE_TASK, *flags
            harness.succeeded(harness.steelyard(folder.with_suffix(".home"), *learn, python=against or sys.executable))
    return metric


def measure(metric: Path, count: int, latency: float, concurrency: int, python: str) -> Record:
    rows = ({"input": f"{row['input']} #{n}", "output": row["output"]} for n, row in enumerate(_sample(count)))
    with tempfile.TemporaryDirectory() as folder, harness.scripted_provider(latency, SAMPLE) as url:
        home = Path(folder)
        data = harness.write_rows(home / "rows.jsonl", rows)
        flags = ["--api-base", url, "--concurrency", concurrency, "--out", home / "scores.jsonl"]
        waits: list[float] = []
        watcher = threading.Thread(target=lambda: waits.append(_seconds_to_first_call(url)), daemon=True)
        watcher.start()
        run = harness.succeeded(harness.steelyard(home, "score", metric, data, *flags, python=python))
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
    parser = harness.command_line(__doc__)
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--latency", type=float, default=0.2)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--times", type=int, nargs="+", default=[1], help="multiples of --rows to score")
    parser.add_argument("--against", metavar="PYTHON")
    args = parser.parse_args()
    metric = one_panel_metric(args.against)
    for times in args.times:
        for python in filter(None, (sys.executable, args.against)):
            figures = measure(metric, times * args.rows, args.latency, args.concurrency, python)
            print("This installation:" if python == sys.executable else "The other:", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
