import json
import re
from pathlib import Path

import pytest

from steelyard.programs.saved_steps import load_program
from steelyard.programs.synthesis.pair_filter import PairFilter
from steelyard.programs.synthesis.steering import Steering

from scripted import agents
from scripted.answers import answer
from support import MODEL, read_jsonl, run, write_jsonl

ROOT = Path(__file__).parents[2]
PADME_VOTES = ROOT.parent / "shared" / "data" / "padme_votes.jsonl"
OWN = ("--agent", "scripted.agents:own_agent", "--tasks", "tasks.txt", "--criterion", "friendliness")


@pytest.fixture
def lm(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.txt").write_text("".join(f"Where is parcel {number}?\n" for number in range(12)))
    return "--lm", MODEL, "--api-base", provider.url


def result_of(*arguments):
    done = run("synthesize", *arguments, "--json")
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def counts(result):
    return [(stage["agreed"], stage["pairs"]) for stage in result["stages"]]


def test_it_prints_the_yield_and_writes_what_inspect_reads_as_pairs(lm):
    assert re.search(
        r"12 cells are left.*\nLow.*36 calls.*\nHigh.*84 calls", run("synthesize", *OWN, *lm, "--dry-run").stdout
    )
    printed = run("synthesize", *OWN, *lm, "--price", "1,2", "--policy", "Never refund.")
    pairs = read_jsonl(Path("pairs.jsonl"))
    assert printed.stdout.startswith(f"{len(pairs)} of 12 pairs kept")
    assert re.search(rf"judge2 +{len(pairs)} .*\$0\.\d+\n", printed.stdout)
    assert pairs[0]["context"] == "Policy:\nNever refund."
    assert f"{len(pairs)} pairs in" in run("inspect", "pairs.jsonl").stdout
    again = result_of(*OWN, *lm)
    assert (again["pairs"], again["usage"]["calls"]) == (len(pairs), 0)


def test_what_an_agent_prints_stays_out_of_the_json(lm):
    Path("chatty.py").write_text(
        "print('loading')\ndef run(task, extra):\n    print('running')\n    return extra[:3]\n"
    )
    assert result_of("--agent", "chatty.py:run", "--tasks", "tasks.txt", "--limit", 1, *lm)["cells"] == 3


def test_from_logs_needs_no_model(lm):
    reply = "I am sorry about that. Your refund of 20 dollars is on its way. Is there anything else I can do?"
    turns = [{"role": "user", "content": "Refund me."}, {"role": "assistant", "content": reply}]
    write_jsonl(Path("logs.jsonl"), [{"messages": turns}])
    result_of("--from-logs", "logs.jsonl")
    assert {pair["preferred"] for pair in read_jsonl(Path("pairs.jsonl"))} & {"a", "b"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Say where the pairs come from"),
        (("--from-logs", "x.jsonl", "--domain", "airline"), "--domain does not apply"),
        ((*OWN, "--edit", "curt"), "for --from-logs"),
        ((*OWN, "--out", "tasks.txt"), "tasks.jsonl"),
        (("agreement", "votes.jsonl"), "after `agreement`"),
        (("compile-steering", *OWN, "--out", "tasks.txt"), "tasks.json"),
        (("compile-steering", *OWN, "--limit", "2"), "at least 6 groups"),
    ],
)
def test_bad_flags_exit_with_2_before_any_call(lm, provider, arguments, message):
    done = run("synthesize", *((*lm, *arguments) if "agreement" in arguments else (*arguments, *lm)))
    assert (done.exit_code, provider.stats["calls"]) == (2, 0)
    assert message in done.stderr


@pytest.mark.skipif(not PADME_VOTES.exists(), reason="needs PADMÉ's votes")
def test_padmes_votes_give_the_published_agreement():
    assert counts(result_of("agreement", PADME_VOTES)) == [(110, 150), (96, 114), (88, 104)]


