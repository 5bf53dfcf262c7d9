"""What can be optimised, in one shape: a DSPy program, its examples, and how to read and verify a run."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dspy
from dspy import lm15
from dspy.adapters import Prompt
from dspy.clients.requests import build_request
from dspy.utils.exceptions import AdapterParseError

from steelyard.core.environments.benchmark import BenchmarkEnvironment
from steelyard.core.environments.conversation import without_markers
from steelyard.core.environments.protocol import Environment, Episode, View, briefing
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.journal import Journal
from steelyard.core.lm.failures import CallFailed, redact
from steelyard.core.lm.scheduled import ScheduledLM, current_replicate
from steelyard.core.reading.building import digest
from steelyard.core.reading.cells import as_text
from steelyard.core.reading.transcripts import looks_like_transcript
from steelyard.core.rows import Message, Row
from steelyard.metric_bank.free.tool_use import actions
from steelyard.optimizers.agents.examples import Examples, group_of, split_examples, split_tasks
from steelyard.optimizers.agents.secrecy import blind_reward
from steelyard.programs.agent import LOCAL_MAX_TOKENS, MAX_TOKENS, Agent, SimulatedUser
from steelyard.programs.judging.items import render
from steelyard.programs.learned.reward import Reward
from steelyard.programs.learned.runs import Source, is_retrieved, row_of
from steelyard.programs.proposing.reflection import placeholders

Verify = Callable[[dspy.Example, dspy.Prediction], tuple[float | None, str]]  # a score in 0-1, and feedback
PromptRun = Callable[[str, dict[str, Any]], dspy.Prediction]  # of a prompt and an example's inputs

REFLECTED_CHARS = 6000


@dataclass(frozen=True)
class Subject:
    """Its methods take what `Recorded` returns; `read` and `verify` take the program's own prediction."""

    program: dspy.Module
    train: Examples
    validation: Examples
    test: Examples
    test_groups: list[str]
    read: Callable[[dspy.Example, dspy.Prediction], Row]
    verify: Verify | None
    idle: Callable[[dspy.Example, Any], Any]  # a run that does nothing, in the shape of a real one
    export: Callable[[dspy.Module], dspy.Module] = lambda program: program
    policy: str = ""
    name: str = "a program"  # for a reader

    def row(self, gold: dspy.Example, pred: dspy.Prediction) -> Row:
        row = self.read(gold, pred.run)
        retrieved = pred.get("retrieved", "")
        return row if row.context or retrieved in row.input else replace(row, context=retrieved)

    def rewarded(self, reward: Reward, gold: dspy.Example, pred: dspy.Prediction) -> dspy.Prediction:
        public = [self.policy, *map(str, gold.inputs().values())]
        return blind_reward(reward, self.row(gold, pred), pred.get("prompts", ()), public)

    def verdict(self, gold: dspy.Example, pred: dspy.Prediction) -> tuple[float, str]:
        assert self.verify
        score, feedback = self.verify(gold, pred.run)
        if score is None:
            raise CallFailed("the verifier gave no verdict")
        return score, feedback


class Recorded(dspy.Module):
    """Returns a program's `run` with the `prompts` that made it, and the `retrieved` text that its steps were given."""

    def __init__(self, program: dspy.Module) -> None:
        super().__init__()
        self.program = program

    def forward(self, **inputs: Any) -> dspy.Prediction:
        trace: list[Any] = []
        with _failing_one_rollout("program"), dspy.context(trace=trace):
            run = self.program(**inputs)
        if dspy.settings.trace is not None:
            dspy.settings.trace.extend(trace)
        looked_up = [as_text(value) for _, given, _ in trace for name, value in given.items() if is_retrieved(name)]
        retrieved = looked_up[-1] if looked_up else ""
        return dspy.Prediction(run=run, prompts=list(prompts_of(self.program).values()), retrieved=retrieved)


