import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from steelyard.metric_bank import registry, retrieval

from scripted.answers import answer
from scripted.exchange import Refusal
from scripted.learning import is_judging
from support import COMMAND, MODEL, TASK, rated, read_jsonl, run, write_jsonl

SAVED = Path(__file__).parents[1] / "saved" / "metric-1"
KEY = "sk-test-0123456789abcdef"

# Runs the command, and reports every address that it looks up or connects to.
WATCHED = """
import sys
def watch(event, args):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print("CONTACT", args[1][0] if event == "socket.connect" else args[0], file=sys.__stderr__)
sys.addaudithook(watch)
from steelyard.cli import main
main()
"""


def learn_arguments(tmp_path, provider, rows=None):
    data = write_jsonl(tmp_path / "rated.jsonl", rows or rated())
    model = ["--lm", MODEL, "--api-base", provider.url, "--model-seconds", 0]
    return ["learn", data, "--task", TASK, "--out", tmp_path / "metric", *model]


def score_arguments(tmp_path, provider, count, out="scores.jsonl"):
    data = write_jsonl(tmp_path / "new.jsonl", rated(count, seed=1))
    return ["score", SAVED, data, "--api-base", provider.url, "--out", tmp_path / out]


def start(arguments):
    return subprocess.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_learn_then_score(tmp_path, provider):
    hostile = "<script>alert(1)</script>"
    provider.script = lambda asked: answer(asked).replace("The raters gave", hostile)
    learned = run(*learn_arguments(tmp_path, provider), "--json")
    result = json.loads(learned.stdout)
    assert result["agreement"].keys() >= {"tau", "low", "high", "p_value", "n"}
    assert result["usage"]["calls"] == provider.stats["calls"] and "Spent" in learned.stderr
    assert {path.name for path in (tmp_path / "metric").iterdir()} == {
        "metric.json",
        "criteria.toml",
        "cards.md",
        "report.html",
    }

    report = (tmp_path / "metric" / "report.html").read_text()
    assert all(name in report for name in result["weights"])
    assert report.count("<title>row ") == result["agreement"]["n"]
    assert (
        "&lt;script&gt;" in report and report.count("<script") == 1 and not re.search(r'<link|src=|href="(?!#)', report)
    )

    new = write_jsonl(tmp_path / "new.jsonl", rated(20, seed=1))
    assert run("score", tmp_path / "metric", new, "--out", tmp_path / "scores.jsonl").exit_code == 0
    scores = read_jsonl(tmp_path / "scores.jsonl")
    assert [row["id"] for row in scores] == [f"r{number}" for number in range(20)]
    assert all(1 < row["score"] < 7 and row["reason"] and row["error"] is None for row in scores)


def test_only_the_provider_is_contacted_and_no_key_is_left_behind(tmp_path, provider, home):
    retrieval.rank(TASK, registry.cards()[:2])  # so that ColBERT has nothing left to download
    echo = Refusal(400, f"Bad request from {KEY}")
    provider.script = lambda asked: echo if is_judging(asked) and "ticket0x33." in asked.text else answer(asked)
    command = [sys.executable, "-c", WATCHED, *map(str, learn_arguments(tmp_path, provider)), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "OPENAI_API_KEY": KEY})
    assert set(re.findall(r"CONTACT (\S+)", done.stderr)) == {"127.0.0.1"}
    assert provider.requests[-1].headers["authorization"] == f"Bearer {KEY}"
    assert "Bad request from [key]" in str(json.loads(done.stdout)["warnings"])
    files = [path for folder in (tmp_path, home) for path in folder.rglob("*") if path.is_file()]
    assert KEY not in done.stdout + done.stderr and not any(KEY.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (rated(), ["--label", "stars"], "stars"),
        (rated(9), [], "at least 10"),
        ([{**row, "label": 3} for row in rated()], [], "same value"),
        ([{**row, "input": "Same?"} for row in rated()], [], "one group"),
        (rated(), ["--task", " "], "task is empty"),
        (rated(), ["--task", "@absent.txt"], "absent.txt"),
        (rated(), ["--out", __file__], "is a file"),
        (rated(), ["--max-cost", 1], "--price"),
        (rated(), ["--price", "cheap"], "two numbers"),
        (rated(), ["--api-base", "localhost:8000"], "must be a URL"),
    ],
)
def test_bad_input_gets_one_line_before_any_call(tmp_path, provider, rows, flags, message):
    result = run(*learn_arguments(tmp_path, provider, rows), *flags)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 2 and message in line
    assert provider.stats["calls"] == 0 and not (tmp_path / "metric").exists()


