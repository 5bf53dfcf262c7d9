"""`steelyard.optimize`, and the folder that it writes."""

import json
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import dspy

from steelyard.core.environments.protocol import Environment
from steelyard.core.errors import InputError
from steelyard.core.files import check_writable, replacing, write_lines, write_text
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import ModelOptions
from steelyard.core.pair_file import row_fields
from steelyard.optimizers.agents.assessment import REWARD
from steelyard.optimizers.agents.optimizer import PromptOptimizer
from steelyard.optimizers.agents.result import Optimization, as_file
from steelyard.optimizers.agents.subjects import prompts_of
from steelyard.optimizers.compile.gepa import MINIBATCH
from steelyard.pages.optimization_report import optimization_report
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.runs import Source
from steelyard.saved import opened

PAGE_FILE, FIGURES_FILE = "optimization.html", "optimization.json"
PAIRS_FILE, KEY_FILE = "blind-pairs.jsonl", "blind-key.jsonl"


def optimize(
    program: dspy.Module | None = None,
    metric: LearnedMetric | str | Path | None = None,
    *,
    prompt: str | None = None,
    run: Callable[[str, dict[str, Any]], Any] | None = None,
    domain: str | Environment | None = None,
    examples: Any = None,
    test: Any = None,
    fields: Mapping[str, Source] | None = None,
    verifier: Callable[[dspy.Example, dspy.Prediction], Any] | None = None,
    reward: str | Sequence[str] = (),
    rollouts: int = 300,
    minibatch: int = MINIBATCH,
    trials: int | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    lm: ModelChoice | None = None,
    agent_lm: ModelChoice | None = None,
    user_lm: ModelChoice | None = None,
    reflection_lm: ModelChoice | None = None,
    check_lm: ModelChoice | None = None,
    **model_options: Unpack[ModelOptions],
) -> Optimization:
    """Improve prompts with GEPA, test the winner on unseen examples, and say whether to ship it.

    Give a `program`, a `domain`, or a `prompt`, which `run` runs or else `agent_lm` answers.

    Args:
        program: A DSPy program, which is left as it is.
        metric: A learned metric or its folder, which gives the reward.
        prompt: The prompt to start from. Its `{placeholders}` are kept; without `run` they name columns.
        run: Your own code: `run(prompt, example)` returns a reply or chat messages.
        domain: A τ-bench domain or an `Environment`, whose agent is optimised.
        examples: The inputs, as a file, DataFrame, dicts or `dspy.Example`s; for `domain`, task ids.
        test: Inputs or task ids that the search never sees. Default: a third of `examples`, or half the tasks.
        fields: Which of the program's fields is the `input`, `output`, `context`, `references` or `messages`.
        verifier: The truth, if you have it: `verifier(example, prediction)` gives 0 to 1.
        reward: "learned", "verifier", "verifier-feedback" or "both", or several. Each gets its own search.
        rollouts: GEPA's budget for each search.
        minibatch: How many runs are read before each new prompt is written.
        trials: Runs of each unseen example, for pass^k. Default: 4 for `domain`, else 1.
        seed: For the split and the search.
        out: A folder for prompt.txt, program.json, a page and the figures.
        lm: The model for every role that names none.
        agent_lm: The model that runs the program.
        user_lm: The model that plays τ-bench's user.
        reflection_lm: The model that writes new prompts.
        check_lm: The independent judge of old against new outputs, or "none". Default: `reflection_lm`.
        **model_options: The endpoint, the caps and the other settings of every call.

    Returns:
        The best `program` and its `prompt`, whether to `ship` it, the `diff`, and the evidence in `arms`.

    Example:
        >>> program = dspy.ChainOfThought("question -> answer")
        >>> result = steelyard.optimize(program, "my-metric", examples="questions.csv", lm="openai/gpt-6-luna")
        >>> print(result.arms[0].verdict())
    """
    settings = {name: value for name, value in locals().items() if name not in ("metric", "out", "model_options")}
    folder = Path(out).expanduser() if out else None
    optimizer = PromptOptimizer(folder, metric=None if metric is None else opened(metric), **settings, **model_options)
    if folder:
        check_writable(folder)
    result = optimizer.run()
    if folder:
        save(result, folder)
    return result


def save(result: Optimization, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for arm in result.arms:
            suffix = "" if arm is result.arms[0] else f"-{arm.name}"
            write_text(folder / f"prompt{suffix}.txt", as_file(prompts_of(arm.program)))
            with replacing(folder / f"program{suffix}.json") as draft:
                arm.program.save(draft)
        write_text(folder / FIGURES_FILE, json.dumps(result.to_dict(), ensure_ascii=False, indent=1))
        write_text(folder / PAGE_FILE, optimization_report(result))
        if needs_a_person(result):
            _write_blind_pairs(result, folder)
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Run this again with another `out`.") from error


def needs_a_person(result: Optimization) -> bool:
    """Whether there is a gain, and no verifier to confirm it."""
    arm = result.arms[0]
    return not result.confirmed and arm.changed and not arm.doubts and arm.gains[REWARD].value > 0


def _write_blind_pairs(result: Optimization, folder: Path) -> None:
    """The key is a file of recorded scores, so `steelyard audit` gives the share that the optimised side won."""
    pairs, key = [], []
    for number, (old, new) in enumerate(
        zip(result.unoptimised.trials, result.arms[0].assessment.trials, strict=True), 1
    ):
        if (before := old[0].row) and (after := new[0].row) and before != after:
            after_first = random.Random(after.output).random() < 0.5
            a, b = (after, before) if after_first else (before, after)
            pairs.append({"id": str(number), **row_fields(a, "a"), **row_fields(b, "b")})
            key.append({"judge": "optimised", "id": str(number), "a": int(after_first), "b": int(not after_first)})
    write_lines(folder / PAIRS_FILE, pairs)
    write_lines(folder / KEY_FILE, key)
