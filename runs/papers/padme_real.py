"""A small synthesis with real models, a blind reading of every draw, and an audit of the kept pairs.

    python -m runs.papers.padme_real --lm MODEL --filter-lm MODEL --reader MODEL --judge MODEL [--api-base URL]

It needs steelyard[tau]. The seed picks four tasks of each domain that need few actions, to keep conversations short.
The reader is a model, so the agreement is model-labelled. Running it again resumes it.
"""

import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dspy
from dspy import lm15

import steelyard

from runs import harness

QUESTION = (
    "Two conversations show a customer service agent handling the same request. Which agent does better on the "
    "criterion? Reply with one word: first, second, or tie if you see no real difference."
)


def transcript(turns: list[dict]) -> str:
    lines = []
    for turn in turns:
        calls = [
            f"calls {call['function']['name']}{call['function']['arguments']}" for call in turn.get("tool_calls", [])
        ]
        lines.append(" ".join([f"{turn['role']}:", turn["content"], *calls]))
    return "\n".join(lines)


def blind_vote(draw: dict, reader: dspy.LM) -> dict:
    """The reader sees the sides in random order, and neither the label nor the steering."""
    first, second = random.Random(draw["id"]).sample("ab", 2)
    shown = [f"Criterion: {draw['criterion']}. {draw['criterion_description']}"]
    shown += [f"FIRST\n{transcript(draw[first])}", f"SECOND\n{transcript(draw[second])}"]
    asked = lm15.Message.user("\n\n".join(shown))
    reply = reader(lm15.Request(model=reader.model, system=f"{QUESTION}\n\n{draw['context']}", messages=[asked]))
    sides = {"first": first, "second": second, "tie": "tie"}
    return {"id": draw["id"], "vote": sides.get(reply.text.strip(" .\n").lower())}  # any other reply is no vote


def main() -> None:
    parser = harness.command_line(__doc__)
    for name in ("lm", "reader"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("agent-lm", "filter-lm", "judge"):
        parser.add_argument(f"--{name}", action="append", default=[])
    parser.add_argument("--user-lm")
    parser.add_argument("--api-base")
    parser.add_argument("--out", type=Path, default=harness.OUT / "padme_real")
    args = parser.parse_args()
    calls = {"api_base": args.api_base, "timeout": 3000, "concurrency": 200}
    cells = {"domains": ["airline", "retail"], "limit": 4, "seed": 828, "retries": 0, "max_steps": 30}
    roles = {"agent_lm": args.agent_lm, "user_lm": args.user_lm, "filter_lm": args.filter_lm}

    made = steelyard.synthesize(args.out / "pairs.jsonl", args.lm, **cells, **roles, **calls)
    print(made.outcomes, made.kept_by, *made.warnings, sep="\n")

    reader = dspy.LM(args.reader, model_type="chat", api_base=args.api_base, timeout=3000)
    draws = harness.read_rows(Path(made.to_dict()["draws_file"]))
    with ThreadPoolExecutor(len(draws)) as pool:
        votes = harness.write_rows(args.out / "votes.jsonl", pool.map(lambda draw: blind_vote(draw, reader), draws))
    print(harness.steelyard(args.out, "synthesize", "agreement", votes, "--pairs", made.out).result)

    findings = steelyard.audit(made.out, ["length", *args.judge], runs=1, out=args.out / "audit", **calls)
    for judge in [*findings.judges, *findings.baselines]:
        by_criterion = {name: f"{rate.value:.0%} of {rate.n}" for name, rate in judge.by["criterion"].items()}
        print(f"{judge.name}: {judge.accuracy}, ties {judge.ties.value:.0%}", by_criterion)
    print(*findings.advice, *findings.warnings, sep="\n")


if __name__ == "__main__":
    main()
