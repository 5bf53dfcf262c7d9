"""Faults that real providers have shown, each in several wordings."""

import itertools
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import dspy
import pytest

from steelyard import SteelyardError
from steelyard.core.environments.protocol import Tool, View
from steelyard.core.lm.failures import Fault, diagnose_body
from steelyard.core.rows import Message, Row
from steelyard.programs.agent import Agent
from steelyard.programs.judging.prompts import STATED

from scripted import wire
from scripted.answers import answer
from scripted.exchange import Answer, Bill, Drop, Raw, Refusal
from support import MODEL, judge_all, scripted_lm, some_rows, values

CLAUDE = "anthropic/claude-scripted"
OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def completion(**choice):
    return {
        "id": "x",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, **choice}],
    }


def lm_for(provider, route):
    if route == "dspy":
        return scripted_lm(provider, dspy.LM(MODEL, model_type="chat", api_base=provider.url, api_key="my-own-key"))
    return scripted_lm(provider, route, provider.origin if route == CLAUDE else provider.url)


@pytest.mark.parametrize(
    ("kind", "status", "message"),
    [
        (Fault.RATE_LIMIT, 429, f"{OVER_QUOTA} {'See the guide. ' * 40} Please retry in 7.5s."),
        (Fault.RATE_LIMIT, 429, f"{OVER_QUOTA} quotaId: GenerateRequestsPerMinutePerProject"),
        (Fault.RATE_LIMIT, 429, "Resource has been exhausted (e.g. check quota)."),
        (Fault.RATE_LIMIT, 429, "Over 30,000 input tokens per minute. Reduce the prompt length, or try again later."),
        (Fault.RATE_LIMIT, 429, "Tokens per min (TPM): Limit 6000, Used 5900, Requested 400."),
        (Fault.RATE_LIMIT, 429, "Too many tokens, please wait before trying again."),
        (Fault.QUOTA, 429, OVER_QUOTA),
        (Fault.QUOTA, 429, f"{OVER_QUOTA} Please retry in 36s. quotaId: GenerateRequestsPerDayPerProject"),
        (Fault.QUOTA, 400, "You have reached your specified API usage limits."),
        (Fault.OVERFLOW, 429, "Request too large for m in organization o on tokens per min (TPM)."),
        (Fault.OVERFLOW, 429, "Rate limit on tokens per minute: Limit 6,000, Requested 7,200."),
        (Fault.OVERFLOW, 413, "Over the TPM limit, please reduce your message size and try again."),
        (Fault.FILTERED, 400, "The prompt triggered the content management policy."),
        (Fault.FILTERED, 403, 'This model requires moderation. Your input was flagged for "violence".'),
        (Fault.FILTERED, 400, "Output blocked by content filtering policy"),
        (Fault.CREDENTIALS, 403, "Your API key does not have permission to use this model."),
        (Fault.REJECTED, 500, "Conversation roles must alternate user/assistant/user/assistant"),
        (Fault.TRANSIENT, None, "The upstream provider is overloaded."),
    ],
)
def test_an_error_is_known_by_its_kind(kind, status, message):
    assert diagnose_body({"message": message}, status).kind is kind


@pytest.mark.parametrize("route", [MODEL, "hosted_vllm/scripted", "dspy", CLAUDE])
def test_refused_rows_are_unscored_once_and_the_run_goes_on(provider, route):
    refusals = [Refusal(400, "Violates our usage policy"), Refusal(403, "No."), Answer("", filtered=True)]
    if route != CLAUDE:
        refusals += [Raw(completion(message={"role": "assistant", "refusal": "I can't."}, finish_reason="stop"))]
    provider.script = lambda asked: (
        next((refusal for place, refusal in enumerate(refusals) if f"ticket0x{place}." in asked.text), None)
        or answer(asked)
    )
    verdicts = judge_all(lm_for(provider, route), some_rows(8), STATED)
    errors = [verdict.scores["faithfulness"].error for verdict in verdicts]
    assert all("refused" in error for error in errors[: len(refusals)]) and not any(errors[len(refusals) :])
    assert provider.stats["calls"] == 8


def test_a_403_for_every_call_stops_the_run(provider):
    provider.script = lambda asked: Refusal(403, "Forbidden")
    with pytest.raises(SteelyardError, match="refused the credentials"):
        judge_all(scripted_lm(provider, concurrency=4), some_rows(40))
    assert provider.stats["calls"] <= 12


@pytest.mark.parametrize("route", [MODEL, "hosted_vllm/scripted", "dspy"])
def test_an_error_in_a_reply_of_status_200_is_that_error(provider, route):
    errors = [{"message": "Slow down", "code": 429}, {"message": "Provider is overloaded"}]
    provider.script = lambda asked: Raw({"error": errors.pop()}) if errors else answer(asked)
    assert None not in values(judge_all(lm_for(provider, route), some_rows(1)))[0]
    provider.script = lambda asked: Raw({"error": {"message": "Insufficient credits", "code": 402}})
    with pytest.raises(SteelyardError, match="out of quota"):
        judge_all(lm_for(provider, route), some_rows(2))


