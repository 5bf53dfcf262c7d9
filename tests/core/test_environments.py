import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from steelyard.core.environments import domains
from steelyard.core.environments.conversation import Scene, converse
from steelyard.core.environments.own import FunctionEnvironment
from steelyard.core.environments.protocol import Environment, Episode
from steelyard.core.errors import InputError
from steelyard.core.lm.failures import BudgetReached, CallFailed
from steelyard.core.rows import Message, ToolCall

from scripted.agents import installed_domain


def says(*replies):
    """A speaker that goes through `replies`, repeats the last, and keeps what it was shown."""

    def speak(view):
        speak.views.append(view)
        reply = replies[min(len(speak.views), len(replies)) - 1]
        if isinstance(reply, Exception):
            raise reply
        return Message("assistant", reply) if isinstance(reply, str) else Message("assistant", tool_calls=(reply,))

    speak.views = []
    return speak


def scene(failing=False):
    def execute(party, call):
        return Message("tool", f"{party}'s result", tool_call_id=call.id, is_error=failing)

    return Scene("POLICY", (), "SCENARIO", (), "Hi", ("###STOP###",), execute)


def test_each_party_sees_only_its_own_tools_and_brief():
    agent, user = says(ToolCall("find", {}), "Found.", "Bye."), says(ToolCall("look", {}), "Help.", "###STOP###")
    episode = converse(scene(), agent, user, "STEER", 30)
    assert episode.ending == "finished"
    assert [turn.role for turn in episode.messages] == [
        "assistant",
        "user",
        "tool",
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]
    for speaker, own, hidden in ((agent, "assistant's", "user's SCENARIO look"), (user, "user's", "POLICY STEER find")):
        assert own in repr(speaker.views[-1])
        assert not any(word in repr(speaker.views) for word in hidden.split())
    assert "STEER" not in repr(episode)


def test_an_episode_ends_at_the_cap_or_after_ten_tool_errors():
    capped = converse(scene(), says("More?"), says("More."), "", 6)
    assert (capped.ending, len(capped.messages)) == ("step_limit", 7)
    failing = converse(scene(failing=True), says(ToolCall("find", {})), says("Help."), "", 100)
    assert (failing.ending, sum(turn.is_error for turn in failing.messages)) == ("too_many_errors", 10)


def test_a_failed_call_crashes_one_episode_and_a_cap_stops_them_all():
    episode = converse(scene(), says(CallFailed("no reply")), says("Help."), "", 9)
    assert (episode.ending, episode.error) == ("crashed", "the agent's model: no reply")
    with pytest.raises(BudgetReached):
        converse(scene(), says("Yes?"), says(BudgetReached("cap")), "", 9)


@pytest.mark.parametrize("name", domains.DOMAINS)
def test_the_verifier_passes_gold_actions_and_fails_idleness(name):
    environment = installed_domain(name)
    assert isinstance(environment, Environment)
    assert len(environment.tasks) == {"airline": 50, "banking_knowledge": 97}.get(name, 114)
    task = environment.tasks[7]
    gold = environment.replay_gold(task)
    assert environment.reward(task, gold) == 1
    assert environment.reward(task, Episode((Message("assistant", "Hi"),))) == 0
    assert environment.reward(task, Episode(gold.messages, "step_limit")) == 0
    assert environment.reward(task, Episode(gold.messages, "crashed")) is None


@pytest.mark.parametrize(
    ("name", "read", "write"),
    [
        (
            "retail",
            ToolCall("get_order_details", {"order_id": "#W5918442"}),
            ToolCall("cancel_pending_order", {"order_id": "#W5918442", "reason": "no longer needed"}),
        ),
        (
            "banking_knowledge",
            ToolCall("get_user_information_by_id", {"user_id": "123"}),
            ToolCall("change_user_email", {"user_id": "123", "new_email": "new@example.com"}),
        ),
    ],
)
def test_concurrent_episodes_each_have_their_own_state(name, read, write):
    environment = installed_domain(name)

    def results(_):
        episode = environment.run(environment.tasks[0], says(read, write, read, "Done."), says("Go.", "###STOP###"))
        return [turn.content for turn in episode.messages if turn.role == "tool"]

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(results, range(4))
    assert first[0] != first[2]
    assert others == [first] * 3


