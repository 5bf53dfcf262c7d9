"""Providers, and GPUs, say the same few things in many ways."""

import subprocess

import pytest
from dspy import lm15
from dspy.clients.lm15_boundary import request_kwargs

from steelyard import SteelyardError
from steelyard.core.lm import devices, scheduler
from steelyard.core.lm.failures import Fault, PromptTooLong, diagnose_body
from steelyard.core.lm.scheduled import judging

from scripted.answers import answer
from scripted.exchange import Raw, Refusal
from support import judge_all, scripted_lm, some_rows, values

WORDINGS = {
    Fault.OVERFLOW: [
        (400, "Range of input length should be [1, 30720]"),
        (400, "Your request exceeded model token limit: 8192"),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096"),
        (400, "The prompt (length 9000) is longer than the maximum model length of 8192."),
        (400, "max_tokens must be at least 1, got -512."),
        (413, "Tokens per minute limit exceeded."),
        (429, "This request needs 45,000 tokens, over your limit of 30,000 tokens per minute."),
    ],
    Fault.QUOTA: [
        (412, "Account acme is suspended."),
        (429, "Your prepayment credits are depleted. RESOURCE_EXHAUSTED"),
        (403, "Your account balance is insufficient"),
        (400, "Budget has been exceeded!"),
        (429, "Limited to 1000 calls / month."),
        (429, "Rate limit reached. Please try again in 1h2m3.5s."),
        (429, "余额不足"),
    ],
    Fault.RATE_LIMIT: [
        (429, "You exceeded your current quota. See https://example.com/docs/rate-limits."),
        (429, "You exceeded your current quota of 15 requests each minute."),
        (429, "Limit on requests per day reached. Please try again in 8.64s."),
        (403, "Concurrency limit exceeded"),
    ],
    Fault.FILTERED: [
        (400, "The request was blocked. Rephrase it and try again."),
        (403, "This violates our terms, as it holds a credential."),
        (403, 'Your input was flagged: "insufficient funds, rate limit per minute"'),
    ],
    Fault.REJECTED: [
        (400, "'temperature' does not support 0. Try again with the default."),
        (400, "Unknown parameter: 'safety_identifier'."),
        (400, "max_tokens is too large: 6000. This model supports at most 4096 completion tokens."),
        (500, "Only user and assistant roles are supported!"),
    ],
    Fault.CREDENTIALS: [(400, "API key expired."), (403, "The security token in the request is invalid.")],
    Fault.UNKNOWN_MODEL: [(400, "The model `old` has been decommissioned."), (400, "Model Not Exist")],
    Fault.TRANSIENT: [(503, "No healthy model endpoint: not found in the pool"), (424, "The model failed.")],
}


@pytest.mark.parametrize("kind", WORDINGS)
def test_each_wording_is_known_by_its_kind(kind):
    found = {message: diagnose_body({"message": message}, status).kind for status, message in WORDINGS[kind]}
    assert found == dict.fromkeys(found, kind)


@pytest.mark.parametrize(("said", "seconds"), [("try again in 1m3.5s.", 63.5), ("Retry in 450ms", 0.45)])
def test_a_wait_is_read_in_any_unit(said, seconds):
    assert diagnose_body([{"error": {"message": said}}], 429).retry_after == seconds


def test_a_quota_that_comes_back_within_a_minute_is_waited_for():
    assert diagnose_body("You exceeded your current quota.", 429, wait=20).kind is Fault.RATE_LIMIT
    assert diagnose_body("Slow down.", 429, wait=7200).kind is Fault.QUOTA


def test_a_routers_error_is_read_for_what_the_host_behind_it_said(provider):
    error = {"message": "Provider returned error", "code": 400, "metadata": {"raw": "temperature is unsupported"}}
    provider.script = lambda asked: Raw({"error": error}, 400) if "temperature" in asked.body else answer(asked)
    assert None not in values(judge_all(scripted_lm(provider), some_rows(1)))[0]


def test_the_providers_own_status_counts_where_litellm_changes_it(provider):
    provider.script = lambda asked: Refusal(413, "Too big.")
    with pytest.raises(PromptTooLong):
        scripted_lm(provider, "anthropic/claude-scripted", provider.origin)("Hi")


def test_an_error_of_status_200_is_read_in_any_shape(provider):
    provider.script = lambda asked: Raw({"status": {"number": 1008, "text": "insufficient balance"}})
    with pytest.raises(SteelyardError, match="out of quota"):
        judge_all(scripted_lm(provider), some_rows(1))


def test_a_rate_limit_that_never_lifts_is_announced_and_stops_the_run(provider, monkeypatch, caplog):
    monkeypatch.setattr(scheduler, "FIRST_PAUSE", 0)
    provider.script = lambda asked: Refusal(429, "Nicht jetzt.")
    with pytest.raises(SteelyardError, match=r"out of quota \(Nicht jetzt"):
        judge_all(scripted_lm(provider), some_rows(2))
    assert caplog.text.count("is limiting the rate") == 1


def test_a_row_that_is_always_rate_limited_does_not_stop_the_others(provider, monkeypatch):
    monkeypatch.setattr(scheduler, "FIRST_PAUSE", 0)
    provider.script = lambda asked: Refusal(429, "No.") if "ticket0x0." in asked.text else answer(asked)
    first, *others = values(judge_all(scripted_lm(provider, concurrency=2), some_rows(3)))
    assert set(first) == {None} and None not in others[0] + others[1]


def test_a_judges_call_is_what_dspy_would_send_when_its_options_change(provider):
    engine = scripted_lm(provider).engine
    for number, config in enumerate([lm15.Config(logprobs=5)] * 2 + [lm15.Config(temperature=0.0)]):
        request = lm15.Request("m", (lm15.Message.user(f"Row {number}"),), system=f"Rules {number}", config=config)
        with judging():
            assert engine._in_chat_format(request) == request_kwargs(request, "chat")


def test_a_gpu_is_given_up_for_any_error_that_the_cpu_does_not_have(monkeypatch):
    monkeypatch.setattr(devices, "_device", "cuda")
    monkeypatch.setattr(devices, "_moved", lambda model, place: place)

    def needs_a_compiler(place):
        if place == "cuda":
            raise subprocess.CalledProcessError(1, "gcc")
        return place

    with pytest.raises(ZeroDivisionError):
        devices.on_device(None, lambda place: 1 / 0)
    assert devices.device() == "cuda"
    assert devices.on_device(None, needs_a_compiler) == devices.device() == "cpu"
