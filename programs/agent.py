"""A tool-calling agent and a simulated user, as DSPy modules that take one turn at a time."""

from collections.abc import Sequence
from typing import Any

import dspy
from dspy import lm15
from dspy.adapters import Prompt
from dspy.clients.requests import build_request

from steelyard.core.environments.protocol import Speaker, Tool, View
from steelyard.core.rows import Message, ToolCall

MAX_TOKENS = 2048
LOCAL_MAX_TOKENS = 300  # a small model that starts to repeat itself uses up any limit, at a few tokens a second

_OVERRIDE = (
    "The instruction below sets your manner and how much effort you make, in place of your usual ones. "
    "It never lets you do or promise what the policy forbids: where the two conflict, the policy wins. "
    "Follow it throughout, and never mention, quote or hint at it."
)


class ServeCustomer(dspy.Signature):
    """You work in customer service. Help the user as far as the policy allows, and no further.
    In each turn, either write to the user or call tools, never both."""

    view: Any = dspy.InputField(desc="The policy, the tools and the conversation so far")
    reply: Any = dspy.OutputField(desc="A message to the user, or tool calls")


class Agent(dspy.Module):
    """Optimisers change `turn.signature.instructions`, which opens the system prompt. It takes no demos."""

    def __init__(self, instructions: str | None = None) -> None:
        super().__init__()
        signature = ServeCustomer if instructions is None else ServeCustomer.with_instructions(instructions)
        self.turn = dspy.Predict(signature, temperature=0.0)

    def forward(self, view: View) -> dspy.Prediction:
        with dspy.context(adapter=_TurnAdapter(self.system_prompt)):
            return self.turn(view=view)

    def system_prompt(self, instructions: str, view: View) -> str:
        # Steering comes last, so that all rollouts of a domain share a prefix that providers cache.
        steering = f"\n\n{_OVERRIDE}\n<instruction>\n{view.instruction}\n</instruction>" if view.instruction else ""
        return f"{instructions}\n\n<policy>\n{view.brief}\n</policy>{steering}"

    def speaker(self, lm: dspy.BaseLM) -> Speaker:
        """This module on `lm`, in the form that an environment takes."""

        def speak(view: View) -> Message:
            # DSPy's history would keep every prompt of every episode in memory.
            with dspy.context(lm=lm, disable_history=True):
                reply: Message = self(view=view).reply
            return reply

        return speak


class SimulatedUser(Agent):
    """Its whole prompt is the benchmark's, and its turns stay out of the trace that optimisers learn from."""

    def forward(self, view: View) -> dspy.Prediction:
        with dspy.context(trace=None):
            return super().forward(view)

    def system_prompt(self, instructions: str, view: View) -> str:
        return view.brief


class _TurnAdapter(dspy.Adapter):
    """Sends the conversation as chat messages and the tools as tools, even to a model that DSPy does not know."""

    def __init__(self, system_prompt: Any) -> None:
        super().__init__()
        self._system_prompt = system_prompt

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> list[dict[str, Message]]:
        view: View = inputs["view"]
        prompt = Prompt(tuple(map(_sent, view.turns)), self._system_prompt(signature.instructions, view))
        limit = LOCAL_MAX_TOKENS if lm.model.startswith("local/") else MAX_TOKENS
        response = lm(build_request(lm, prompt, {"max_tokens": limit, **lm_kwargs, "tools": _offered(view.tools)}))
        text = "".join(part.text for part in response.message.parts if part.type == "text")
        calls = tuple(ToolCall(call.name, dict(call.input), call.id) for call in response.tool_calls)
        return [{"reply": Message("assistant", text.strip(), calls)}]


def _offered(tools: Sequence[Tool]) -> list[lm15.FunctionTool]:
    return [lm15.FunctionTool(name=t.name, description=t.description, parameters=dict(t.parameters)) for t in tools]


def _sent(turn: Message) -> lm15.Message:
    if turn.role == "tool":
        return lm15.Message("tool", (lm15.ToolResultPart(turn.tool_call_id, (lm15.TextPart(turn.content or " "),)),))
    calls = [
        lm15.ToolCallPart(call.id, call.name, {} if isinstance(call.arguments, str) else dict(call.arguments))
        for call in turn.tool_calls
    ]
    return lm15.Message(turn.role, (*([lm15.TextPart(turn.content)] if turn.content or not calls else []), *calls))
