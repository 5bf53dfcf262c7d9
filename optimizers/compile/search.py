"""Compiling any DSPy program with MIPROv2 or GEPA, and measuring it on groups that the optimiser never saw."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import dspy
import numpy as np

from steelyard.core.errors import InputError
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.parallel import thread_pool
from steelyard.core.progress import track
from steelyard.core.stats.resampling import assign_folds
from steelyard.core.stats.shares import paired_difference
from steelyard.optimizers.compile.failures import EXAMPLE_FAILURES, Outcomes, Watched, WatchedAdapter
from steelyard.optimizers.compile.gepa import run_gepa
from steelyard.optimizers.compile.quiet import audible, quiet_optimizer
from steelyard.programs.adapters import OptimizerAdapter
from steelyard.programs.learned.evaluation import SIGNIFICANCE

logger = logging.getLogger(__name__)

Optimizer = Literal["mipro", "gepa"]
Grade = Callable[[dspy.Example, dspy.Prediction], tuple[float, str]]  # a score in 0-1, and feedback in words

OPTIMIZERS = {"mipro": "MIPROv2", "gepa": "GEPA"}
FEWEST_GROUPS = 6
MOST_VALIDATION_EXAMPLES = 60
DEFAULT_ROUNDS = 6
EXAMPLES_PER_SUMMARY = 3
GOOD_ENOUGH_FOR_A_DEMO = 0.75


@dataclass(frozen=True)
class HeldOutGain:
    """The mean score on unseen groups. `low`, `high` and `p_value` are those of the gain."""

    optimizer: str
    before: float
    after: float
    low: float
    high: float
    p_value: float
    examples: int
    groups: int
    failed: int  # of those examples, before or after; each scored 0
    changed: bool

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def describe(self, measure: str = "score") -> str:
        unseen = f"{self.examples} examples from {self.groups} groups that {OPTIMIZERS[self.optimizer]} did not see"
        failed = f" {self.failed} of them failed and scored 0." if self.failed else ""
        if not self.changed:
            return f"No prompt beat the original, whose {measure} is {self.before:.1%} on {unseen}.{failed}"
        verdict = "a real change" if self.p_value <= SIGNIFICANCE else "which could be chance"
        return (
            f"On {unseen}, {measure} went from {self.before:.1%} to {self.after:.1%} (gain {100 * self.low:+.0f} to "
            f"{100 * self.high:+.0f} points, p = {self.p_value:.2g}), {verdict}.{failed}"
        )


@dataclass(frozen=True)
class Compiled:
    program: Any
    result: HeldOutGain
    seen: frozenset[str]  # the groups that the optimiser was given


def split_by_group(groups: Sequence[str], seed: int) -> tuple[list[int], list[int], list[int]]:
    """The places of the examples to learn from, to choose a prompt on, and to report on: a third of the groups each."""
    if (count := len(set(groups))) < FEWEST_GROUPS:
        raise InputError(
            f"Compiling needs examples from at least {FEWEST_GROUPS} groups (tasks or inputs), so that some stay "
            f"unseen; there are {count}. Add examples of other tasks."
        )
    rng = np.random.default_rng(seed)
    folds = assign_folds(np.unique(groups, return_inverse=True)[1], 3, rng)
    train, validation, test = (rng.permutation(np.flatnonzero(folds == fold)).tolist() for fold in range(3))
    return train, validation[:MOST_VALIDATION_EXAMPLES], sorted(test)


def expected_runs(groups: Sequence[str], rounds: int, seed: int) -> int:
    """Of the program: the search, and the unseen examples before and after it."""
    _, validation, test = split_by_group(groups, seed)
    return rounds * len(validation) + 2 * len(test)


def compile_program(
    program: dspy.Module,
    examples: Sequence[dspy.Example],
    groups: Sequence[str],
    metric: Grade,
    *,
    optimizer: Optimizer,
    lm: ScheduledLM,
    writer: ScheduledLM | None = None,
    demos: int = 0,
    rounds: int = DEFAULT_ROUNDS,
    seed: int = 0,
) -> Compiled:
    """A copy of `program`, run on `lm`, with instructions by `writer` and from MIPROv2 up to `demos` examples.

    The search costs about `rounds` passes over the validation examples. An example whose call fails scores 0;
    when most do, or the run is stopped, this raises where DSPy would return the original prompt.
    """
    writer = writer or lm
    check_optimizer(optimizer, writer, rounds)
    places = split_by_group(groups, seed)
    train, validation, test = ([examples[place] for place in part] for part in places)
    with lm.scheduler:
        before = _measure(program, test, metric, lm, "Before")
        logger.info(f"Compiling with {OPTIMIZERS[optimizer]} on {len(train) + len(validation)} examples.")
        best = search_prompts(program, train, validation, metric, optimizer, lm, writer, demos, rounds, seed)
        changed = _prompts(best) != _prompts(program)
        after = _measure(best, test, metric, lm, "After") if changed else before
    old, new = ([score or 0.0 for score in scores] for scores in (before, after))
    unseen = [groups[place] for place in places[2]]
    gain = paired_difference(new, old, unseen, seed)
    result = HeldOutGain(
        optimizer,
        float(np.mean(old)),
        float(np.mean(new)),
        gain.low,
        gain.high,
        gain.p_value,
        examples=len(test),
        groups=len(set(unseen)),
        failed=sum(None in scores for scores in zip(before, after, strict=True)),
        changed=changed,
    )
    return Compiled(best, result, frozenset(groups[place] for place in places[0] + places[1]))


def check_optimizer(optimizer: str, writer: ScheduledLM, rounds: int) -> None:
    if optimizer not in OPTIMIZERS:
        raise InputError(f"Unknown optimiser {optimizer!r}. Use {' or '.join(OPTIMIZERS)}.")
    if writer.info.kind == "local-yes-no":
        raise InputError(f"{writer.info.name} only answers yes or no, so it cannot write a prompt. Use a chat model.")
    if rounds < 2:
        raise InputError("Compiling takes at least 2 rounds: the original prompt and one other.")


def search_prompts(
    program: dspy.Module,
    train: list[dspy.Example],
    validation: list[dspy.Example],
    metric: Grade,
    optimizer: Optimizer,
    lm: ScheduledLM,
    writer: ScheduledLM,
    demos: int,
    rounds: int,
    seed: int,
    *,
    labeled_demos: int = 0,
    auto: Literal["light", "medium", "heavy"] | None = None,
    examples_per_summary: int = EXAMPLES_PER_SUMMARY,
) -> Any:
    """The best program that the optimiser finds. It raises where DSPy would return the original after failures.

    The keywords are MIPROv2's. `auto` is DSPy's own preset, and takes the place of `rounds`.
    """
    threads = 1 if lm.info.kind == "local-chat" else lm.scheduler.concurrency
    if optimizer == "gepa":

        def with_feedback(gold: dspy.Example, pred: dspy.Prediction) -> dspy.Prediction:
            score, feedback = metric(gold, pred)
            return dspy.Prediction(score=score, feedback=feedback)

        budget = rounds * len(validation)
        with dspy.context(lm=lm, adapter=OptimizerAdapter()):
            return run_gepa(program, train, validation, with_feedback, writer, budget, threads, seed).program

    runs, proposals = Outcomes("runs of the program"), Outcomes("requests for a new prompt")

    def graded(gold: dspy.Example, pred: dspy.Prediction, trace: Any = None) -> float:
        with runs.counting(attempts=0), audible(), dspy.context(trace=None):
            return metric(gold, pred)[0]

    mipro = dspy.MIPROv2(
        graded,
        prompt_model=writer,
        task_model=lm,
        auto=auto,
        num_candidates=None if auto else rounds,
        max_bootstrapped_demos=demos,
        max_labeled_demos=labeled_demos,
        max_errors=len(train) + len(validation) + 1,
        metric_threshold=GOOD_ENOUGH_FOR_A_DEMO,
        num_threads=threads,
        seed=seed,
    )
    # A trial that repeats a prompt is answered by the store, so extra trials only make sure that each is tried.
    effort = {} if auto else {"num_trials": 2 * rounds, "minibatch": False, "program_aware_proposer": False}
    try:
        with quiet_optimizer(), dspy.context(lm=lm, adapter=WatchedAdapter(proposals)):
            student = Watched(program.deepcopy(), runs)
            return mipro.compile(
                student, trainset=train, valset=validation, view_data_batch_size=examples_per_summary, **effort
            ).program
    finally:
        lm.scheduler.raise_if_stopped()
        writer.scheduler.raise_if_stopped()
        runs.check()
        proposals.check()


def _measure(
    program: dspy.Module, examples: Sequence[dspy.Example], metric: Grade, lm: ScheduledLM, title: str
) -> list[float | None]:
    runs = Outcomes("runs of the program")

    def score(example: dspy.Example) -> float | None:
        try:
            with runs.counting(), dspy.context(lm=lm, adapter=OptimizerAdapter(), disable_history=True, trace=None):
                return float(metric(example, program(**example.inputs()))[0])
        except EXAMPLE_FAILURES:
            return None

    with thread_pool(lm.scheduler.concurrency) as pool:
        scores = list(track(pool.map(score, examples), title, len(examples), unit="example"))
    runs.check()
    return scores


def _prompts(program: dspy.Module) -> list[tuple[str, int]]:
    return [(step.signature.instructions, len(step.demos)) for step in program.predictors()]
