"""A user's own agent as an environment: one function from a task and an extra instruction to a transcript."""

import asyncio
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from steelyard.core.environments.protocol import Episode, Speaker, Task, Tool
from steelyard.core.errors import InputError
from steelyard.core.lm.failures import RunStopped, redact
from steelyard.core.reading import ReadOptions
from steelyard.core.reading.building import digest
from steelyard.core.reading.cells import CellError, as_key, as_text, plain_name
from steelyard.core.reading.formats import open_parts
from steelyard.core.reading.formats.text import read_text
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.transcripts import looks_like_transcript, read_transcript
from steelyard.core.rows import Message
from steelyard.core.user_code import import_object

AgentFunction = Callable[[Any, str], Any]

_TASK_COLUMNS = ("task", "input", "prompt", "question", "instruction", "description")


class FunctionEnvironment:
    """`function(task, instruction)` gets a task as it was given, text or a row, and returns messages or a reply."""

    def __init__(self, function: AgentFunction | str, tasks: Any, policy: str = "") -> None:
        self._function: AgentFunction = import_object(function, "`agent`") if isinstance(function, str) else function
        self.name: str = getattr(self._function, "__name__", type(self._function).__name__)
        try:
            inspect.signature(self._function).bind("task", "instruction")
        except TypeError:
            raise InputError(f"The agent {self.name} must be a function of two arguments: task, instruction.") from None
        self._given: dict[Task, Any] = dict(_read_tasks(tasks))
        self.tasks: Sequence[Task] = tuple(self._given)
        ids = [task.id for task in self.tasks]
        if not ids:
            raise InputError("`tasks` holds no task. Give one on each line.")
        if len(set(ids)) < len(ids):
            raise InputError(f"Two tasks have the id {next(i for i in ids if ids.count(i) > 1)!r}. Give each its own.")
        self.version = f"tasks {digest(repr(sorted(map(repr, self._given.values()))))[:12]}"
        self.policy = policy
        self.tools: Sequence[Tool] = ()
        self.max_steps: int | None = None

    def run(
        self,
        task: Task,
        agent: Speaker | None = None,
        user: Speaker | None = None,
        *,
        instruction: str = "",
        max_steps: int | None = None,
    ) -> Episode:
        given = self._given[task]
        try:
            result = self._function(dict(given) if isinstance(given, Mapping) else given, instruction)
            if inspect.iscoroutine(result):
                result = asyncio.run(result)
        except RunStopped:
            raise
        except Exception as error:  # noqa: BLE001 - the user's code; the run reports each cause
            return Episode((), "crashed", redact(f"{self.name} raised {type(error).__name__}: {error}"))
        is_reply = isinstance(result, str) and not looks_like_transcript(result)
        try:
            turns = (Message("assistant", result),) if is_reply else read_transcript(result)
        except CellError as error:
            return Episode((), "crashed", f"{self.name} must return chat messages or text, but {error}")
        # The system prompt is where the instruction went, so no judge may see it.
        turns = tuple(turn for turn in turns if turn.role != "system")
        if not any(turn.role == "assistant" for turn in turns):
            return Episode((), "crashed", f"{self.name} returned no assistant message")
        asked = () if any(turn.role == "user" for turn in turns) else (Message("user", task.description),)
        return Episode(asked + turns)

    def reward(self, task: Task, episode: Episode) -> None:
        return None


def _read_tasks(tasks: Any) -> Iterator[tuple[Task, Any]]:
    if isinstance(tasks, str | os.PathLike) and Path(tasks).suffix.lower() == ".txt":
        try:
            tasks = read_text(Path(tasks)).split("\n")
        except OSError as error:
            raise InputError(f"Cannot read {tasks} ({error.strerror}). Correct `tasks`.") from error
    if isinstance(tasks, list | tuple) and all(isinstance(task, str) for task in tasks):
        yield from ((Task(digest(text), text), text) for text in map(str.strip, tasks) if text)
        return
    for part in open_parts(tasks, ReadOptions(), Notes())[1]:
        for place, row, _ in part.entries():
            cells = {plain_name(name): value for name, value in row.items()}
            text = next((text for name in _TASK_COLUMNS if (text := as_text(cells.get(name)).strip())), "")
            if not text:
                raise InputError(f"{place} has no task, only {listed(row)}. Put its text in a column named 'task'.")
            yield Task(as_key(cells.get("id")) or digest(repr(row)), text), row
