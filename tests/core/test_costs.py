"""Prompt caching, reasoning and the dry run, against what the scripted provider billed."""

import functools

import dspy
import pytest

from steelyard.core.lm.backend import Price
from steelyard.core.lm.litellm_access import listed_price
from steelyard.core.lm.scheduled import judging
from steelyard.core.parallel import thread_pool
from steelyard.metric_bank.criteria import library
from steelyard.programs.judging.judges import Panel
from steelyard.programs.judging.prompts import STATED

from scripted.answers import answer
from scripted.exchange import Answer
from support import TASK, scripted_lm, some_rows

CLAUDE, REASONER = "anthropic/claude-sonnet-4-6", "openai/gpt-6-luna"


def long_panel(policy="Apologise once, then say what happens next and when. "):
    return Panel(f"{TASK} {policy * 100}", library()[:3], STATED)


def run(lm, rows, *panels):
    with dspy.context(lm=lm), judging(), thread_pool(8) as pool:
        for verdict in [pool.submit(panel.judge, row) for panel in panels or [long_panel()] for row in rows]:
            verdict.result()
    return lm.scheduler.usage


def estimate(lm, rows):
    panel = long_panel()
    with judging():
        return lm.estimate((functools.partial(panel.judge, row), panel.estimate(row)[1]) for row in rows)


@pytest.mark.parametrize("settings", [None, {}, {"engine": "litellm"}])
def test_each_prefix_is_written_to_claudes_cache_once_and_billed_as_anthropic_does(provider, settings):
    provider.caches_from, provider.latency = 1024, 0.05
    model = CLAUDE if settings is None else dspy.LM(CLAUDE, api_base=provider.origin, api_key="my-own-key", **settings)
    panels = long_panel(), long_panel("Name the order, and thank the customer for writing in. ")
    usage, billed = run(scripted_lm(provider, model, provider.origin), some_rows(6), *panels), provider.stats
    assert billed["cached_tokens"] == 5 * billed["cache_write_tokens"] > 0
    fresh = billed["prompt_tokens"] - billed["cached_tokens"] - billed["cache_write_tokens"]
    prompt = fresh + 0.1 * billed["cached_tokens"] + 1.25 * billed["cache_write_tokens"]
    assert usage.cost == pytest.approx((3 * prompt + 15 * billed["completion_tokens"]) / 1e6)


@pytest.mark.parametrize("route", ["openrouter/anthropic/claude-sonnet-4.6", "openai/claude-at-a-gateway", "dspy"])
def test_claude_is_marked_on_other_routes(provider, route):
    mine = dspy.LM("openrouter/anthropic/claude-sonnet-4.6", api_base=provider.url, api_key="my-own-key")
    run(scripted_lm(provider, mine if route == "dspy" else route), some_rows(1))
    assert "cache_control" in str(provider.requests[0].body["messages"][0])


@pytest.mark.parametrize(
    ("model", "chosen", "sent"),
    [
        (REASONER, None, "low"),
        (REASONER, "high", "high"),
        ("openai/gpt-5.4-mini", None, None),  # it reasons only when asked
        ("openai/gpt-4.1-mini", "high", None),
        ("openai/scripted", "high", "high"),
    ],
)
def test_the_reasoning_effort_of_a_judge(provider, model, chosen, sent):
    run(scripted_lm(provider, model, reasoning_effort=chosen), some_rows(1))
    assert [asked.body.get("reasoning_effort") for asked in provider.requests] == [sent]


def test_the_default_effort_finds_replies_stored_without_one_and_a_chosen_effort_does_not(provider):
    scripted_lm(provider, REASONER)("Hi")
    assert "reasoning_effort" not in provider.requests[0].body
    with judging():
        for effort, calls in [(None, 1), ("low", 1), ("high", 2)]:
            scripted_lm(provider, REASONER, reasoning_effort=effort)("Hi")
            assert provider.stats["calls"] == calls


@pytest.mark.parametrize("model", [CLAUDE, REASONER, "openai/gpt-4.1-mini"])
def test_the_dry_run_is_within_a_quarter_allowing_for_the_store_caching_and_reasoning(provider, model):
    provider.caches_from = 1024
    provider.script = lambda asked: Answer(answer(asked), hidden_tokens=900 * (model == REASONER))
    rows, connected = some_rows(30), functools.partial(scripted_lm, provider, model, provider.origin)
    run(connected(), rows[:10])
    expected = estimate(connected(), rows)
    assert provider.stats["calls"] == 10
    provider.cached_prefixes.clear()
    spent = run(connected(), rows)
    assert (expected.calls, expected.saved_calls) == (spent.calls, spent.saved_calls) == (20, 10)
    assert expected.cost == pytest.approx(spent.cost, rel=0.25)
    assert expected.reasoning_tokens == spent.reasoning_tokens


def test_a_reasoning_model_that_has_never_been_called_is_assumed_to_reason(provider):
    low, high = (estimate(scripted_lm(provider, REASONER, reasoning_effort=e), some_rows(1)) for e in (None, "high"))
    assert 0 < low.reasoning_tokens < high.reasoning_tokens and low.cost < high.cost


def test_a_server_of_ones_own_costs_nothing(provider):
    assert scripted_lm(provider, "ollama_chat/anything", max_cost=0).info.price == Price(0, 0)
    assert scripted_lm(provider, "hosted_vllm/anything", "https://gpus.example.com/v1").info.price is None
    assert listed_price(REASONER).completion > 0
