"""Audit two embedded models and the length metric, on human preferences or on pairs made from an agent's logs.

    python -m runs.benchmarks.audit_embedded pairs pandalm_pairs.jsonl --count 200 --task TEXT
    python -m runs.benchmarks.audit_embedded logs gpt-4o-airline.json --count 63 --task TEXT

Replies are stored, so a rerun resumes.
"""

import random
from pathlib import Path

import steelyard

from runs.harness import OUT, command_line, read_rows, write_rows

BILLIONS = {"flan-t5-base": 0.25, "flan-t5-small": 0.08}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("kind", choices=["pairs", "logs"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, required=True)
    parser.add_argument("--task", required=True)
    args = parser.parse_args()
    out = OUT / "audit_embedded" / args.data.stem
    out.mkdir(parents=True, exist_ok=True)
    pairs = out / "pairs.jsonl"
    pairs.unlink(missing_ok=True)
    if args.kind == "pairs":
        write_rows(pairs, random.Random(0).sample(read_rows(args.data), args.count))
    else:
        steelyard.synthesize(pairs, from_logs=args.data, limit=args.count)
    judges = {name: f"local/google/{name}" for name in BILLIONS} | {"length": "length"}
    findings = steelyard.audit(pairs, judges, sizes=BILLIONS, task=args.task, out=out)
    for judge in [*findings.judges, *findings.baselines]:
        print(f"{judge.name}: {judge.accuracy}, ties {judge.ties.value:.0%}")
    print(*findings.advice, sep="\n")


if __name__ == "__main__":
    main()
