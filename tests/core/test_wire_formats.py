"""Each provider's own request, reply and error shapes, through litellm on loopback."""

import dspy
import pytest

from steelyard import InputError, SteelyardError
from steelyard.core.lm.connect import connect
from steelyard.core.lm.litellm_access import import_litellm
from steelyard.core.lm.openai_chat import needs_no_translation
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import replicate
from steelyard.core.lm.scheduler import Scheduler
from steelyard.programs.judging.modes import find_mode
from steelyard.programs.judging.prompts import EXPECTED, STATED

from scripted.answers import answer
from scripted.exchange import Answer, Refusal
from support import TASK, judge_all, scripted_lm, some_rows, values

ROUTES = {
    "openai/scripted": ("/v1", "/v1/chat/completions"),
    "hosted_vllm/scripted": ("/v1", "/v1/chat/completions"),
    "openai/responses/scripted": ("/v1", "/v1/responses"),
    "anthropic/claude-scripted": ("", "/v1/messages"),
    "ollama_chat/scripted": ("", "/api/chat"),
    "ollama/scripted": ("", "/api/generate"),
}
every_route = pytest.mark.parametrize("model", ROUTES)


def lm_for(provider, model):
    return scripted_lm(provider, model, provider.origin + ROUTES[model][0])


def scores(lm, rows):
    return values(judge_all(lm, rows, find_mode(lm, TASK, rows)))


@every_route
def test_rows_are_judged_and_tokens_counted(provider, model):
    lm = lm_for(provider, model)
    assert all(0 <= value <= 1 for row in scores(lm, some_rows(3)) for value in row)
    assert {asked.path for asked in provider.requests} == {ROUTES[model][1]}
    usage = lm.scheduler.usage
    assert (usage.calls, usage.prompt_tokens) == (provider.stats["calls"], provider.stats["prompt_tokens"])


@every_route
@pytest.mark.parametrize("status", [429, 500, 529])
def test_a_passing_error_is_retried_by_the_scheduler_alone(provider, model, status):
    provider.script = lambda asked: Refusal(status, "Overloaded") if len(provider.requests) < 3 else "Hello."
    lm = lm_for(provider, model)
    assert lm("Hi") == ["Hello."]
    assert lm.scheduler.usage.calls == provider.stats["calls"] == 3


@every_route
@pytest.mark.parametrize(
    ("refusal", "cause"),
    [(Refusal(401, "invalid x-api-key"), "credentials"), (Refusal(404, "model 'scripted' not found"), "not found")],
)
def test_a_lasting_error_stops_the_run(provider, model, refusal, cause):
    provider.script = lambda asked: refusal
    with pytest.raises(SteelyardError, match=cause):
        lm_for(provider, model)("Hi")
    assert provider.stats["calls"] == 1


@every_route
def test_a_truncated_reply_is_given_more_room(provider, model):
    provider.script = lambda asked: Answer("word " * 300 + "end")
    assert lm_for(provider, model)("Hi", max_tokens=50)[0].endswith("end")
    assert [asked.room for asked in provider.requests] == [50, 4096]


def test_probabilities_are_the_same_whichever_client_reads_them(provider):
    short, plain = (lm_for(provider, model) for model in ("openai/scripted", "hosted_vllm/scripted"))
    assert values(judge_all(short, some_rows(3))) == values(judge_all(plain, some_rows(3))) != [[None] * 3] * 3


@pytest.mark.parametrize("model", ["openai/scripted", "openai/gpt-4o-mini"])
def test_the_short_way_sends_what_litellm_would(provider, model):
    for number, in_bulk in enumerate((True, False)):
        with replicate(number):
            connect(model, Scheduler(), api_base=provider.url, in_bulk=in_bulk)("Hi", temperature=0.0)
    short, through_litellm = provider.requests
    assert (short.path, short.body) == (through_litellm.path, through_litellm.body)


def test_litellm_keeps_the_calls_that_it_translates_or_is_set_up_to_see(provider, monkeypatch):
    assert not needs_no_translation("openai/o3-mini") and not needs_no_translation("openai/responses/scripted")
    monkeypatch.setattr(import_litellm(), "headers", {"x-team": "search"})
    judge_all(lm_for(provider, "openai/scripted"), some_rows(1))
    assert provider.requests[0].headers["x-team"] == "search"


def test_anthropic_is_told_what_to_cache_and_scores_out_of_100(provider):
    lm = lm_for(provider, "anthropic/claude-scripted")
    assert find_mode(lm, TASK, some_rows(1)) == STATED
    assert provider.requests[0].body["system"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("settings", [{}, {"model_type": "chat"}, {"model_type": "chat", "engine": "litellm"}])
def test_a_users_dspy_lm_is_used_as_configured(provider, settings):
    mine = dspy.LM("openai/scripted", api_base=provider.url, api_key="my-own-key", top_p=0.5, **settings)
    refusals = [Refusal(500, "Oops")]
    provider.script = lambda asked: refusals.pop() if refusals else answer(asked)
    lm = connect(mine, Scheduler())
    assert find_mode(lm, TASK, some_rows(1)) == EXPECTED
    assert None not in values(judge_all(lm, some_rows(2)))[1]
    last = provider.requests[-1]
    assert (last.headers["authorization"], last.body["top_p"]) == ("Bearer my-own-key", 0.5)
    assert lm.scheduler.usage.calls == provider.stats["calls"] == 4


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("openai/gpt-4o-mini", "Set OPENAI_API_KEY"),
        ("anthropic/claude-x", "Set ANTHROPIC_API_KEY"),
        ("zzz", "provider"),
    ],
)
def test_a_hosted_model_without_credentials_is_an_error(model, advice):
    with pytest.raises(InputError, match=advice):
        connect(model, Scheduler())


def test_api_base_is_not_given_another_providers_key(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-for-anthropic")
    roles = {"judge": None, "proposer": "anthropic/claude-x"}
    models = LMOptions("openai/scripted", provider.url).connect(Scheduler(), roles)
    assert (models["judge"].info.endpoint, models["proposer"].info.endpoint) == (provider.url, None)
