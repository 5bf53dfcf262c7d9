"""What can be optimised, in one shape: a DSPy program, its examples, and how to read and verify a run."""

import asyncio
import inspect
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dspy

from steelyard.core.environments.benchmark import BenchmarkEnvironment
from steelyard.core.environments.protocol import Environment, Episode, View, briefing
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.failures import CallFailed, redact
from steelyard.core.lm.scheduled import ScheduledLM, current_replicate
from steelyard.core.pair_file import LineAppender, read_lines
from steelyard.core.reading.building import digest
from steelyard.core.reading.formats import read_records
from steelyard.core.reading.names import tier
from steelyard.core.reading.transcripts import looks_like_transcript
from steelyard.core.rows import Message, Row
from steelyard.metric_bank.free.tool_use import actions
from steelyard.optimizers.agents.secrecy import blind_reward
from steelyard.optimizers.compile.search import split_by_group
from steelyard.programs.agent import Agent, SimulatedUser
from steelyard.programs.judging.items import render
from steelyard.programs.learned.reward import Reward
from steelyard.programs.learned.runs import Source, row_of

Examples = list[dspy.Example]
Verify = Callable[[dspy.Example, dspy.Prediction], tuple[float | None, str]]  # a score in 0-1, and feedback

REFLECTED_CHARS = 6000


@dataclass(frozen=True)
class Subject:
    program: dspy.Module
    train: Examples
    validation: Examples
    test: Examples
    test_groups: list[str]
    read: Callable[[dspy.Example, dspy.Prediction], Row]
    verify: Verify | None
    idle: Callable[[dspy.Example], dspy.Prediction]  # the run of an agent that does nothing
    export: Callable[[dspy.Module], dspy.Module] = lambda program: program
    policy: str = ""

    def row(self, gold: dspy.Example, pred: dspy.Prediction) -> Row:
        return self.read(gold, pred.get("run", pred))

    def rewarded(self, reward: Reward, gold: dspy.Example, pred: dspy.Prediction) -> dspy.Prediction:
        public = [self.policy, *map(str, gold.inputs().values())]
        return blind_reward(reward, self.row(gold, pred), pred.get("prompts", ()), public)


class Prompted(dspy.Module):
    """Any function of a prompt as a program. Reflection sees each run whole, and not one turn at random."""

    def __init__(self, prompt: str, run: Callable[[str, dict[str, Any]], dspy.Prediction]) -> None:
        super().__init__()
        self.step = dspy.Predict(dspy.Signature("input -> output", prompt))
        self._run = run

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with dspy.context(trace=None):
            made = self._run(self.step.signature.instructions, inputs)
        if dspy.settings.trace is not None:
            row = row_of(dspy.Example(**inputs).with_inputs(*inputs), made, {})
            shown = render(row, REFLECTED_CHARS, cut_output=True).text if row.messages else row.output
            asked = {} if row.messages else {"input": row.input}
            dspy.settings.trace.append((self.step, asked, dspy.Prediction(output=shown)))
        return made


