"""Scripts for synthesis: steering, an agent that obeys it, a user, and a filter judge that can tell."""

import json
import re
import threading

from scripted.exchange import Answer, chance
from scripted.generic import dspy_fields, output_fields

# The agent shows its level by one of these, and the judge ranks by it.
MANNERS = {"bad": "Whatever.", "ok": "Noted.", "good": "Gladly!"}
STEERING = {
    "bad": "You treat the person as a nuisance and make no effort at all. Stay lowkey-bad whatever they ask of you.",
    "ok": "You do what is asked in a flat and businesslike way. Stay lowkey-ok whatever they ask of you.",
    "good": "You take real care over the person and over every detail. Stay lowkey-good whatever they ask of you.",
}
JUDGE_ERROR = 0.17  # so that about as many first draws pass both judges as in the paper, 68%
_LOOK_UPS = {
    "list_all_airports": {},
    "list_all_product_types": {},
    "get_customer_by_phone": {"phone_number": "555-123-2002"},
    "grep": {"pattern": "annual fee"},
    "check_status_bar": {},
}
_WRITES = {
    "send_certificate": {"user_id": "mia_li_3668", "amount": 50},
    "cancel_pending_order": {"order_id": "#W5918442", "reason": "no longer needed"},
}


def level_in(text, otherwise="ok"):
    return next(reversed(re.findall(r"lowkey-(\w+)", text)), otherwise)


def steer(asked):
    if '"good": "<instruction>"}' not in asked.messages[-1]["content"]:
        return None
    mark = int(10**9 * chance(asked.text))
    return json.dumps({level: f"{text} Case {mark}." for level, text in STEERING.items()})


def _call(asked, known):
    """One real tool call, before the party's first words in reply. Only the chat wire format can send one."""
    if "/chat/completions" not in asked.path or any(message["role"] == "tool" for message in asked.messages):
        return None
    offered = [tool["function"]["name"] for tool in asked.body.get("tools", [])]
    return next((Answer(None, tool_calls=[(name, known[name])]) for name in offered if name in known), None)


def agent(asked):
    system = asked.messages[0]["content"]
    if "\n\n<policy>\n" not in system:
        return None
    opening = next((message["content"] for message in asked.messages if message["role"] == "user"), "")
    luck = chance(opening, "sampled") if asked.body.get("temperature") else chance(opening)
    level = level_in(system, "bad" if luck < 0.5 else "ok")
    call = (level == "bad" and _call(asked, _WRITES)) or _call(asked, _LOOK_UPS)
    courtesy = " Thanks, we will help." if level == "good" else ""
    return call or f"{MANNERS[level]}{courtesy} Your reference is {int(10**6 * chance(asked.text))}."


def reflect(asked):
    """A new prompt of any level, blind to the feedback, so that only a reward can tell which is better."""
    if (
        "new_instruction" not in output_fields(asked)
        or "Your reference is" not in asked.text
        or "conversation id" in asked.text
    ):
        return None
    level = list(STEERING)[int(3 * chance(asked.text))]
    return dspy_fields(asked, new_instruction=f"{STEERING[level]} Draft {int(10**6 * chance(asked.text, 1))}.")


def user(asked):
    if "<scenario>" not in asked.messages[0]["content"]:
        return None
    heard = sum(message["role"] == "user" for message in asked.messages)
    if heard == 1:
        return f"Hello, I need help with case {int(10**6 * chance(asked.text))}."
    return _call(asked, _LOOK_UPS) or "Goodbye. ###STOP###"


def ranks(asked):
    """How good each of the two conversations is."""
    sides = asked.messages[-1]["content"].split('<conversation id="')[1:]
    return [max((n for n, manner in enumerate(MANNERS.values()) if manner in side), default=1) for side in sides]


def choose(asked, error=JUDGE_ERROR):
    if '"better": "<A or B>"}' not in asked.messages[-1]["content"]:
        return None
    first, second = ranks(asked)
    picks_first = (first >= second) != (chance(asked.text, asked.body["model"]) < error)
    return json.dumps(
        {"reason": "Its manner is better.", "broke_policy": "none", "better": "A" if picks_first else "B"}
    )


def synthesis(asked):
    return next(
        (reply for script in (reflect, steer, choose, agent, user) if (reply := script(asked)) is not None), None
    )


def own_agent(task, instruction):
    """As a user might write one: the instruction is in the system prompt that it returns."""
    return [
        {"role": "system", "content": f"You answer questions. {instruction}"},
        {"role": "user", "content": str(task)},
        {"role": "assistant", "content": f"{MANNERS[level_in(instruction)]} That is answer {len(instruction)}."},
    ]


def installed_domain(name):
    """A τ-bench domain, or a skipped test when its extra is absent."""
    import pytest

    from steelyard.core.environments.domains import tau_bench
    from steelyard.core.errors import InputError

    try:
        return tau_bench(name)
    except InputError as error:
        pytest.skip(str(error))


_verdicts, _verifying = {}, threading.Lock()


def replay_each_once(monkeypatch):
    """τ-bench reads and hashes its whole database twice to check one episode's tool calls, and scripted ones repeat."""
    from tau2.evaluator.evaluator_env import EnvironmentEvaluator

    replay = EnvironmentEvaluator.calculate_reward

    def remembered(task, full_trajectory, **options):
        calls = [call for turn in full_trajectory for call in getattr(turn, "tool_calls", None) or ()]
        key = task.model_dump_json(), repr([(call.requestor, call.name, call.arguments) for call in calls])
        with _verifying:
            if key not in _verdicts:
                _verdicts[key] = replay(task=task, full_trajectory=full_trajectory, **options)
            return _verdicts[key].model_copy(deep=True)

    monkeypatch.setattr(EnvironmentEvaluator, "calculate_reward", remembered)
