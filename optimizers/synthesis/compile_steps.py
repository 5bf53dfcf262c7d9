"""Compiling the filter against people's votes, and the steering step against the share of pairs kept."""

from collections.abc import Sequence
from pathlib import Path

import dspy

from steelyard.core.errors import InputError
from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.pair_file import PairRecord
from steelyard.optimizers.compile.search import (
    DEFAULT_ROUNDS,
    EXAMPLES_PER_SUMMARY,
    Compiled,
    Optimizer,
    compile_program,
    expected_runs,
)
from steelyard.optimizers.synthesis.cells import Cell
from steelyard.optimizers.synthesis.estimate import PROMPT_TOKENS, estimate
from steelyard.optimizers.synthesis.files import KEPT
from steelyard.optimizers.synthesis.generation import IDENTICAL, LEAKED, Meter, PairGenerator, better_side_broke_policy
from steelyard.optimizers.synthesis.votes import Voted
from steelyard.programs.synthesis.pair_filter import PairFilter, filter_inputs
from steelyard.programs.synthesis.steering import LEVELS, steering_inputs

_REJECTED = "rejected: a judge preferred the side meant to be worse"
_BROKE_POLICY = "rejected: the agent broke its policy on the side meant to be better"
_FEEDBACK = {
    KEPT: "kept: the judges saw the intended difference",
    IDENTICAL: "dropped: the agent behaved identically under both instructions",
    LEAKED: "dropped: the agent repeated the words of its instruction",
}


def compile_filter(
    voted: Sequence[Voted],
    lm: ScheduledLM,
    writer: ScheduledLM | None = None,
    *,
    optimizer: Optimizer = "gepa",
    rounds: int = DEFAULT_ROUNDS,
    seed: int = 0,
) -> Compiled:
    """The score is agreement with the majority. Each pair is shown in both orders, and ties are left out."""
    examples, groups = _filter_examples(voted)

    def agrees(gold: dspy.Example, answer: dspy.Prediction) -> tuple[float, str]:
        verdict = "Right" if answer.better == gold.better else "Wrong"
        return float(answer.better == gold.better), f"{verdict}: people preferred conversation {gold.better}."

    return compile_program(
        PairFilter(), examples, groups, agrees, optimizer=optimizer, lm=lm, writer=writer, rounds=rounds, seed=seed
    )


def estimate_filter(voted: Sequence[Voted], lm: ScheduledLM, writer: ScheduledLM, rounds: int, seed: int) -> Usage:
    examples, groups = _filter_examples(voted)
    runs = expected_runs(groups, rounds, seed)
    size = PROMPT_TOKENS + sum(estimate_tokens(str(example.inputs().values())) for example in examples) // len(examples)
    usage = Usage.of_call(size, 60, lm.info.price, runs)
    usage.add(Usage.of_call(EXAMPLES_PER_SUMMARY * size, PROMPT_TOKENS, writer.info.price, rounds))
    return usage


def estimate_steering(
    generator: PairGenerator, cells: Sequence[Cell], rounds: int, max_steps: int | None
) -> tuple[Usage, Usage]:
    """A low and a high figure for the rollouts, beside which writing the prompts costs little."""
    each = estimate(cells, generator.models, 1, max_steps)
    runs = expected_runs([cell.group for cell in cells], rounds, generator.seed)
    return each.low.scaled(runs / len(cells)), each.high.scaled(runs / len(cells))


def _filter_examples(voted: Sequence[Voted]) -> tuple[list[dspy.Example], list[str]]:
    examples, groups = [], []
    for vote in voted:
        if vote.record is not None and vote.majority != "tie" and vote.outcome not in (IDENTICAL, LEAKED):
            for swapped in (False, True):
                inputs = filter_inputs(vote.record, swapped)
                better = "A" if (vote.majority == "a") != swapped else "B"
                examples.append(dspy.Example(**inputs, better=better).with_inputs(*inputs))
                groups.append(vote.record.group)
    return examples, groups


def compile_steering(
    generator: PairGenerator,
    cells: Sequence[Cell],
    writer: ScheduledLM | None = None,
    *,
    optimizer: Optimizer = "gepa",
    rounds: int = DEFAULT_ROUNDS,
) -> Compiled:
    """The score is the share of a cell's first draws that the filter keeps, so each example costs its rollouts."""
    if not generator.models.judges:
        raise InputError("Steering is compiled against the share of pairs that the filter keeps. Drop `no_filter`.")
    by_id = {cell.id: cell for cell in cells}
    examples = []
    for cell in cells:
        inputs = steering_inputs(cell.environment, cell.task, cell.criterion)
        examples.append(dspy.Example(**inputs, cell=cell.id).with_inputs(*inputs))

    def share_kept(gold: dspy.Example, written: dspy.Prediction) -> tuple[float, str]:
        steering = {level: written[level] for level in LEVELS}
        draws = list(generator.draw(by_id[gold.cell], steering, 1, Meter(generator.models)))
        outcomes = [draw.provenance["filter_outcome"] for draw in draws]
        return outcomes.count(KEPT) / len(outcomes), "\n".join(map(_feedback, draws))

    return compile_program(
        generator.steering,
        examples,
        [cell.group for cell in cells],
        share_kept,
        optimizer=optimizer,
        lm=generator.models.steering,
        writer=writer,
        rounds=rounds,
        seed=generator.seed,
    )


def _feedback(draw: PairRecord) -> str:
    rejected = _BROKE_POLICY if better_side_broke_policy(draw) else _REJECTED
    outcome = _FEEDBACK.get(draw.provenance["filter_outcome"], rejected)
    return " ".join([f"The {draw.gap} pair was {outcome}.", *draw.provenance["filter_reasons"][-1:]])


def check_target(out: Path) -> None:
    """Before anything is spent, and so that no file of pairs or votes is overwritten."""
    if out.suffix.lower() != ".json" or out.is_dir():
        raise InputError(
            f"A compiled program is one JSON file. Give `out` a name such as {out.stem or 'program'}.json."
        )
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if not out.exists():
            out.touch()
            out.unlink()
        elif b'"program"' not in out.read_bytes()[:100]:
            raise InputError(f"{out} exists and is not a compiled program. Choose another `out`.")
    except OSError as error:
        raise InputError(f"Cannot write {out} ({error.strerror}). Choose another `out`.") from error
