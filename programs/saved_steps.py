"""The one file format of a compiled prompt: a one-step program's instructions and demos, as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import dspy
from pydantic import TypeAdapter

from steelyard.core.errors import InputError
from steelyard.core.files import write_text

Program = TypeVar("Program", bound=dspy.Module)

FORMAT_VERSION = 2  # adds `settings`. A file without them is still written as version 1.


@dataclass(frozen=True)
class SavedProgram:
    program: str  # the name of its class
    instructions: str
    demos: list[dict[str, Any]]
    settings: dict[str, Any] = field(default_factory=dict)  # what else is needed to rebuild it


def program_state(program: dspy.Module) -> dict[str, Any]:
    (step,) = program.predictors()
    demos = [{name: demo[name] for name in step.signature.fields if name in demo} for demo in step.demos]
    return {
        "format_version": 1,
        "program": type(program).__name__,
        "instructions": step.signature.instructions,
        "demos": TypeAdapter(Any).dump_python(demos, mode="json"),
    }


def save_program(program: dspy.Module, out: Path, settings: Mapping[str, Any] | None = None) -> None:
    state = program_state(program) | ({"format_version": FORMAT_VERSION, "settings": settings} if settings else {})
    write_text(out, json.dumps(state, indent=2, ensure_ascii=False) + "\n")


def load_program(kind: type[Program], given: dspy.Module | str | Path | None) -> Program:
    """`given` if it is a `kind` already; else a new one, with the prompt of the file `given` if there is one."""
    if isinstance(given, kind):
        return given
    program: Program = kind()
    if given is not None:
        saved, (step,) = read_program(kind, Path(str(given))), program.predictors()
        step.signature = step.signature.with_instructions(saved.instructions)
        step.demos = [dspy.Example(**demo) for demo in saved.demos]
    return program


def read_program(kind: type[dspy.Module], path: Path) -> SavedProgram:
    try:
        state = json.loads(path.expanduser().read_bytes())
        version = state["format_version"]
        if version == 1 and "program" not in state:  # an audit's judge, whose settings stood beside its instructions
            state = {"program": "PairJudge", "instructions": state["instructions"], "demos": [], "settings": state}
        saved = None if version > FORMAT_VERSION else TypeAdapter(SavedProgram).validate_python(state)
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}).") from error
    except (ValueError, KeyError, TypeError) as error:
        raise not_compiled(path) from error
    if saved is None:
        raise InputError(f"{path} was written by a newer Steelyard. Upgrade to read it.")
    if saved.program != kind.__name__:
        raise InputError(f"{path} holds a compiled {saved.program}, not a {kind.__name__}. Give that one's file.")
    return saved


def not_compiled(path: Path) -> InputError:
    return InputError(f"{path} is damaged, or is not a compiled program. Give the file that compiling wrote.")