class Prompted(dspy.Module):
    """Any function of a prompt as a program. Reflection sees each run whole, and not one turn at random."""

    def __init__(self, prompt: str, run: PromptRun) -> None:
        super().__init__()
        self.step = dspy.Predict(dspy.Signature("input -> output", prompt))
        self._run = run

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with dspy.context(trace=None):
            made = self._run(self.step.signature.instructions, inputs)
        if dspy.settings.trace is not None:
            row = row_of(dspy.Example(**inputs).with_inputs(*inputs), made, {})
            shown = render(row, REFLECTED_CHARS, cut_output=True, numbered=True).text if row.messages else row.output
            asked = {} if row.messages else {"input": row.input}
            dspy.settings.trace.append((self.step, asked, dspy.Prediction(output=shown)))
        return made


def agent_subject(
    environment: Environment,
    agent: ScheduledLM,
    user: ScheduledLM,
    prompt: str | None,
    with_context: bool,
    seen: Any = None,
    test: Any = None,
) -> Subject:
    tasks = {task.id: task for task in environment.tasks}
    context = briefing(environment) if with_context else ""

    def played(task: str, speak: Callable[[View], Message]) -> dspy.Prediction:
        episode = environment.run(tasks[task], speak, SimulatedUser().speaker(user))
        if episode.ending == "crashed":
            raise CallFailed(f"the episode crashed in {episode.error}")
        return dspy.Prediction(messages=list(episode.messages), ending=episode.ending)

    def verify(gold: dspy.Example, pred: dspy.Prediction) -> tuple[float | None, str]:
        task, episode = tasks[gold.task], Episode(tuple(pred.messages), pred.ending)
        reward = environment.reward(task, episode)
        if reward == 1 or not isinstance(environment, BenchmarkEnvironment):
            return reward, "The task was done." if reward == 1 else "The task was not done."
        made, wanted = (
            "; ".join(str(step.call) for step in actions(Row(messages=turns))) or "none"
            for turns in (episode.messages, environment.replay_gold(task).messages)
        )
        return reward, f"The task was not done (ending: {pred.ending}).\nChanges made: {made}\nChanges needed: {wanted}"

    def idle(gold: dspy.Example, real: Any) -> dspy.Prediction:
        turns = [Message("user", tasks[gold.task].description), Message("assistant")]
        return dspy.Prediction(messages=turns, ending="finished")

    searched, unseen = split_tasks(list(tasks), seen, test)
    first_prompt = prompt or Agent().turn.signature.instructions
    return Subject(
        Prompted(first_prompt, lambda text, inputs: played(inputs["task"], Agent(text).speaker(agent))),
        train=searched,
        validation=searched,
        test=unseen,
        test_groups=list(map(group_of, unseen)),
        read=lambda gold, pred: Row.from_messages(without_markers(pred.messages), context=context),
        verify=verify,
        idle=idle,
        export=lambda program: Agent(program.step.signature.instructions),
        policy=environment.policy,
        name=f"the {environment.name} agent",
    )


def program_subject(
    program: dspy.Module,
    examples: Examples,
    fields: Mapping[str, Source],
    verifier: Callable[..., Any] | None,
    seed: int,
    test: Examples | None = None,
    name: str = "a program",
) -> Subject:
    def idle(gold: dspy.Example, real: Any) -> Any:
        def emptied(value: Any) -> Any:
            if looks_like_transcript(value):
                asked = row_of(gold, "", {role: fields[role] for role in fields.keys() & {"input"}}).input
                return [{"role": "user", "content": asked}, {"role": "assistant", "content": ""}]
            return "" if isinstance(value, str) else []

        return "" if isinstance(real, str) else dspy.Prediction(**{key: emptied(real[key]) for key in real})

    train, validation, unseen = split_examples(examples, test, seed)
    return Subject(
        program,
        train,
        validation,
        unseen,
        test_groups=list(map(group_of, unseen)),
        read=lambda gold, pred: row_of(gold, pred, fields),
        verify=_as_verify(verifier) if verifier else None,
        idle=idle,
        name=name,
    )


