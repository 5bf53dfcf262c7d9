"""`steelyard.compile_steps`: the LM steps of learning, compiled across several rated tasks."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Unpack

from steelyard.core.errors import InputError
from steelyard.core.files import check_writable
from steelyard.core.labelled import training_set
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions, ModelOptions
from steelyard.core.reading import read_table
from steelyard.optimizers.compile.search import DEFAULT_ROUNDS, Compiled
from steelyard.optimizers.learning import compile_steps as steps
from steelyard.optimizers.learning.steps import Steps


def compile_steps(
    tasks: Mapping[str, Any],
    out: str | Path,
    lm: ModelChoice | None = None,
    *,
    optimizer: Literal["gepa", "mipro"] = "gepa",
    rounds: int = DEFAULT_ROUNDS,
    seed: int = 0,
    **model: Unpack[ModelOptions],
) -> dict[str, Compiled]:
    """Compile the proposers, the teacher, the selector and the judges' instructions, for `learn(steps=out)`.

    Args:
        tasks: For each of at least six task descriptions, its rated outputs.
        out: The folder to save the steps in.
        lm: The model that runs the steps and rewrites their prompts.
        optimizer: Which of DSPy's optimisers to use.
        rounds: About how many prompts to try for each step.
        seed: For the split of tasks.
        **model: `ModelOptions`, such as `max_cost`.

    Returns:
        For each step, its `program`, and its `result` on tasks that the optimiser did not see.

    Example:
        steelyard.compile_steps({"Summarise an article.": "summaries.csv", ...}, "steps", "openai/gpt-6-luna")
    """
    check_writable(Path(out))
    rated = {task: steps.LabelledTask(task, training_set(read_table(data)).rows) for task, data in tasks.items()}
    options = LMOptions(lm, **model)
    if (connected := options.connect(options.scheduler(), {"": None})[""]) is None or not rated:
        raise InputError("Compiling needs a chat model as `lm`, and rated outputs for at least six `tasks`.")
    compiled = steps.compile_steps(rated, connected, optimizer=optimizer, rounds=rounds, seed=seed)
    Steps(**{name: each.program for name, each in compiled.items()}).save(Path(out))
    return compiled
