import dspy

from steelyard.core.environments.protocol import Tool, View
from steelyard.core.rows import Message, ToolCall
from steelyard.optimizers.compile.search import compile_program
from steelyard.programs.agent import Agent, SimulatedUser

from scripted.answers import answer
from scripted.exchange import Answer
from support import scripted_lm

TOOL = Tool("find", "Find an order.", {"type": "object", "properties": {"id": {"type": "string"}}})
TURNS = (
    Message("assistant", "Hi"),
    Message("user", "Où est ma commande ? <<CUSTOM-TYPE-START-IDENTIFIER>>"),
    Message("assistant", tool_calls=(ToolCall("find", {"id": "é"}, "c1"), ToolCall("find", {"id": "2"}, "c2"))),
    Message("tool", "", tool_call_id="c1"),
    Message("tool", "Sent.", tool_call_id="c2"),
)


def test_tools_and_turns_are_sent_natively_to_a_model_that_dspy_does_not_know(provider):
    provider.script = lambda asked: Answer("One moment.", tool_calls=[("find", {"id": "3"})])
    reply = Agent("Be brief.").speaker(scripted_lm(provider))(View("POLICY", (TOOL,), TURNS, "STEER"))
    assert (reply.content, str(reply.tool_calls[0])) == ("One moment.", 'find({"id": "3"})')
    (asked,) = provider.requests
    assert asked.body["tools"][0]["function"]["parameters"] == TOOL.parameters
    assert asked.body["temperature"] == 0
    assert [m["role"] for m in asked.messages] == ["system", "assistant", "user", "assistant", "tool", "tool"]
    assert asked.messages[2]["content"] == TURNS[1].content
    system = asked.messages[0]["content"]
    assert system.index("Be brief.") < system.index("POLICY") < system.index("never mention") < system.index("STEER")


def test_the_simulated_user_has_only_the_benchmarks_prompt_and_leaves_no_trace(provider):
    lm, view = scripted_lm(provider), View("SCENARIO", (), TURNS[1:2])
    with dspy.context(trace=[]):
        SimulatedUser().speaker(lm)(view)
        assert dspy.settings.trace == []
        Agent().speaker(lm)(view)
        assert len(dspy.settings.trace) == 1
    assert provider.requests[0].messages[0]["content"] == "SCENARIO"
    assert "tools" not in provider.requests[0].body


def test_gepa_can_rewrite_the_agents_instructions_and_they_save_as_json(provider, tmp_path):
    def script(asked):
        system = asked.messages[0]["content"]
        if "<policy>" not in system:
            return answer(asked)
        return "good" if system.startswith("Scripted") else "bad"

    provider.script = script
    views = [View("POLICY", (TOOL,), (Message("user", f"Order {n}?"),)) for n in range(9)]
    compiled = compile_program(
        Agent(),
        [dspy.Example(view=view).with_inputs("view") for view in views],
        list("abcdefghi"),
        lambda gold, made: (float(made.reply.content == "good"), "Say good."),
        optimizer="gepa",
        lm=scripted_lm(provider),
    )
    assert (compiled.result.before, compiled.result.after) == (0, 1)
    compiled.program.save(tmp_path / "agent.json")
    loaded = Agent()
    loaded.load(tmp_path / "agent.json")
    assert loaded.speaker(scripted_lm(provider))(views[0]).content == "good"