def test_our_loop_gives_the_same_conversation_as_tau_benchs_orchestrator():
    environment = installed_domain("telecom")
    from tau2.orchestrator.orchestrator import Orchestrator

    from steelyard.core.environments.conversation import with_parties
    from steelyard.core.environments.tau import _their_message

    class Replaying:
        def __init__(self, turns):
            self.turns = iter(turns)

        def generate_next_message(self, message, state):
            return _their_message(*next(self.turns)), state

        get_init_state = is_stop = stop = lambda *_, **__: None

    task = environment.tasks[40]
    for cap in (100, 4):
        user = says(ToolCall("check_status_bar", {}), "Help.", ToolCall("toggle_airplane_mode", {}), "###STOP###")
        ours = environment.run(task, says(ToolCall("nothing", {}), "Toggle it."), user, max_steps=cap)
        turns = [(party, turn) for party, turn in with_parties(ours.messages[1:]) if turn.role != "tool"]
        agent, user = (Replaying([said for said in turns if said[0] == party]) for party in ("assistant", "user"))
        record = environment._records[task.id]
        theirs = Orchestrator("telecom", agent, user, environment._build(), record, max_steps=cap).run()
        assert [(m.role, m.content or "") for m in theirs.messages] == [(m.role, m.content) for m in ours.messages]
        assert (theirs.termination_reason == "max_steps") == (ours.ending == "step_limit") == (cap == 4)


def test_a_huge_power_is_a_tool_error():
    environment = installed_domain("retail")
    agent = says(ToolCall("calculate", {"expression": "9**9**9**9"}), ToolCall("calculate", {"expression": "2*3"}), "6")
    episode = environment.run(environment.tasks[0], agent, says("Go.", "###STOP###"))
    assert [(turn.is_error, turn.content[:5]) for turn in episode.messages if turn.role == "tool"] == [
        (True, "Error"),
        (False, "6.0"),
    ]


def test_loading_tau_bench_changes_no_setting_and_prints_nothing(tmp_path):
    installed_domain("retail")
    (tmp_path / ".env").write_text("PLANTED=1\n")
    code = """
import gc, os
gc.disable()  # it would take a quarter of the time that these imports do
from steelyard.core.environments.domains import import_litellm, tau_bench
litellm = import_litellm()
os.environ.pop("PLANTED", None)
environment = tau_bench("retail")
environment.replay_gold(environment.tasks[0])
assert not litellm.drop_params and "PLANTED" not in os.environ
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=os.environ, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_missing_extra_or_unknown_domain_names_the_fix(monkeypatch):
    with pytest.raises(InputError, match="airline, retail"):
        domains.tau_bench("hotel")
    monkeypatch.setattr(domains, "_installed", lambda module: False)
    with pytest.raises(InputError, match=r"pip install .*inspect-evals"):
        domains._load.__wrapped__("banking_knowledge")


async def replies_later(task, instruction):
    return f"Done: {task}"


def test_an_own_agent_may_be_async_and_return_only_its_reply():
    environment = FunctionEnvironment(replies_later, ["Refund me."])
    assert isinstance(environment, Environment)
    episode = environment.run(environment.tasks[0])
    assert episode == Episode((Message("user", "Refund me."), Message("assistant", "Done: Refund me.")))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda task, instruction: 1 / 0, "ZeroDivisionError"),
        (lambda task, instruction: None, "no assistant message"),
        (lambda task, instruction: {"score": 1}, "must return chat messages"),
    ],
)
def test_an_own_agent_that_misbehaves_crashes_its_episode(function, cause):
    environment = FunctionEnvironment(function, ["Refund me."])
    episode = environment.run(environment.tasks[0])
    assert episode.ending == "crashed"
    assert cause in episode.error


def test_a_row_reaches_the_agent_whole_and_the_steering_only_as_its_task(tmp_path):
    row = {"id": 7, "Question": "Where is it?", "answer": "GOLD"}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(row) + "\n")
    environment = FunctionEnvironment(lambda task, instruction: task["answer"], tmp_path / "tasks.jsonl")
    (task,) = environment.tasks
    assert (task.id, task.description) == ("7", "Where is it?")
    assert environment.run(task).messages[-1].content == "GOLD"


@pytest.mark.parametrize(
    ("function", "tasks", "message"),
    [
        (lambda task: "", ["a"], "two arguments"),
        ("agent.py", ["a"], "FILE.py:FUNCTION"),
        ("absent.py:run", ["a"], "no file"),
        ("json:absent", ["a"], "defines no"),
        (replies_later, [" "], "no task"),
        (replies_later, [{"text": "a"}], "column named 'task'"),
        (replies_later, [{"id": 1, "task": "a"}, {"id": 1, "task": "b"}], "Two tasks"),
    ],
)
def test_a_wrong_agent_or_task_list_is_explained(function, tasks, message):
    with pytest.raises(InputError, match=message):
        FunctionEnvironment(function, tasks)


def test_sierras_package_is_explained_when_it_lacks_its_data_or_has_lowered_litellm(monkeypatch):
    installed_domain("airline")
    monkeypatch.setattr("steelyard.core.environments.tau.registry.get_tasks_loader", lambda name: lambda split: [])
    with pytest.raises(InputError, match="TAU2_DATA_DIR"):
        domains._from_tau2("airline")
    monkeypatch.setattr(domains, "version", lambda package: "1.82.6")
    with pytest.raises(InputError, match=r"-m pip install 'litellm"):
        domains._from_tau2("airline")