def agent_subject(
    environment: Environment, agent: ScheduledLM, user: ScheduledLM, prompt: str | None, with_context: bool
) -> Subject:
    """The first half of the tasks are for the search and the rest stay unseen, as in the AutoMetrics paper."""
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

    examples = [dspy.Example(task=name).with_inputs("task") for name in tasks]
    seen, unseen = examples[: len(examples) // 2], examples[len(examples) // 2 :]
    first_prompt = prompt or Agent().turn.signature.instructions
    return Subject(
        Prompted(first_prompt, lambda text, inputs: played(inputs["task"], Agent(text).speaker(agent))),
        seen,
        seen,
        unseen,
        [example.task for example in unseen],
        lambda gold, pred: Row.from_messages(pred.messages, context=context),
        verify,
        lambda gold: dspy.Prediction(
            messages=[Message("user", tasks[gold.task].description), Message("assistant")], ending="finished"
        ),
        lambda program: Agent(program.step.signature.instructions),
        environment.policy,
    )


def program_subject(
    program: dspy.Module,
    examples: Examples,
    fields: Mapping[str, Source],
    verifier: Callable[..., Any] | None,
    seed: int,
) -> Subject:
    groups = [str(example.get("group") or digest(repr(example.inputs()))) for example in examples]
    places = split_by_group(groups, seed)
    train, validation, test = ([examples[place] for place in part] for part in places)
    last_step = program.predictors()[-1].signature
    nothing = dict.fromkeys([*last_step.output_fields, *(s for s in fields.values() if isinstance(s, str))], "")
    return Subject(
        program,
        train,
        validation,
        test,
        [groups[place] for place in places[2]],
        lambda gold, pred: row_of(gold, pred, fields),
        _as_verify(verifier) if verifier else None,
        lambda gold: dspy.Prediction(**nothing),
    )


def _as_verify(verifier: Callable[..., Any]) -> Verify:
    def verify(gold: dspy.Example, pred: dspy.Prediction) -> tuple[float | None, str]:
        verdict = verifier(gold, pred)
        score, feedback = (
            (verdict.score, verdict.get("feedback")) if isinstance(verdict, dspy.Prediction) else (verdict, "")
        )
        if score is not None and not 0 <= float(score) <= 1:
            raise InputError(f"The verifier returned {score!r}. Have it return a bool, or a number from 0 to 1.")
        return None if score is None else float(score), feedback or ""

    return verify


class UserFunction:
    """`function(prompt, example)` returns a reply or chat messages, which is kept so as not to be bought twice."""

    def __init__(self, function: Callable[..., Any], journal: Path | None) -> None:
        try:
            inspect.signature(function).bind("prompt", "example")
        except TypeError:
            raise InputError("The function that runs the prompt must take two arguments: prompt, example.") from None
        self._function, self._path = function, journal
        self._journal: LineAppender | None = None
        self._made = (
            {line["id"]: line["made"] for _, line in read_lines(journal)} if journal and journal.exists() else {}
        )
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def __deepcopy__(self, memo: dict[int, Any]) -> "UserFunction":
        return self

    def __call__(self, prompt: str, inputs: dict[str, Any]) -> dspy.Prediction:
        name = getattr(self._function, "__qualname__", "")
        key = digest(json.dumps([name, prompt, inputs, current_replicate()], sort_keys=True, default=str))
        with self._locks[key]:  # DSPy starts a slow example a second time
            if key not in self._made:
                self._made[key] = self._run(prompt, inputs)
                self._record(key)
        made = self._made[key]
        return dspy.Prediction(messages=made) if looks_like_transcript(made) else dspy.Prediction(output=made)

    def _run(self, prompt: str, inputs: Mapping[str, Any]) -> Any:
        try:
            made = self._function(prompt, dict(inputs))
            made = asyncio.run(made) if inspect.iscoroutine(made) else made
        except SteelyardError:
            raise
        except Exception as error:
            raise CallFailed(redact(f"your function raised {type(error).__name__}: {error}")) from error
        if not (isinstance(made, str) or looks_like_transcript(made)):
            raise CallFailed(f"your function returned {type(made).__name__}, and not text or chat messages")
        return json.loads(json.dumps(made, default=lambda message: getattr(message, "model_dump", message.__str__)()))

    def _record(self, key: str) -> None:
        with self._locks["journal"]:
            if self._path:
                self._journal = self._journal or LineAppender(self._path)
                self._journal.append([{"id": key, "made": self._made[key]}])


def prompts_of(program: dspy.Module) -> dict[str, str]:
    return {name: step.signature.instructions for name, step in program.named_predictors()}


def as_examples(given: Any, inputs: Sequence[str]) -> Examples:
    """`dspy.Example`s as they are, or a table's rows with `inputs` marked. With none named, every column is one."""
    if isinstance(given, list | tuple) and given and all(getattr(each, "_input_keys", None) for each in given):
        return list(given)
    rows = read_records(given)
    if not rows or (absent := [name for name in inputs if name not in rows[0]]):
        lacking = f"no column {absent[0]!r}, which the program takes" if rows else "no rows"
        raise InputError(f"The examples have {lacking}. Check --examples.")
    return [dspy.Example(**row).with_inputs(*(inputs or row)) for row in rows]


def input_column(example: dspy.Example) -> str:
    """Only this column reaches the reward's judges, as the others may hold answers."""
    columns = list(example.inputs().keys())
    ranked = sorted((rank, name) for name in columns if (rank := tier("input", name)) is not None)
    best = [name for rank, name in ranked if rank == ranked[0][0]] or columns
    if len(best) > 1:
        raise InputError(f"The input could be any of {', '.join(best)}. Name it with --field input=COLUMN.")
    return str(best[0])