def test_a_request_over_the_minutes_allowance_is_shortened(provider):
    refusal = Refusal(429, "Request too large on tokens per min (TPM): Limit 900, Requested 2000.")
    provider.script = lambda asked: refusal if len(asked.text) > 6000 else answer(asked)
    (verdict,) = judge_all(scripted_lm(provider), [Row("word " * 1500, "Thanks.")])
    assert verdict.shortened and verdict.scores["faithfulness"].value is not None and provider.stats["calls"] == 2


@pytest.mark.parametrize("message", ["System role not supported", "Developer instruction is not enabled for gemma"])
def test_a_model_with_no_system_role_gets_the_instructions_from_the_user(provider, message):
    provider.script = lambda asked: Refusal(400, message) if asked.messages[0]["role"] == "system" else "Hello."
    lm = scripted_lm(provider)
    for question in ("One?", "Two?"):
        Agent().speaker(lm)(View("Be kind.", (), (Message("user", question),)))
    assert provider.stats["calls"] == 3 and "Be kind." in provider.requests[-1].text


def test_a_conversation_is_made_to_open_with_the_user(provider):
    refusal = Refusal(400, "Conversation roles must alternate user/assistant/user/assistant/...")
    provider.script = lambda asked: refusal if asked.messages[1]["role"] == "assistant" else "Hello."
    Agent().speaker(scripted_lm(provider))(View("", (), (Message("assistant", "Hi!"), Message("user", "Help."))))
    assert [turn["role"] for turn in provider.requests[-1].messages] == ["system", "user", "assistant", "user"]


@pytest.mark.parametrize("route", [MODEL, "hosted_vllm/scripted"])
def test_blocks_infinities_and_lone_surrogates_are_read(provider, route):
    def script(asked):
        body = wire.OpenAIChat().write(asked, Answer(answer(asked)), Bill(10, 10))
        choice = body["choices"][0]
        text = choice["message"]["content"] + " \ud83d"
        choice["message"]["content"] = [{"type": "thinking", "thinking": "1"}, {"type": "text", "text": text}]
        body = json.loads(json.dumps(body))
        for entry in (body["choices"][0]["logprobs"] or {"content": []})["content"]:
            entry["top_logprobs"].append({"token": "1", "logprob": float("-inf"), "bytes": None})
        return Raw(body)

    provider.script = script
    lm = lm_for(provider, route)
    assert None not in values(judge_all(lm, some_rows(1)))[0] + values(judge_all(lm, some_rows(1), STATED))[0]
    assert provider.stats["calls"] == 3  # litellm fails on one, and is then bypassed


def test_no_row_is_lost_when_only_some_hosts_give_probabilities(provider):
    numbers = itertools.count()

    def script(asked):
        asked.wants_logprobs = next(numbers) % 3 == 2 and "ticket0x5." not in asked.text
        return answer(asked)

    provider.script = script
    lm = scripted_lm(provider, concurrency=1)
    assert None not in itertools.chain(*values(judge_all(lm, some_rows(6))))
    assert "their stated scores count" in lm.scheduler.notes[0]


def test_time_outs_lower_the_concurrency(provider):
    provider.script = lambda asked: (
        Drop if len(provider.requests) <= 8 and provider.stopping.wait(60) else answer(asked)
    )
    lm = scripted_lm(provider, concurrency=8, timeout=1)
    judge_all(lm, some_rows(8))
    assert lm.scheduler._limit.limit < 7


@pytest.mark.parametrize("route", [MODEL, CLAUDE, "dspy claude"])
def test_thinking_goes_back_with_its_tool_calls_in_a_resumed_run_too(provider, route):
    thinking = Answer(None, reasoning="Look it up first.", tool_calls=[("find", {"order": 1})])
    provider.script = lambda asked: thinking if len(asked.messages) == 2 else "Found."
    mine = dspy.LM(CLAUDE, api_base=provider.origin, api_key="my-own-key")
    tools, turns = (Tool("find", "Find an order.", {"type": "object", "properties": {}}),), (Message("user", "Where?"),)
    for result in ("Here.", "There."):
        speak = Agent().speaker(scripted_lm(provider, mine) if route == "dspy claude" else lm_for(provider, route))
        called = speak(View("", tools, turns))
        speak(View("", tools, (*turns, called, Message("tool", result, tool_call_id=called.tool_calls[0].id))))
        sent = json.dumps(provider.requests[-1].body["messages"])
        assert "Look it up first." in sent and (route == MODEL or "signed" in sent)
    assert provider.stats["calls"] == 3


@pytest.mark.parametrize("damage", ["{not json", "[1]", '{"text": 5}', b"\xff\xfe"])
def test_a_damaged_reply_is_asked_for_again(provider, home, damage):
    scripted_lm(provider)("Hi")
    with closing(sqlite3.connect(home / "store.sqlite")) as db, db:
        db.execute("UPDATE replies SET reply = ?", (damage,))
    assert scripted_lm(provider)("Hi") == scripted_lm(provider)("Hi") == ["Hello."]
    assert provider.stats["calls"] == 2


def test_two_runs_that_buy_the_same_call_say_so(provider, caplog):
    def script(asked):
        while provider.stats["calls"] < 2 and not provider.stopping.wait(0.01):
            pass
        return "Hello."

    provider.script = script
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda lm: lm("Hi"), [scripted_lm(provider), scripted_lm(provider)]))
    assert "both are paying" in caplog.text
