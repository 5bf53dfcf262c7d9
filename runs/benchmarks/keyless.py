"""Learn with no key on 80 rows of a rated set, then score its other groups from the saved folder in a new process.

    python -m runs.benchmarks.keyless FOLDER simpeval usr_topical qags_cnndm

FOLDER holds NAME.jsonl (id, group, input, output, label) and NAME.task.txt. Replies are stored, so a rerun resumes;
time and memory mean something only with an empty store and the models already installed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import kendalltau

OUT = Path(__file__).parents[1] / "out" / "keyless"
LABELS = 80


def steelyard(*arguments: object) -> tuple[dict[str, Any], float, float]:
    """The command's JSON result, its seconds and its peak memory in GB."""
    command = [str(Path(sys.executable).with_name("steelyard")), *map(str, arguments), "--json"]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        result = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / 1e6
    if "error" in result:
        raise SystemExit(result["error"])
    return result, time.monotonic() - started, peak


def measure(folder: Path, name: str, seed: int) -> dict[str, Any]:
    rows = pd.read_json(folder / f"{name}.jsonl", lines=True, dtype={"group": str})
    groups = sorted(rows["group"].unique())
    random.Random(seed).shuffle(groups)
    train = rows.set_index("group", drop=False).loc[groups].head(LABELS)
    unseen = rows[~rows["group"].isin(train["group"])]
    out = OUT / name
    out.mkdir(parents=True, exist_ok=True)
    train.to_json(out / "train.jsonl", orient="records", lines=True)
    unseen.drop(columns="label").to_json(out / "unseen.jsonl", orient="records", lines=True)
    task = f"@{folder / name}.task.txt"
    learned, seconds, peak = steelyard("learn", out / "train.jsonl", "--task", task, "--lm", "local", "--out", out)
    steelyard("score", out, out / "unseen.jsonl", "--out", out / "scores.jsonl")
    actual = kendalltau(pd.read_json(out / "scores.jsonl", lines=True)["score"], unseen["label"]).statistic
    timing = {"learn_seconds": round(seconds), "learn_peak_gb": round(peak, 2)}
    return {"set": name, "actual_tau": actual, "unseen_rows": len(unseen), **timing, **learned}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name in args.names:
        print(json.dumps(measure(args.folder, name, args.seed)), flush=True)


if __name__ == "__main__":
    main()
