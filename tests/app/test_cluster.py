"""Real Dask worker processes on loopback, each with a store and a key of its own, as on separate machines."""

import json
import os
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count

import pytest

import steelyard
from steelyard.cluster import ClusterScorer, connection, driver
from steelyard.cluster.ledger import Allowance, Ledger
from steelyard.core.lm.usage import Usage
from steelyard.core.reading import ReadOptions
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.programs.learned import storage
from steelyard.programs.learned.evaluation import Agreement, Evaluation
from steelyard.programs.learned.weights import Term, Weights

from scripted.answers import answer
from scripted.exchange import Refusal
from support import MODEL, TASK, panel, rated, read_jsonl, run, write_jsonl

distributed = pytest.importorskip("distributed")

ROWS, CHUNK = 100, 10
PRICE = "1,1"


@contextmanager
def worker_process(address, name, folder):
    environment = {**os.environ, "OPENAI_API_KEY": f"key-of-{name}", "STEELYARD_HOME": str(folder)}
    environment["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"  # it samples every thread 100 times a second
    options = ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1", "--local-directory", folder]
    command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *options]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def bare_cluster():
    return distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with (
        bare_cluster() as cluster,
        worker_process(cluster.scheduler_address, "first", tmp_path_factory.mktemp("first")),
        worker_process(cluster.scheduler_address, "second", tmp_path_factory.mktemp("second")),
    ):
        cluster.wait_for_workers(2, timeout=120)
        yield cluster


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(driver, "CHUNK_ROWS", CHUNK)


def save_metric(folder, endpoint, panels, model=MODEL):
    length, state = registry.prepare("Length", [])
    cards = {"Length": length.card} | {each.name: each.card for judges in panels for each in judges.criteria}
    weights = Weights({name: Term(0.5, 0.2, 0.3, 0.0, 1.0) for name in cards}, 3.0, (1.0, 5.0), False, 1.0, 3.0)
    agreement = Agreement(tau=0.5, low=0.3, high=0.7, p_value=0.01, n=60, groups=60, pearson=0.6, spearman=0.6)
    evaluation = Evaluation("default", 0, "numeric", 60, agreement, [], {}, {}, [], [], Usage())
    bank = {"Length": state}
    storage.save(
        storage.MetricData(TASK, weights, panels, bank, cards, model, endpoint, ReadOptions(), evaluation), None, folder
    )


@pytest.fixture
def score(provider, cluster, tmp_path):
    """Runs the command on rows that no worker has seen, on the cluster unless told otherwise."""
    save_metric(tmp_path, provider.url, [panel()])
    data = write_jsonl(tmp_path / "rows.jsonl", rated(ROWS, seed=tmp_path.name))

    def command(*flags, scheduler=cluster.scheduler_address, api_base=provider.url):
        where = [*(["--scheduler", scheduler] if scheduler else []), *(["--api-base", api_base] if api_base else [])]
        finished = run("score", tmp_path, data, "--json", *where, *flags)
        return finished, json.loads(finished.stdout)

    return command


def keys_used(provider):
    return Counter(asked.headers["authorization"].removeprefix("Bearer ") for asked in provider.requests)


def dollars(provider):
    return (provider.stats["prompt_tokens"] + provider.stats["completion_tokens"]) / 1e6


