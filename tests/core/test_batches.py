import functools
import json
import logging
import signal
import threading
import time
from pathlib import Path

import dspy
import httpx
import pytest

from steelyard import BudgetReached, InputError
from steelyard.core.lm import batch_apis, batches
from steelyard.core.lm.backend import Price
from steelyard.programs.judging.prompts import STATED

from provider import Provider
from scripted.answers import answer
from scripted.exchange import Drop, Refusal
from support import panel, rated, run, scripted_lm, some_rows, unlabelled, values, write_jsonl

both = pytest.mark.parametrize("model", ["openai/scripted", "anthropic/claude-scripted"])
shared_ssl_context = functools.cache(httpx.create_ssl_context)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(batches, "FIRST_POLL", 0.01)
    monkeypatch.setattr(batches, "GATHERING", 0.02)


@pytest.fixture(autouse=True)
def certificates_read_once(monkeypatch):
    """litellm makes a client for every poll, and each would take a fifth of a second to read them again."""
    monkeypatch.setattr("httpx._transports.default.create_ssl_context", shared_ssl_context)


def batch_lm(provider, model="openai/scripted", **options):
    url = provider.url if model.startswith("openai/") else provider.origin
    return scripted_lm(provider, model, url, price=(1.0, 4.0), batch=True, **options)


def scored(lm, rows):
    judge = panel(STATED)
    lm.prefetch(lambda: [judge.judge(row) for row in rows])
    with dspy.context(lm=lm):
        return values(map(judge.judge, rows))


def sizes(provider):
    return [len(batch.requests) for batch in provider.batches.submitted]


@both
def test_a_batch_gives_the_same_scores_at_half_the_price(provider, model):
    rows, lm = some_rows(40), batch_lm(provider, model)
    with Provider() as live:
        assert scored(lm, [*rows, rows[0]]) == scored(scripted_lm(live), [*rows, rows[0]])
    assert sizes(provider) == [40] and not provider.requests
    usage = lm.scheduler.usage
    full = Price(1.0, 4.0).of(provider.stats["prompt_tokens"], provider.stats["completion_tokens"])
    assert (usage.calls, usage.saved_calls, usage.cost) == (40, 1, pytest.approx(full / 2))


@both
def test_failed_and_expired_calls_go_in_the_next_batch_and_refused_ones_do_not(provider, model):
    faults = {"0x1.": Drop, "0x2.": Refusal(500, "Oops"), "0x3.": "I would rather not say."}

    def script(asked):
        if "ticket0x4." in asked.text:
            return Refusal(400, "Your prompt was flagged.")
        return next((faults.pop(mark) for mark in list(faults) if f"ticket{mark}" in asked.text), None) or answer(asked)

    provider.script = script
    verdicts = scored(batch_lm(provider, model), some_rows(8))
    assert [place for place, row in enumerate(verdicts) if None in row] == [4]
    assert sizes(provider) == [8, 3] and not provider.requests


@both
def test_an_interrupted_run_collects_its_batch_and_does_not_submit_it_again(provider, model, caplog):
    def interrupt():
        while "Submitted" not in caplog.text and not provider.stopping.is_set():
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    provider.batches.held = True
    caplog.set_level(logging.INFO, "steelyard")
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        scored(batch_lm(provider, model), some_rows(6))
    provider.batches.held = False
    assert all(None not in row for row in scored(batch_lm(provider, model), some_rows(8)))
    assert sizes(provider) == [6, 2]


@both
def test_a_batch_whose_receipt_was_lost_is_found(provider, model):
    provider.batches.lost_receipts = 1
    assert all(None not in row for row in scored(batch_lm(provider, model), some_rows(5)))
    assert sizes(provider) == [5]


@pytest.mark.parametrize("limit", [{"most_calls": 4}, {"most_bytes": 8000}])
def test_the_size_limits_hold(provider, monkeypatch, limit):
    monkeypatch.setattr(batch_apis._OpenAIBatches, *limit.popitem())
    scored(batch_lm(provider), some_rows(10))
    assert sum(sizes(provider)) == 10 and max(sizes(provider)) < 10


def test_batches_shrink_to_what_the_account_may_queue(provider):
    provider.batches.most_enqueued = 5
    lm = batch_lm(provider)
    assert all(None not in row for row in scored(lm, some_rows(10)))
    assert (sizes(provider), lm.scheduler.usage.calls) == ([10, 5, 5], 10)


@pytest.mark.parametrize("cap", [{"max_calls": 7}, {"max_cost": 0.004}])
def test_caps_hold_and_what_was_bought_is_kept(provider, cap):
    lm = batch_lm(provider, **cap)
    with pytest.raises(BudgetReached):
        scored(lm, some_rows(30))
    assert 0 < sum(sizes(provider)) == lm.scheduler.usage.calls <= cap.get("max_calls", 29)
    assert lm.scheduler.usage.cost <= cap.get("max_cost", 1)
    scored(batch_lm(provider), some_rows(30))
    assert sum(sizes(provider)) == 30


def test_a_reasoning_models_parameters_are_adapted_before_the_batch_is_sent(provider):
    scored(batch_lm(provider, "openai/gpt-6-luna"), some_rows(3))
    (batch,) = provider.batches.submitted
    body = next(iter(batch.requests.values()))
    assert body.keys() == {"model", "messages", "max_completion_tokens", "reasoning_effort"}


def test_a_users_dspy_lm_can_be_batched(provider):
    mine = dspy.LM("openai/scripted", api_base=provider.url, api_key="my-own-key", top_p=0.5)
    lm, judge = scripted_lm(provider, mine, batch=True), panel(STATED)
    lm.prefetch(lambda: [judge.judge(row) for row in some_rows(2)])
    assert [body["top_p"] for body in provider.batches.submitted[0].requests.values()] == [0.5, 0.5]


def test_a_provider_with_no_batch_api_is_refused_before_any_call(provider):
    with pytest.raises(InputError, match="`batch` works with"):
        scripted_lm(provider, "hosted_vllm/scripted", batch=True)


def test_score_makes_one_batch_at_the_cost_that_its_dry_run_gave(provider, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", unlabelled(rated(6)))
    metric = Path(__file__).parents[1] / "saved" / "metric-1"

    def usage(*flags):
        finished = run("score", metric, data, "--api-base", provider.url, "--price", "1,4", "--batch", "--json", *flags)
        return json.loads(finished.stdout)["usage"]

    expected, spent, left = usage("--dry-run"), usage(), usage("--dry-run")
    assert sizes(provider) == [spent["calls"]] and not provider.requests
    assert expected["cost"] == pytest.approx(spent["cost"], rel=0.25)
    assert (left["calls"], left["saved_calls"]) == (0, spent["calls"])
