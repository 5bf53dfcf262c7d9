"""τ-bench's banking_knowledge domain as ported in `inspect-evals`, for those without Sierra's own package."""

import json
from collections.abc import Coroutine, Sequence
from contextvars import Context
from types import SimpleNamespace
from typing import Any

from inspect_ai.model import ChatMessageAssistant
from inspect_ai.scorer import CORRECT, Target
from inspect_ai.tool import ToolCall as TheirCall
from inspect_ai.tool import ToolDef
from inspect_ai.util import Store
from inspect_ai.util._store import init_subtask_store
from inspect_evals.tau2.banking import agents, environment, scorer, user_tools, utils
from inspect_evals.tau2.common.scorer import get_default_agent_state
from inspect_evals.tau2.data_model.tasks import Task
from inspect_evals.tau2.utils import USER_SIMULATOR_GUIDELINES_WITH_TOOLS
from pydantic import validate_call

from steelyard.core.environments.benchmark import BenchmarkEnvironment
from steelyard.core.environments.conversation import Party, Scene, with_parties
from steelyard.core.environments.protocol import Tool
from steelyard.core.extras import install_command
from steelyard.core.rows import Message, ToolCall

_GREETING = "Hello, what can I do for you?"
_STOP_WORDS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")
_INSTANCE = "agent"


class BankingEnvironment(BenchmarkEnvironment):
    def __init__(self) -> None:
        listed = json.loads(utils.BANKING_TASKS_FILE.read_text(encoding="utf-8"))
        self._allowed = {task["id"]: task["user_tools"] for task in listed}
        toolkits = {
            "assistant": [ToolDef(tool) for tool in agents._get_agent_tools("grep")],
            "user": [ToolDef(make()) for make in user_tools.all_banking_user_tools],
        }
        self._functions = {
            (party, _name(tool)): validate_call(tool.tool) for party, tools in toolkits.items() for tool in tools
        }
        self._user_tools = [_described(tool) for tool in toolkits["user"]]
        policy, tools = agents._get_domain_policy("grep"), [_described(tool) for tool in toolkits["assistant"]]
        super().__init__("banking_knowledge", "inspect_evals", policy, tools, [_record(task) for task in listed])

    def _scene(self, record: Any) -> Scene:
        state, allowed = _fresh_state(record), self._allowed[record.id]
        return Scene(
            self.policy,
            tuple(self.tools),
            f"{USER_SIMULATOR_GUIDELINES_WITH_TOOLS}\n<scenario>\n{record.user_scenario}\n</scenario>",
            tuple(tool for tool in self._user_tools if allowed is None or tool.name in allowed),
            _GREETING,
            _STOP_WORDS,
            lambda party, call: state.run(self._execute, party, call),
        )

    def _execute(self, party: Party, call: ToolCall) -> Message:
        function = self._functions.get((party, call.name))
        if function is None:
            return Message("tool", f"Error: there is no tool {call.name!r}.", tool_call_id=call.id, is_error=True)
        try:
            return Message("tool", str(_result(function(**_arguments(call)))), tool_call_id=call.id)
        except Exception as error:  # noqa: BLE001 - as in τ-bench, whatever a tool raises is the caller's to read
            return Message("tool", f"Error: {error}", tool_call_id=call.id, is_error=True)

    def _verify(self, record: Any, turns: Sequence[Message]) -> float:
        return _fresh_state(record).run(self._score, record.model_copy(deep=True), turns)

    def _score(self, record: Any, turns: Sequence[Message]) -> float:
        made: dict[Party, list[Any]] = {"assistant": [], "user": []}
        for party, turn in with_parties(turns):
            for call in turn.tool_calls:
                self._execute(party, call)
                calls = [TheirCall(call.id, call.name, _arguments(call))]
                made[party].append(ChatMessageAssistant(content="", tool_calls=calls))
        get_default_agent_state(_INSTANCE).messages = made["assistant"]
        # The port's own conversation is the simulated user's, and its scorer reads only these two fields.
        state = SimpleNamespace(metadata={"instance": _INSTANCE, "task": record}, messages=made["user"])
        return float(_result(scorer.banking_scorer()(state, Target(""))).value == CORRECT)


def _record(task: dict[str, Any]) -> Any:
    """The tool takes an income as a float and makes an id from its text, so the answer's must be a float too."""
    for action in task["evaluation_criteria"]["actions"]:
        if "annual_income" in action["arguments"]:
            action["arguments"]["annual_income"] = float(action["arguments"]["annual_income"])
    return Task.model_validate(task)


def _fresh_state(record: Any) -> Context:
    """The port keeps its database in a context variable, so a context is an episode's whole state."""

    def set_up() -> None:
        init_subtask_store(Store())
        environment.initialize_environment()
        start = record.model_copy(deep=True).initial_state
        environment.apply_initial_state(environment.get_agent_tools(), environment.get_user_tools(), start)

    state = Context()
    state.run(set_up)
    return state


def _name(tool: Any) -> str:
    """The port prefixes its tools, though the policy and the tasks name them without."""
    return str(tool.name).removeprefix("banking_")


def _described(tool: Any) -> Tool:
    return Tool(_name(tool), tool.description, tool.parameters.model_dump(exclude_none=True))


def _arguments(call: ToolCall) -> dict[str, Any]:
    return {"unparsed": call.arguments} if isinstance(call.arguments, str) else dict(call.arguments)


def _result(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The port's tools are async in name only, so they need no event loop, which a notebook would not allow."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value
    raise RuntimeError(f"This inspect-evals has banking tools that wait. Run: {install_command('tau-banking')}")
