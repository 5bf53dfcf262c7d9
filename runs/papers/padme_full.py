"""All 1,125 PADMÉ cells through the real τ-bench environments against the scripted provider, killed and resumed.

    python -m runs.papers.padme_full [--kill-every SECONDS] [--limit TASKS]

Needs steelyard[tau-banking]. It measures time, memory and resuming. The yield is scripted, and says nothing of a model.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from runs.harness import OUT, SCRIPTED, Finished, command_line, read_rows, scripted_provider, served, without_keys

FOLDER = OUT / "padme_full"
DOMAINS = ("airline", "retail", "telecom", "banking_knowledge")
PAIRS = FOLDER / "pairs.jsonl"


def leg(arguments: list[str], seconds: float) -> Finished:
    """Run the command, and kill it without warning after `seconds`. Then its result is empty."""
    command = [str(Path(sys.executable).with_name("steelyard")), "synthesize", *arguments, "--json"]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=without_keys(STEELYARD_HOME=FOLDER)) as process:
        killer = threading.Timer(seconds, process.kill)
        killer.start()
        printed = process.stdout.read()
        killer.cancel()
        _, status, used = os.wait4(process.pid, 0)
    if status and not os.WIFSIGNALED(status):
        raise SystemExit("The run failed.")
    peak = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Finished(json.loads(printed or "{}"), time.monotonic() - started, used.ru_utime + used.ru_stime, peak)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--kill-every", type=float, default=240.0)
    parser.add_argument("--limit", type=int, default=1000, help="tasks from each domain")
    args = parser.parse_args()
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    with scripted_provider(0) as url:
        arguments = [f"--domain={domain}" for domain in DOMAINS] + [f"--limit={args.limit}", f"--out={PAIRS}"]
        arguments += [f"--lm={SCRIPTED}", f"--api-base={url}", "--price=0.15,0.60"]
        legs = [leg(arguments, args.kill_every / 4)]  # so that even a fast machine is killed once
        while not legs[-1].result:
            legs.append(leg(arguments, args.kill_every))
        calls = served(url)["calls"]
    with closing(sqlite3.connect(FOLDER / "store.sqlite")) as store:
        (stored,) = store.execute("SELECT count(*) FROM replies").fetchone()
    pairs = read_rows(PAIRS)
    summary = {
        **{name: legs[-1].result[name] for name in ("cells", "draws", "pairs", "failures", "kept_by", "stages")},
        "kills": len(legs) - 1,
        "seconds": round(sum(run.seconds for run in legs)),
        "cpu_seconds": round(sum(run.cpu_seconds for run in legs)),
        "peak_mb": round(max(run.peak_mb for run in legs)),
        "calls": calls,
        "calls_lost_to_kills": calls - stored,
        "lines": len(pairs),
        "cells_with_two_pairs": sum(n > 1 for n in Counter(pair["provenance"]["cell"] for pair in pairs).values()),
        "preferred": Counter(pair["preferred"] for pair in pairs),
    }
    (FOLDER / "summary.json").write_text(json.dumps(summary, indent=1))
    print(json.dumps(summary, indent=1))


if __name__ == "__main__":
    main()