def test_votes_are_joined_to_rejected_draws_too(lm):
    outcomes = result_of(*OWN, *lm, "--criterion", "task_resolution", "--retries", "0")["outcomes"]
    assert len(outcomes) == 3
    rows = ["id,rater,vote"]
    for draw in read_jsonl(Path("pairs.draws.jsonl")):
        right, wrong = draw["preferred"], "ab"[draw["preferred"] == "a"]
        cast = {"kept": [right, right, wrong], "judge1_reject": [wrong], "judge2_reject": [right, wrong, ""]}
        rows += [
            f"{draw['id']},{n},{vote.upper()}" for n, vote in enumerate(cast[draw["provenance"]["filter_outcome"]])
        ]
    Path("votes.csv").write_text("\n".join(rows))
    kept = outcomes["kept"]
    result = result_of("agreement", "votes.csv", "--pairs", "pairs.jsonl")
    assert counts(result) == [(kept, 24), (kept, 24 - outcomes["judge1_reject"]), (kept, kept)]
    assert result["stages"][2]["low"] == pytest.approx(kept / (kept + 1.96**2), abs=1e-3)


@pytest.mark.parametrize(
    ("row", "flags", "message"),
    [
        ({"id": "x", "vote": "a"}, (), "with --pairs"),
        ({"id": "x", "vote": "left"}, (), "not a vote"),
        ({"id": "x", "choice": "a"}, (), "a 'vote'"),
        ({"id": "x", "vote": "a"}, ("--pairs", ROOT / "tests/saved/pairs-1.jsonl"), "no pair 'x'"),
    ],
)
def test_bad_votes_are_explained(tmp_path, row, flags, message):
    done = run("synthesize", "agreement", write_jsonl(tmp_path / "votes.jsonl", [row]), *flags)
    assert done.exit_code == 2
    assert message in done.stderr


def rewritten(asked):
    """The scripted optimiser's prompts all end alike."""
    return "as its raters would" in asked.messages[0]["content"]


@pytest.mark.parametrize("optimizer", ["gepa", "mipro"])
def test_a_compiled_filter_agrees_with_unseen_votes_and_is_used(lm, provider, optimizer):
    result_of(*OWN, *lm, "--no-filter")
    pairs = read_jsonl(Path("pairs.jsonl"))
    write_jsonl(Path("votes.jsonl"), [{"id": pair["id"], "votes": [pair["preferred"]]} for pair in pairs])
    provider.script = lambda asked: agents.choose(asked, error=not rewritten(asked)) or answer(asked)
    arguments = [
        "compile-filter",
        "votes.jsonl",
        "--pairs",
        "pairs.jsonl",
        "--optimizer",
        optimizer,
        "--rounds",
        3,
        *lm,
    ]
    expected, result = result_of(*arguments, "--dry-run")["usage"]["calls"], result_of(*arguments)
    assert 0.5 < result["usage"]["calls"] / expected < 2
    assert (result["before"], result["after"], result["groups"], result["examples"]) == (0, 1, 4, 8)
    assert not any("lowkey" in asked.text for asked in provider.requests)
    assert result_of(*OWN, *lm, "--out", "new.jsonl", "--filter-program", "filter.json")["pairs"] == 12
    assert "not a Steering" in run("synthesize", *OWN, *lm, "--steering-program", "filter.json").stderr


@pytest.mark.parametrize("optimizer", ["gepa", "mipro"])
def test_compiled_steering_keeps_more_unseen_pairs_and_is_used(lm, provider, optimizer):
    def script(asked):
        if agents.steer(asked) and not rewritten(asked):
            return json.dumps({"bad": "Too vague, one.", "ok": "Too vague, two.", "good": "Too vague, six."})
        return agents.choose(asked, error=0) or answer(asked)

    provider.script = script
    assert result_of("compile-steering", *OWN, *lm, "--dry-run")["high"]["calls"] > provider.stats["calls"] == 0
    result = result_of("compile-steering", *OWN, *lm, "--optimizer", optimizer, "--rounds", 3)
    assert (result["before"], result["after"], result["groups"]) == (0, 1, 4)
    assert result_of(*OWN, *lm, "--steering-program", "steering.json")["pairs"] == 12


def test_the_saved_program_still_loads():
    program = load_program(PairFilter, ROOT / "tests/saved/filter-1.json")
    assert program.compare.signature.instructions == "Prefer the kinder agent."
    assert load_program(Steering, None).write.signature.instructions.startswith("An AI agent")
