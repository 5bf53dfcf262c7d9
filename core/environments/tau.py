"""τ-bench through the `tau2` package: NVIDIA's build of it, or Sierra's own. Import it through `domains`."""

import importlib
import logging
import pickle
from collections.abc import Sequence
from typing import Any

from tau2.data_model import message as their
from tau2.data_model.simulation import SimulationRun, TerminationReason
from tau2.evaluator.evaluator import EvaluationType, evaluate_simulation
from tau2.orchestrator.orchestrator import DEFAULT_FIRST_AGENT_MESSAGE
from tau2.registry import registry
from tau2.user import user_simulator

from steelyard.core.environments.benchmark import BenchmarkEnvironment
from steelyard.core.environments.conversation import Party, Scene, with_parties
from steelyard.core.environments.protocol import Tool
from steelyard.core.rows import Message, ToolCall

logger = logging.getLogger(__name__)

_BANKING = "banking_knowledge"


class TauEnvironment(BenchmarkEnvironment):
    def __init__(self, name: str) -> None:
        self._build = registry.get_env_constructor(name)
        records = registry.get_tasks_loader(name)(None if name == _BANKING else "base")
        if not records:  # how Sierra's banking domain reports a missing folder
            raise FileNotFoundError(f"no {name} tasks")
        world = self._build(**_options(name, records[0]))
        self._database = pickle.dumps(world.tools.db)  # the quickest way to copy it
        # A copy of these two takes up to half a second, so an episode gets its own only when it first writes.
        self._untouched = world
        shareable = world.tools.tools if name in ("airline", "retail") else ()
        self._only_read = {tool for tool in shareable if world.tools.tool_type(tool) == "read"}
        self._user_tools = world.get_user_tools() if world.user_tools else []
        self._user_schemas = _tools(self._user_tools)
        super().__init__(name, "tau2", world.get_policy(), _tools(world.get_tools()), records)

    def _own_world(self, record: Any) -> Any:
        world = self._build(db=pickle.loads(self._database), **_options(self.name, record))
        start = record.model_copy(deep=True).initial_state
        world.set_state(start and start.initialization_data, start and start.initialization_actions, [])
        return world

    def _scene(self, record: Any) -> Scene:
        world = None
        allowed = getattr(record, "user_tools", None)
        user_tools = tuple(tool for tool in self._user_schemas if allowed is None or tool.name in allowed)
        user = user_simulator.UserSimulator(
            tools=self._user_tools if user_tools else None, instructions=str(record.user_scenario), llm=None
        )

        def execute(party: Party, call: ToolCall) -> Message:
            nonlocal world
            if world is None and (record.initial_state or call.name not in self._only_read):
                world = self._own_world(record)
            result = (world or self._untouched).get_response(_their_call(party, call))
            return Message("tool", result.content or "", tool_call_id=call.id, is_error=result.error)

        stop_words = (user_simulator.STOP, user_simulator.TRANSFER, user_simulator.OUT_OF_SCOPE)
        greeting = DEFAULT_FIRST_AGENT_MESSAGE.content
        return Scene(self.policy, tuple(self.tools), user.system_prompt, user_tools, greeting, stop_words, execute)

    def _verify(self, record: Any, turns: Sequence[Message]) -> float | None:
        record = record.model_copy(deep=True)  # tools keep, and later change, the lists that they are given
        # Assertions in prose need a model of τ-bench's own choosing, outside our budget and store.
        basis = record.evaluation_criteria.reward_basis
        basis[:] = [part for part in basis if part != "NL_ASSERTION"]
        simulation = SimulationRun(
            id=record.id,
            task_id=record.id,
            start_time="",
            end_time="",
            duration=0.0,
            termination_reason=TerminationReason.USER_STOP,
            messages=[_their_message(party, turn) for party, turn in with_parties(turns)],
        )
        extra = {"env_kwargs": options} if (options := _options(self.name, record)) else {}
        try:
            verdict = evaluate_simulation(simulation, record, EvaluationType.ALL, False, self.name, **extra)
            failure = (verdict.info or {}).get("error")  # some of Sierra's versions report a crash as a reward of 0
        except ValueError as error:  # its replay differed, as when a tool makes a random id
            failure = str(error) or "its replay differed"
        if failure:
            logger.warning(f"τ-bench could not verify {self.name} task {record.id}: {' '.join(failure.split())[:200]}")
            return None
        return float(verdict.reward)


def _options(name: str, record: Any) -> dict[str, Any]:
    """For Sierra's banking domain, whose default search calls an embedding API. Grep needs no model."""
    if name != _BANKING:
        return {}
    required_reads = getattr(importlib.import_module("tau2.runner.build"), "_derive_read_log_allowlist", None)
    return {"retrieval_variant": "grep_only"} | (
        {"read_log_allowlist": required_reads(record)} if required_reads else {}
    )


def _tools(tools: Sequence[Any]) -> tuple[Tool, ...]:
    schemas = [tool.openai_schema["function"] for tool in tools]
    return tuple(Tool(schema["name"], schema["description"], schema["parameters"]) for schema in schemas)


def _their_call(party: Party, call: ToolCall) -> Any:
    arguments = {"unparsed": call.arguments} if isinstance(call.arguments, str) else dict(call.arguments)
    if call.name == "calculate" and "expression" in arguments:
        # The tool runs `eval`, which 9**9**9 would hang. It refuses ^ with an ordinary error.
        arguments["expression"] = str(arguments["expression"]).replace("**", "^")
    return their.ToolCall(id=call.id, name=call.name, arguments=arguments, requestor=party).model_copy(deep=True)


def _their_message(party: Party, turn: Message) -> Any:
    if turn.role == "tool":
        return their.ToolMessage(
            id=turn.tool_call_id, role="tool", content=turn.content, requestor=party, error=turn.is_error
        )
    kind = their.UserMessage if party == "user" else their.AssistantMessage
    return kind(role=party, content=turn.content, tool_calls=[_their_call(party, c) for c in turn.tool_calls] or None)