def test_a_missing_file_or_metric_is_named_in_json_too(tmp_path):
    for arguments in (["learn", tmp_path / "absent.csv", "--task", TASK], ["score", tmp_path / "absent", "x.csv"]):
        result = run(*arguments, "--json")
        assert result.exit_code == 2 and "absent" in json.loads(result.stdout)["error"]


def test_the_dry_run_of_score_is_within_25_percent(tmp_path, provider):
    arguments = [*score_arguments(tmp_path, provider, 20), "--price", "1,4", "--json"]
    expected = json.loads(run(*arguments, "--dry-run").stdout)["usage"]
    assert provider.stats["calls"] == 0 and not (tmp_path / "scores.jsonl").exists()
    assert expected == pytest.approx(json.loads(run(*arguments).stdout)["usage"], rel=0.25)


def test_a_capped_score_keeps_its_rows_and_says_what_it_spent(tmp_path, provider):
    result = run(*score_arguments(tmp_path, provider, 40), "--max-calls", 21, "--concurrency", 1)
    assert result.exit_code == 1 and "Spent 21 calls" in result.stderr and "--max-calls 21" in result.stderr
    assert not (tmp_path / "scores.jsonl").exists() and read_jsonl(tmp_path / "scores.partial.jsonl")


def test_a_provider_that_scores_nothing_is_a_failure(tmp_path, provider):
    provider.script = lambda asked: "No."
    result = run(*score_arguments(tmp_path, provider, 5))
    assert result.exit_code == 1 and "5 of 5 rows" in result.stderr and not (tmp_path / "scores.jsonl").exists()


def test_after_kill_9_only_the_calls_in_flight_are_repeated(tmp_path, provider):
    provider.latency = 0.05
    arguments = [*score_arguments(tmp_path, provider, 60), "--concurrency", 4]
    with start(arguments) as process:
        wait_for(lambda: provider.stats["calls"] >= 40)
        process.kill()
    assert run(*arguments).exit_code == 0 and len(read_jsonl(tmp_path / "scores.jsonl")) == 60
    assert sum(times - 1 for times in Counter(asked.text for asked in provider.requests).values()) <= 4


def test_ctrl_c_does_not_wait_for_calls_that_hang(tmp_path, provider):
    provider.script = lambda asked: answer(asked) if provider.stats["calls"] < 30 else provider.stopping.wait() and "."
    with start([*score_arguments(tmp_path, provider, 60), "--concurrency", 2, "--timeout", 600]) as process:
        wait_for(lambda: provider.stats["calls"] >= 31 and (tmp_path / "scores.partial.jsonl").stat().st_size)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in errors
    assert read_jsonl(tmp_path / "scores.partial.jsonl")[0]["score"]


def test_two_processes_share_one_store(tmp_path, provider):
    processes = [start(score_arguments(tmp_path, provider, 40, name)) for name in ("one.jsonl", "two.jsonl")]
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0, 0]
    calls = provider.stats["calls"]
    assert run(*score_arguments(tmp_path, provider, 40)).exit_code == 0 and provider.stats["calls"] == calls
    assert read_jsonl(tmp_path / "one.jsonl") == read_jsonl(tmp_path / "two.jsonl")


def test_the_demo_runs_on_a_real_local_model(tmp_path):
    result = run("demo", "--lm", "local/google/flan-t5-small", "--out", tmp_path / "demo")
    assert result.exit_code == 0 and "model-labelled" in result.stderr
    assert "No model here can write criteria" in result.stdout and "steelyard learn" in result.stdout
    assert json.loads((tmp_path / "demo" / "metric.json").read_text())["evaluation"]["usage"]["calls"] > 100
