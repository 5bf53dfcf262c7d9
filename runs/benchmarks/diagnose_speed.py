"""The time and memory that `steelyard diagnose` takes on a large scored file, with two slices and a trend.

python -m runs.benchmarks.diagnose_speed [--rows 100000]
"""

import random
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from runs.harness import SAMPLE, SAMPLE_TASK, command_line, read_rows, steelyard, write_rows

parser = command_line(__doc__)
parser.add_argument("--rows", type=int, default=100_000)
count, rng = parser.parse_args().rows, random.Random(0)

with TemporaryDirectory() as name:
    home, metric = Path(name), Path(name) / "metric"
    steelyard(home, "learn", SAMPLE, "--task", SAMPLE_TASK, "--lm", "none", "--model-seconds", 0, "--out", metric)
    steelyard(home, "score", metric, SAMPLE, "--out", home / "few.jsonl")
    rows = (
        {
            **row,
            "id": n,
            "group": n,
            "region": rng.randrange(20),
            "seconds": rng.expovariate(1),
            "at": (datetime(2025, 1, 1) + timedelta(minutes=n)).isoformat(),
        }
        for n, row in enumerate(rng.choices(read_rows(home / "few.jsonl"), k=count))
    )
    many = write_rows(home / "many.jsonl", rows)
    done = steelyard(home, "diagnose", metric, many, "--by", "region", "--by", "seconds", "--time", "at")
    print(
        f"{done.result.get('error') or done.result['rows']} rows, {many.stat().st_size / 1e6:.0f} MB: "
        f"{done.seconds:.1f} s, {done.cpu_seconds:.1f} s of CPU, {done.peak_mb:.0f} MB at most"
    )
