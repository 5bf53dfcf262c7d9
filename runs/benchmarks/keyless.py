"""Time and memory with no key: the demo, then learning from 80 rows of each set and scoring its other groups.

    python -m runs.benchmarks.keyless FOLDER simpeval usr_topical qags_cnndm

FOLDER holds the upstream files, or receives them. Run it on an idle machine, with the models already downloaded.
"""

import json
import tempfile
from pathlib import Path

from scipy.stats import kendalltau

from runs.datasets import SETS, Record
from runs.harness import Finished, command_line, read_rows, split_by_group, steelyard, succeeded, write_rows

LABELS, MOST_UNSEEN = 80, 220


def spent(run: Finished) -> Record:
    return {"seconds": round(succeeded(run).seconds), "peak_mb": round(run.peak_mb)}


def measure(home: Path, folder: Path, name: str) -> Record:
    train, unseen = split_by_group(SETS[name].records(folder), LABELS, seed=0)
    unseen, metric, scores = unseen[:MOST_UNSEEN], home / name, home / f"{name}.jsonl"
    data = write_rows(home / "train.jsonl", train)
    learned = succeeded(steelyard(home, "learn", data, "--task", SETS[name].task, "--lm", "none", "--out", metric))
    scored = succeeded(steelyard(home, "score", metric, write_rows(home / "unseen.jsonl", unseen), "--out", scores))
    tau = kendalltau([row["score"] for row in read_rows(scores)], [row["label"] for row in unseen], nan_policy="omit")
    found = {"reported": learned.result["agreement"], "unseen_tau": tau.statistic, "unseen_rows": len(unseen)}
    return {"set": name, "learn": spent(learned), "score": spent(scored), **found}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        print(json.dumps({"demo": spent(steelyard(home, "demo", "--lm", "none", "--out", home / "demo"))}), flush=True)
        for name in args.names:
            print(json.dumps(measure(home, args.folder, name)), flush=True)


if __name__ == "__main__":
    main()
