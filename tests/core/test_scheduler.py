import itertools
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from steelyard import BudgetReached, InputError, SteelyardError
from steelyard.core.lm.backend import ModelInfo, Price
from steelyard.core.lm.scheduled import replicate
from steelyard.core.lm.store import Store, call_key

from provider import Provider
from scripted.answers import answer
from scripted.exchange import Drop, Refusal, chance
from support import MODEL, judge_all, scripted_lm, some_rows, values


def test_a_fifth_of_calls_failing_changes_no_result(provider):
    with Provider() as steady:
        clean = values(judge_all(scripted_lm(steady), some_rows(60)))
    faults = [Refusal(429, "Slow down", headers={"Retry-After": 0}), Refusal(500, "Oops"), Refusal(503, "Busy"), Drop]
    numbers = itertools.count()
    provider.script = lambda asked: faults[n % 4] if chance(n := next(numbers)) < 0.2 else answer(asked)
    lm = scripted_lm(provider)
    assert values(judge_all(lm, some_rows(60))) == clean
    assert lm.scheduler.usage.calls == provider.stats["calls"] > 65


def test_concurrency_falls_to_what_the_provider_allows(provider):
    provider.latency = 0.05
    busy = Refusal(429, "Rate limit reached", "rate_limit_exceeded")
    provider.script = lambda asked: busy if provider.stats["active"] > 3 else answer(asked)
    verdicts = judge_all(scripted_lm(provider, concurrency=16), some_rows(80))
    assert None not in itertools.chain(*values(verdicts))
    assert provider.stats["calls"] < 80 * 1.6


def test_the_concurrency_limit_holds(provider):
    provider.latency = 0.1
    judge_all(scripted_lm(provider, concurrency=3), some_rows(18))
    assert 2 <= provider.stats["most_active"] <= 3


@pytest.mark.parametrize("model", [MODEL, "anthropic/claude-scripted"])
def test_retry_after_is_obeyed(provider, model):
    times = []

    def script(asked):
        times.append(time.monotonic())
        return Refusal(429, "Slow down", headers={"Retry-After": 1}) if len(times) == 1 else "Hello."

    provider.script = script
    assert scripted_lm(provider, model, provider.origin)("Hi") == ["Hello."]
    assert times[1] - times[0] >= 1


def test_a_call_that_hangs_is_timed_out_and_retried(provider):
    provider.script = lambda asked: "Hello." if len(provider.requests) > 1 or provider.stopping.wait(60) else Drop
    assert scripted_lm(provider, timeout=2)("Hi") == ["Hello."]
    assert provider.stats["calls"] == 2


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (Refusal(401, "Incorrect API key provided", "invalid_api_key"), "Set OPENAI_API_KEY"),
        (Refusal(429, "You exceeded your current quota.", "insufficient_quota"), "Add credit"),
        (Refusal(400, "Your credit balance is too low to access the API."), "Add credit"),
        (Refusal(404, "The model `x` does not exist", "model_not_found"), "Check `lm`"),
    ],
)
def test_a_hopeless_call_stops_the_run_at_once(provider, refusal, advice):
    provider.script = lambda asked: refusal
    with pytest.raises(SteelyardError, match=advice):
        judge_all(scripted_lm(provider, concurrency=2), some_rows(40))
    assert provider.stats["calls"] <= 4


def test_an_address_where_nothing_listens_is_named(provider):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        with pytest.raises(SteelyardError, match=f"Cannot reach {MODEL} at {url}"):
            judge_all(scripted_lm(provider, api_base=url), some_rows(3))


def test_identical_calls_in_flight_are_merged(provider):
    provider.latency = 0.3
    lm = scripted_lm(provider)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lm, ["Hi"] * 6)) == [["Hello."]] * 6
    assert (provider.stats["calls"], lm.scheduler.usage.saved_calls) == (1, 5)


def test_the_store_tells_apart_endpoint_model_parameters_and_replicate(provider):
    lm = scripted_lm(provider)
    lm("Hi")
    scripted_lm(provider)("Hi")
    assert provider.stats["calls"] == 1
    scripted_lm(provider, "openai/other")("Hi")
    scripted_lm(provider, api_base=f"{provider.origin}/v2")("Hi")
    lm("Hi", temperature=0.5)
    lm("Hi", rollout_id=7)
    for _ in range(2):
        with replicate(1):
            lm("Hi")
    assert provider.stats["calls"] == 6


def test_an_invalid_reply_is_not_stored(provider):
    provider.script = lambda asked: "I would rather not say."
    assert values(judge_all(scripted_lm(provider), some_rows(1))) == [[None] * 3]
    provider.script = answer
    assert None not in values(judge_all(scripted_lm(provider), some_rows(1)))[0]


def test_max_calls_is_never_passed_and_the_run_resumes(provider):
    provider.latency = 0.05
    with pytest.raises(BudgetReached, match="`max_calls` 25"):
        judge_all(scripted_lm(provider, max_calls=25), some_rows(40))
    assert provider.stats["calls"] == 25
    judge_all(scripted_lm(provider, max_calls=15), some_rows(40))
    assert provider.stats["calls"] == 40


def test_a_cap_below_one_call_says_to_raise_it_and_not_to_try_again(provider):
    with pytest.raises(BudgetReached, match=r"One call could cost .* Raise it\.$"):
        scripted_lm(provider, max_cost=1e-6, price=(1.0, 4.0))("Hello", max_tokens=50)
    assert provider.stats["calls"] == 0


def test_max_cost_is_never_passed_and_mostly_used(provider):
    provider.latency = 0.02
    lm = scripted_lm(provider, max_cost=0.02, price=(1.0, 4.0))
    with pytest.raises(BudgetReached, match="`max_cost`"):
        judge_all(lm, some_rows(80))
    spent = Price(1.0, 4.0).of(provider.stats["prompt_tokens"], provider.stats["completion_tokens"])
    assert 0.016 < spent <= 0.02
    assert lm.scheduler.usage.cost == pytest.approx(spent)


def test_a_cost_cap_needs_a_price(provider):
    with pytest.raises(InputError, match="`price`"):
        scripted_lm(provider, max_cost=1)
    assert scripted_lm(provider, "openai/gpt-4o-mini", max_cost=1).info.price.completion == pytest.approx(0.6)


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_of_every_format_still_answers(tmp_path, version):
    saved = Path(__file__).parents[1] / "saved" / f"store-{version}.sql"
    with closing(sqlite3.connect(tmp_path / "store.sqlite")) as db:
        db.executescript(saved.read_text())
    call = {"messages": [{"role": "user", "content": "Rate this: é"}], "max_tokens": 5, "temperature": 0.0}
    key = call_key(ModelInfo("openai/scripted", endpoint="http://localhost:8000/v1"), call, 0)
    reply = Store(tmp_path / "store.sqlite").get(key)
    assert (reply.text, reply.tokens, reply.prompt_tokens) == ("4", (("4", {"4": -0.1, "5": -2.4}),), 12)


def test_a_damaged_store_is_named_and_left_alone(home, provider):
    (home / "store.sqlite").write_text("not a database, " * 100)
    with pytest.raises(SteelyardError, match=r"store\.sqlite cannot be used"):
        scripted_lm(provider)
    assert (home / "store.sqlite").read_text().startswith("not a database")
