"""What a program that already uses DSPy, litellm or several processes can rely on."""

import functools
import multiprocessing
import pickle

import dspy
import pytest
from dspy.clients.base_lm import GLOBAL_HISTORY
from dspy.utils.callback import BaseCallback

from steelyard import InputError
from steelyard.core.lm import scheduled
from steelyard.core.lm.litellm_access import import_litellm, is_customised
from steelyard.core.lm.options import Connector, LMOptions

from provider import Provider
from support import MODEL, judge_all, scripted_lm, some_rows

KEY = "a-secret-key"
DIRECT = {"logprobs": True}  # such a call does not pass through litellm


@pytest.fixture(autouse=True)
def litellm_as_it_was():
    """litellm copies a callback into lists of its own, and a router adds more."""
    settings = vars(import_litellm())
    lists = {name: list(value) for name, value in settings.items() if "callback" in name and isinstance(value, list)}
    yield
    settings.update(lists)


def connected(options, **roles):
    return options.connect(options.scheduler(), roles or {"judge": None})


def test_dspys_model_is_used_named_and_sees_each_call_once(provider, caplog):
    class Counting(BaseCallback):
        calls = 0

        def on_lm_start(self, call_id, instance, inputs):
            self.calls += 1

    mine, counting = dspy.LM(MODEL, api_base=provider.url, api_key=KEY), Counting()
    with dspy.context(lm=mine, callbacks=[counting]), dspy.track_usage() as tracker:
        lm = connected(LMOptions())["judge"]
        assert f"Using {MODEL}" in caplog.text and not provider.requests
        lm("Hi")
    assert counting.calls == len(mine.history) == 1 and GLOBAL_HISTORY[-1]["outputs"] == ["Hello."]
    assert tracker.get_total_tokens()[MODEL]["prompt_tokens"] == provider.stats["prompt_tokens"]


def test_history_is_bounded(provider, monkeypatch):
    monkeypatch.setattr(scheduled, "KEPT_HISTORY", 3)
    scheduled._history.clear()
    lm, before = scripted_lm(provider), len(GLOBAL_HISTORY)
    for _ in range(8):
        lm("Hi")
    assert len(lm.history) == len(GLOBAL_HISTORY) - before == 3


def test_litellms_aliases_apply(provider, monkeypatch):
    monkeypatch.setattr(import_litellm(), "model_alias_map", {"openai/judge": MODEL, "cheap": MODEL})
    for alias in ("openai/judge", "cheap"):
        judge_all(scripted_lm(provider, alias), some_rows(1))
    assert [asked.body["model"] for asked in provider.requests] == ["scripted"]


def test_litellms_callbacks_see_judging_even_when_set_late(provider, monkeypatch):
    lm, seen = scripted_lm(provider), []
    judge_all(lm, some_rows(1))
    monkeypatch.setattr(import_litellm(), "input_callback", [lambda details: seen.append(details["model"])])
    judge_all(lm, some_rows(2))
    assert seen == ["scripted"]


def test_litellm_is_bypassed_only_while_it_is_untouched(monkeypatch):
    litellm = import_litellm()
    assert not is_customised()
    original = litellm.acompletion
    monkeypatch.setattr(litellm, "acompletion", functools.wraps(original)(lambda **call: original(**call)))
    assert is_customised()


def test_a_litellm_router_can_be_the_model(provider):
    deployment = {"model": MODEL, "api_base": provider.url, "api_key": KEY}
    router = import_litellm().Router([{"model_name": "judges", "litellm_params": deployment}])
    assert connected(LMOptions(router))["judge"]("Hi") == ["Hello."]
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("scheduled_already", [False, True])
def test_pickled_options_hold_no_key_and_send_no_other_in_its_place(provider, monkeypatch, scheduled_already):
    monkeypatch.setenv("OPENAI_API_KEY", "key-for-openai-only")
    mine = dspy.LM(MODEL, api_base=provider.url, api_key=KEY)
    lm = scripted_lm(provider, mine) if scheduled_already else mine
    saved = pickle.dumps(LMOptions(lm, f"http://me:{KEY}@localhost/v1", max_calls=5))
    assert KEY.encode() not in saved and mine.kwargs["api_key"] == KEY
    assert connected(pickle.loads(saved))["judge"]("Hi") == ["Hello."]
    assert provider.requests[0].headers["authorization"] == "Bearer no-key"


@pytest.mark.parametrize("options", [{}, DIRECT])
def test_a_password_in_the_endpoint_is_sent_as_basic_authentication(provider, options):
    lm = scripted_lm(provider, api_base=provider.url.replace("//", "//me:secret@"))
    lm("Hi", **options)
    assert (provider.requests[0].headers["authorization"], lm.info.endpoint) == ("Basic bWU6c2VjcmV0", provider.url)


@pytest.mark.parametrize(("method", "options"), [("fork", {}), ("fork", DIRECT), ("spawn", DIRECT)])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_model_works_in_a_child_process_and_shares_the_store(provider, method, options):
    lm = scripted_lm(provider)
    lm("Before", **options)
    child = multiprocessing.get_context(method).Process(target=lm, args=("In the child",), kwargs=options)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
    lm("In the child", **options)
    lm("After", **options)
    assert provider.stats["calls"] == 3


def test_token_probabilities_can_be_read_apart_from_dspys_response(provider):
    provider.script = lambda asked: "4"
    lm = scripted_lm(provider)
    with scheduled.reading_tokens() as tokens:
        lm("Rate it.", logprobs=True, top_logprobs=3)
    assert [(token, set(top)) for token, top in tokens] == [("4", {"3", "4", "5"})]


def test_each_role_can_have_its_own_endpoint(provider):
    with Provider() as other:
        models = connected(LMOptions(MODEL, provider.url), a=None, b=f"{MODEL}@{other.url}", c="hosted_vllm/scripted")
        assert [lm.info.endpoint for lm in models.values()] == [provider.url, other.url, provider.url]
        models["b"]("Hi")
        assert (provider.stats["calls"], other.stats["calls"]) == (0, 1)


def test_a_saved_file_cannot_draw_a_key_to_its_endpoint(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for api_base, sent in [(None, "no-key"), (provider.url, KEY)]:
        options = LMOptions(api_base=api_base)
        Connector(options, options.scheduler()).judge(MODEL, provider.url)(f"Hi {sent}")
        assert provider.requests[-1].headers["authorization"] == f"Bearer {sent}"
    with pytest.raises(InputError, match="holds an endpoint"):
        Connector(LMOptions(), LMOptions().scheduler()).judge(f"{MODEL}@{provider.url}", None)