def _as_verify(verifier: Callable[..., Any]) -> Verify:
    def verify(gold: dspy.Example, pred: dspy.Prediction) -> tuple[float | None, str]:
        with _failing_one_rollout("verifier"):
            verdict = verifier(gold, pred)
        score, feedback = (
            (verdict.score, verdict.get("feedback")) if isinstance(verdict, dspy.Prediction) else (verdict, "")
        )
        if score is not None and not 0 <= float(score) <= 1:
            raise InputError(f"The verifier returned {score!r}. Have it return a bool, or a number from 0 to 1.")
        return None if score is None else float(score), feedback or ""

    return verify


def plain_run(lm: ScheduledLM, prompt: str, example: dspy.Example, column: str) -> PromptRun:
    """One call with the placeholders filled from the example. The prompt is the system prompt if it lacks the input."""
    slots = {placeholder: placeholder.strip("${ }") for placeholder in placeholders(prompt)}
    if unknown := [placeholder for placeholder, name in slots.items() if name not in example.inputs()]:
        raise InputError(f"The prompt has {unknown[0]}, and the examples have no such column. Rename one of them.")
    settings = {"temperature": 0.0, "max_tokens": LOCAL_MAX_TOKENS if lm.info.kind == "local-chat" else MAX_TOKENS}

    def run(text: str, inputs: dict[str, Any]) -> dspy.Prediction:
        if slots:
            text = re.sub("|".join(map(re.escape, slots)), lambda found: as_text(inputs.get(slots[found[0]])), text)
        system, asked = (None, text) if column in slots.values() else (text, as_text(inputs[column]))
        request = build_request(lm, Prompt((lm15.Message.user(asked),), system), settings)
        with dspy.context(disable_history=True):
            return dspy.Prediction(output=(lm(request).text or "").strip())

    return run


class UserFunction:
    """`function(prompt, example)` returns a reply or chat messages, which is kept so as not to be bought twice."""

    def __init__(self, function: Callable[..., Any], journal: Path | None) -> None:
        try:
            inspect.signature(function).bind("prompt", "example")
        except TypeError:
            raise InputError("The function that runs the prompt must take two arguments: prompt, example.") from None
        self.name = getattr(function, "__qualname__", "")
        self._function, self._journal = function, Journal(journal, "made")

    def __deepcopy__(self, memo: dict[int, Any]) -> "UserFunction":
        return self

    def __call__(self, prompt: str, inputs: dict[str, Any]) -> dspy.Prediction:
        key = digest(json.dumps([self.name, prompt, inputs, current_replicate()], sort_keys=True, default=str))
        made = self._journal.once(key, lambda: self._run(prompt, inputs))
        return dspy.Prediction(messages=made) if looks_like_transcript(made) else dspy.Prediction(output=made)

    def _run(self, prompt: str, inputs: Mapping[str, Any]) -> Any:
        with _failing_one_rollout("function"):
            made = self._function(prompt, dict(inputs))
            made = asyncio.run(made) if inspect.iscoroutine(made) else made
        if not (isinstance(made, str) or looks_like_transcript(made)):
            raise CallFailed(f"your function returned {type(made).__name__}, and not text or chat messages")
        return json.loads(json.dumps(made, default=lambda message: getattr(message, "model_dump", message.__str__)()))


@contextmanager
def _failing_one_rollout(whose: str) -> Iterator[None]:
    """An error in the user's code fails its rollout, and is reported. The run stops if most fail."""
    try:
        yield
    except (SteelyardError, AdapterParseError):
        raise
    except Exception as error:
        raise CallFailed(redact(f"your {whose} raised {type(error).__name__}: {error}")) from error


def prompts_of(program: dspy.Module) -> dict[str, str]:
    return {name: step.signature.instructions for name, step in program.named_predictors()}
