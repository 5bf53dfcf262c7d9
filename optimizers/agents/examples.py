"""The examples that a program is optimised on, and which of them stay unseen."""

import inspect
from collections.abc import Sequence
from typing import Any

import dspy

from steelyard.core.errors import InputError
from steelyard.core.reading.building import digest
from steelyard.core.reading.formats import read_records
from steelyard.core.reading.names import tier
from steelyard.optimizers.compile.search import split_by_group

Examples = list[dspy.Example]


def as_examples(given: Any, inputs: dspy.Module | Sequence[str] | None) -> Examples:
    """`dspy.Example`s as they are, or a table's rows with `inputs`, or a program's, marked; with none, every column."""
    if isinstance(given, list | tuple) and given and all(isinstance(each, dspy.Example) for each in given):
        if all(each._input_keys for each in given):
            return list(given)
        given = [each.toDict() for each in given]
    if not (rows := read_records(given)):
        raise InputError("The examples have no rows. Check `examples`.")
    taken = _inputs_of(inputs) if isinstance(inputs, dspy.Module) else dict.fromkeys(inputs or (), True)
    if absent := [name for name, required in taken.items() if required and name not in rows[0]]:
        raise InputError(f"The examples have no column {absent[0]!r}, which the program takes. Add it, or rename one.")
    return [dspy.Example(**row).with_inputs(*([name for name in taken if name in row] or row)) for row in rows]


def _inputs_of(program: dspy.Module) -> dict[str, bool]:
    """What the program is called with, and whether it must be. Its first step may take more, such as passages."""
    parameters = list(inspect.signature(inspect.getattr_static(program, "forward")).parameters.values())[1:]
    if named := [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]:
        return {each.name: each.default is each.empty for each in named}
    outermost = next(
        module.signature for _, module in program.named_sub_modules() if isinstance(vars(module).get("signature"), type)
    )
    return {name: field.is_required() for name, field in outermost.input_fields.items()}


def input_column(example: dspy.Example) -> str:
    """Only this column reaches the reward's judges, as the others may hold answers."""
    columns = list(example.inputs().keys())
    ranked = sorted((rank, name) for name in columns if (rank := tier("input", name)) is not None)
    best = [name for rank, name in ranked if rank == ranked[0][0]] or columns
    if len(best) > 1:
        raise InputError(f"The input could be any of {', '.join(best)}. Name it with `fields` input=COLUMN.")
    return str(best[0])


def group_of(example: dspy.Example) -> str:
    return str(example.get("group") or digest(repr(example.inputs())))


def split_examples(examples: Examples, test: Examples | None, seed: int) -> tuple[Examples, Examples, Examples]:
    """To reflect on, to choose a prompt on, and to test on: a third each, unless `test` is given."""
    places = split_by_group(list(map(group_of, examples)), seed)
    train, validation, rest = ([examples[place] for place in part] for part in places)
    if test is None:
        return train, validation, rest
    _check_unseen(examples, test)
    return train + rest, validation, test


def split_tasks(known: Sequence[str], seen: Any, test: Any) -> tuple[Examples, Examples]:
    """By default the first half of the tasks are for the search and the rest stay unseen, as in AutoMetrics."""
    seen, test = (None if given is None else _task_ids(given, known) for given in (seen, test))
    if seen is None:
        seen = known[: len(known) // 2] if test is None else [task for task in known if task not in test]
    if test is None:
        test = [task for task in known if task not in seen]
    searched, unseen = ([dspy.Example(task=task).with_inputs("task") for task in part] for part in (seen, test))
    if not (searched and unseen):
        raise InputError("The search and the test each need some tasks. Check `examples` and `test`.")
    _check_unseen(searched, unseen)
    return searched, unseen


def _task_ids(given: Any, known: Sequence[str]) -> list[str]:
    is_list = isinstance(given, list | tuple | range) and all(isinstance(each, str | int) for each in given)
    ids = [str(each) for each in given] if is_list else [str(row.get("task")) for row in read_records(given)]
    if unknown := [task for task in ids if task not in known]:
        raise InputError(
            f"The domain has no task {unknown[0]!r}. With `domain`, give `examples` and `test` as ids such as "
            f"{known[0]!r}, in a list or in a file's task column."
        )
    return ids


def _check_unseen(examples: Examples, test: Examples) -> None:
    if shared := set(map(group_of, examples)) & set(map(group_of, test)):
        raise InputError(
            f"`test` must stay unseen, and {len(shared)} of its inputs are also in `examples`. Remove them from one."
        )
