"""What learning from 80 rows and scoring 200 more costs, beside `autometrics-ai`, on one scripted provider.

    python -m runs.benchmarks.reference_cost DATA.jsonl TASK.txt [--reference OTHER_ENV/bin/python] [--seeds 0 1 2]

The data has id, group, input, output and label. `--reference` is the interpreter of an environment with
autometrics-ai, litellm, matplotlib, statsmodels, plotly and optuna. Its result is kept in runs/out/, so later runs can
leave that flag out; with neither, only Steelyard's side is printed.
Calls and tokens are the provider's own counts. Neither side runs a robustness check. A price counts a prompt token as
1, a cached one as 0.1 and a completion token as 4.
"""

import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from runs import harness
from runs.harness import OUT, SCRIPTED, Record

FOLDER = OUT / "reference_cost"
LABELS, NEW_ROWS, LATENCY = 80, 200, 0.2
COMPARED = {"learn": ("calls", "prompt_tokens", "seconds"), "score": ("calls", "price", "uncached_price")}


def reference(python: Path, data: Path, task: str, train: list[Record], new: list[Record]) -> Record:
    script = Path(__file__).resolve().with_name("reference_package.py")
    with tempfile.TemporaryDirectory() as name, harness.scripted_provider(LATENCY, data) as url:
        folder = Path(name)
        harness.write_rows(folder / "train.jsonl", train)
        harness.write_rows(folder / "new.jsonl", new)
        empty_caches = {"DSPY_CACHEDIR": folder / "dspy", "XDG_DATA_HOME": folder, "XDG_CACHE_HOME": folder}
        search_path = os.pathsep.join([str(python.absolute().parent), os.defpath])
        # Its generated judges build their own LM, with the key from the environment.
        loopback = {"OPENAI_API_KEY": "no-key", "OPENAI_BASE_URL": url, "LITELLM_LOCAL_MODEL_COST_MAP": True}
        environment = harness.without_keys(**empty_caches, **loopback, PATH=search_path)
        with (FOLDER / "reference.log").open("wb") as log:
            command = [python.absolute(), script, url, task]
            if subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=log).returncode:
                raise SystemExit(f"autometrics-ai failed; see {log.name}.")
        return dict(json.loads((folder / "result.json").read_text(encoding="utf-8")))


def ours(home: Path, data: Path, task: str, seed: int) -> Record:
    """With an empty store. ColBERT's vectors are cached if `home` has been used before."""
    cached = (home / "colbert").exists()
    for stored in home.glob("store.sqlite*"):
        stored.unlink()
    metric = FOLDER / "metric"
    with harness.scripted_provider(LATENCY, data) as url:
        flags = ["--task", task, "--lm", SCRIPTED, "--api-base", url, "--seed", seed, "--out", metric]
        flags += ["--check-rows", 0]
        learned = harness.succeeded(harness.steelyard(home, "learn", FOLDER / "train.jsonl", *flags))
        learning = harness.served(url)
        flags = ["--api-base", url, "--out", FOLDER / "scores.jsonl"]
        scored = harness.succeeded(harness.steelyard(home, "score", metric, FOLDER / "new.jsonl", *flags))
        scoring = harness.served(url, learning)
    cached_tokens = scored.result["usage"]["cached_tokens"]
    panels = json.loads((metric / "metric.json").read_text(encoding="utf-8"))["panels"]
    return {
        "seed": seed,
        "colbert_vectors": "cached" if cached else "cold",
        "learn": {**learning, "seconds": round(learned.seconds, 1), "cpu_seconds": round(learned.cpu_seconds, 1)},
        "score": {
            **scoring,
            "rows": scored.result["rows"] - scored.result["unscored"],
            **prices(scoring, cached_tokens),
        },
        "panel_sizes": [len(panel["criteria"]) for panel in panels],
        "kept": list(learned.result["weights"]),
    }


def prices(used: Record, cached_tokens: int) -> Record:
    uncached = used["prompt_tokens"] + 4 * used["completion_tokens"]
    return {"uncached_price": uncached, "price": round(uncached - 0.9 * cached_tokens)}


def shares(mine: Record, theirs: Record) -> Record:
    return {
        step: {name: round(mine[step][name] / theirs[step][name], 3) for name in names}
        for step, names in COMPARED.items()
    }


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", type=Path)
    parser.add_argument("--reference", type=Path, metavar="PYTHON")
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 0], help="one run each; only the first is cold")
    args = parser.parse_args()
    task = args.task.read_text(encoding="utf-8").strip()
    train, others = harness.split_by_group(harness.read_rows(args.data), LABELS, seed=0)
    new = others[:NEW_ROWS]
    FOLDER.mkdir(parents=True, exist_ok=True)
    harness.write_rows(FOLDER / "train.jsonl", train)
    harness.write_rows(FOLDER / "new.jsonl", new)
    kept = FOLDER / f"reference-{hashlib.sha256(json.dumps([task, train, new]).encode()).hexdigest()[:8]}.json"
    if args.reference:
        kept.write_text(json.dumps(reference(args.reference, args.data, task, train, new)), encoding="utf-8")
    theirs = json.loads(kept.read_text(encoding="utf-8")) if kept.exists() else None
    if theirs:
        theirs["score"] |= prices(theirs["score"], 0)  # its prompts are too short for providers to cache
        print(json.dumps({"autometrics-ai": theirs}), flush=True)
    runs = []
    with tempfile.TemporaryDirectory() as home:
        for seed in args.seeds:
            mine = ours(Path(home), args.data, task, seed)
            runs.append({"steelyard": mine, "share_of_reference": theirs and shares(mine, theirs)})
            print(json.dumps(runs[-1]), flush=True)
    harness.write_rows(FOLDER / "results.jsonl", runs)


if __name__ == "__main__":
    main()