def test_results_and_usage_equal_those_of_one_machine(score, provider, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-driver")
    provider.latency = 0.1
    _, spread = score("--concurrency", 5, "--out", tmp_path / "spread.jsonl")
    assert set(keys_used(provider)) == {"key-of-first", "key-of-second"}
    assert 3 < provider.stats["most_active"] <= 5
    assert spread["usage"]["calls"] == provider.stats["calls"] == ROWS
    assert spread["usage"]["prompt_tokens"] == provider.stats["prompt_tokens"]

    monkeypatch.setenv("STEELYARD_HOME", str(tmp_path / "elsewhere"))
    _, alone = score("--out", tmp_path / "alone.jsonl", scheduler=None)
    assert alone["usage"] == spread["usage"]
    assert read_jsonl(tmp_path / "spread.jsonl") == read_jsonl(tmp_path / "alone.jsonl")


def test_a_capped_run_resumes_on_other_workers_and_buys_nothing_twice(score, provider):
    stopped, result = score("--max-calls", 45)
    assert stopped.exit_code == 1
    assert "--max-calls 45" in result["error"]
    assert "Spent 45 calls" in stopped.stderr
    assert provider.stats["calls"] == 45
    _, resumed = score("--max-calls", ROWS - 45, "--concurrency", 1)  # one worker now takes every chunk
    assert (resumed["rows"], resumed["usage"]["saved_calls"], provider.stats["calls"]) == (ROWS, 45, ROWS)
    assert score(scheduler=None)[1]["usage"]["calls"] == 0


def test_max_cost_holds_and_is_nearly_all_used(score, provider):
    _, result = score("--max-cost", 0.02, "--price", PRICE)
    assert "--max-cost 0.02" in result["error"]
    assert 0.015 < dollars(provider) <= 0.02


def test_a_killed_worker_loses_no_row_and_breaks_no_cap(score, provider, cluster, tmp_path):
    calls = count(1)
    with worker_process(cluster.scheduler_address, "victim", tmp_path / "victim") as victim:

        def kill_midway(asked):
            if asked.headers["authorization"].endswith("victim") and next(calls) == CHUNK - 2:
                victim.kill()
            return answer(asked)

        provider.script = kill_midway
        cluster.wait_for_workers(3, timeout=120)
        stopped, result = score("--max-calls", 60, "--concurrency", 6)
        assert victim.poll() is not None
    assert stopped.stderr.count("A worker was lost") == 1
    assert "--max-calls 60" in result["error"]
    assert 50 <= provider.stats["calls"] <= 60

    _, resumed = score()
    assert [row["id"] for row in resumed["results"]] == [f"r{number}" for number in range(ROWS)]
    assert resumed["unscored"] == 0
    assert provider.stats["calls"] == ROWS + keys_used(provider)["key-of-victim"]


def test_no_key_goes_to_an_endpoint_that_only_the_metric_names(score, provider):
    assert score(api_base=None)[1]["rows"] == ROWS
    assert set(keys_used(provider)) == {"no-key"}


def test_a_key_in_the_url_is_not_sent_to_the_cluster(score, provider):
    refused, result = score(api_base=provider.url.replace("//", "//me:hidden-password@"))
    assert refused.exit_code == 2
    assert "workers' environment" in result["error"]
    assert "hidden-password" not in refused.output


def test_a_worker_without_credentials_is_named_before_any_call(score, cluster, tmp_path):
    save_metric(tmp_path, None, [panel()])
    with distributed.Client(cluster, set_as_default=False) as client:
        keyless = max(client.nthreads())
        key = client.run(lambda: os.environ.pop("OPENAI_API_KEY"), workers=[keyless])[keyless]
        try:
            refused, result = score("--max-calls", 0, api_base=None)
        finally:
            client.run(lambda: os.environ.update(OPENAI_API_KEY=key), workers=[keyless])
    assert refused.exit_code == 2
    assert f"On the worker at {keyless}" in result["error"]
    assert "OPENAI_API_KEY" in result["error"]


def test_a_refused_key_stops_the_run_and_is_not_shown(score, provider):
    provider.script = lambda asked: Refusal(401, f"Incorrect API key: {asked.headers['authorization']}")
    stopped, result = score("--concurrency", 2)
    assert "refused the credentials" in result["error"]
    assert "key-of-" not in stopped.output
    assert provider.stats["calls"] < CHUNK


def test_rows_are_read_only_a_few_chunks_ahead(cluster, tmp_path):
    save_metric(tmp_path, None, [], model=None)
    numbers = count()
    endless = (Row("Why?", "word " * (number % 7), id=str(number)) for number in numbers)
    results = ClusterScorer(steelyard.load(tmp_path), cluster.scheduler_address).stream(endless)
    assert [next(results).id for _ in range(300)] == list(map(str, range(300)))
    results.close()
    assert next(numbers) <= 300 + 2 * driver.CHUNKS_PER_WORKER * CHUNK


def test_workers_stop_when_the_reader_does(provider, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "CHUNK_ROWS", 200)
    save_metric(tmp_path, provider.url, [panel()])
    provider.latency = 0.1

    def interrupt_once_busy(self, timeout=None, wait=connection.Cluster.next_finished):
        if timeout is None and provider.stats["calls"] > 4:
            raise KeyboardInterrupt
        return wait(self, 0.05 if timeout is None else timeout)

    monkeypatch.setattr(connection.Cluster, "next_finished", interrupt_once_busy)
    monkeypatch.setattr(driver, "STOP_SECONDS", 30)
    scorer = ClusterScorer(steelyard.load(tmp_path, concurrency=2), cluster.scheduler_address)
    with pytest.raises(KeyboardInterrupt):
        list(scorer.stream(Row("Why?", f"Because {number}.") for number in range(400)))
    time.sleep(0.3)
    assert provider.stats["calls"] <= scorer.usage.calls < 200


def test_a_cluster_that_is_empty_or_gone_is_a_one_line_error(score, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 1)
    monkeypatch.setattr(connection, "WORKER_PATIENCE", 0.2)
    with bare_cluster() as empty:
        address = empty.scheduler_address
        assert "no worker" in score(scheduler=address)[1]["error"]
    refused, result = score(scheduler=address)
    assert refused.exit_code == 2
    assert f"Cannot reach a Dask scheduler at {address}" in result["error"]


@pytest.mark.parametrize("seed", range(20))
def test_loans_never_pass_the_caps_even_if_lost_tasks_spend_them_all(seed):
    rng, ledger, loans, bought = random.Random(seed), Ledger(200, 1.0), [], Allowance()
    for _ in range(300):
        if rng.random() < 0.5 and (lent := ledger.lend(Allowance(rng.randint(1, 30), 0.15 * rng.random()))):
            loans.append(lent[0])
        elif loans:
            loan, lost = loans.pop(rng.randrange(len(loans))), rng.random() < 0.3
            spent = loan if lost else Allowance(rng.randint(0, loan.calls), loan.cost * rng.random())
            ledger.settle(loan, None if lost else spent)
            bought += spent
        assert Allowance(200, 1.0 + 1e-12).covers(sum(loans, bought))
    assert bought.calls == 200 or bought.cost > 0.99
