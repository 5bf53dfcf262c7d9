"""Compiling a judge's instructions against pairs, and the JSON file that holds the result."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import dspy
from pydantic import TypeAdapter, ValidationError

from steelyard.core.errors import InputError
from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.scheduled import ScheduledLM, replicate
from steelyard.core.lm.usage import Usage
from steelyard.optimizers.audit.figures import TIE
from steelyard.optimizers.audit.judges import ModelJudge
from steelyard.optimizers.audit.pairs import Case
from steelyard.optimizers.compile import search
from steelyard.optimizers.compile.search import HeldOutGain, Optimizer, compile_program, split_by_group
from steelyard.programs.judging.judges import PROMPT_VERSION
from steelyard.programs.judging.pair_judge import PairJudge, Sides
from steelyard.programs.judging.prompts import MODES
from steelyard.programs.saved_steps import not_compiled, read_program, save_program

_MOST_SUMMARIES = 10  # MIPROv2's own limit on calls that describe the data
_INSTRUCTION_TOKENS = 200


@dataclass(frozen=True)
class CompiledJudge:
    model: str
    endpoint: str | None
    mode: str
    task: str
    tool_chars: int | None
    instructions: str
    seen: list[str]  # fingerprints of the pairs that the optimiser was given, which no audit may count
    result: HeldOutGain
    prompt_version: int = 1  # of the text around the instructions, which were tuned to it

    def program(self) -> PairJudge:
        return PairJudge(self.task, MODES[self.mode], self.tool_chars, self.instructions, self.prompt_version)

    def save(self, path: Path) -> None:
        settings = {name: value for name, value in asdict(self).items() if name != "instructions"}
        save_program(self.program(), path, settings)

    @classmethod
    def read(cls, path: Path) -> "CompiledJudge":
        saved = read_program(PairJudge, path)
        try:
            judge = TypeAdapter(cls).validate_python(saved.settings | {"instructions": saved.instructions})
        except ValidationError as error:
            raise not_compiled(path) from error
        if judge.mode not in MODES or judge.prompt_version > PROMPT_VERSION:
            raise InputError(f"{path} was written by a newer Steelyard. Upgrade to read it.")
        return judge


def compile_judge(
    student: ModelJudge, cases: Sequence[Case], optimizer: Optimizer, writer: ScheduledLM, seed: int
) -> CompiledJudge:
    """Only instructions are compiled: an example rated on one criterion would mislead on the others."""
    decided = [case for case in cases if case.decided]
    examples = [
        dspy.Example(sides=_sides(case), preferred=case.pair.preferred).with_inputs("sides") for case in decided
    ]
    groups, judge, lm = [case.pair.group for case in decided], student.program, student.lm
    made = compile_program(judge, examples, groups, _grade, optimizer=optimizer, lm=lm, writer=writer, seed=seed)
    seen = student.seen | {case.fingerprint() for case in cases if case.pair.group in made.seen}
    prompt = judge.mode.name, judge.task, judge.tool_chars, made.program.rate.signature.instructions
    return CompiledJudge(lm.info.name, lm.info.endpoint, *prompt, sorted(seen), made.result, judge.prompt_version)


def unseen_cases(cases: Sequence[Case], seed: int) -> list[Case]:
    """Those that compiling with `seed` will leave for the audit."""
    seen = {case.pair.group for case in cases if case.decided} - {case.pair.group for case in _split(cases, seed)[2]}
    return [case for case in cases if case.pair.group not in seen]


def estimate_compiling(
    student: ModelJudge, cases: Sequence[Case], optimizer: Optimizer, writer: ScheduledLM, seed: int
) -> Usage:
    """The search alone, roughly: its length depends on what it finds. The audit pays for the unseen pairs."""
    train, validation, _ = _split(cases, seed)
    usage, rounds = Usage(), search.DEFAULT_ROUNDS
    with replicate("new prompt"):  # the store holds no reply to a prompt that is not yet written
        usage.add(student.estimate(validation, 1).scaled(rounds))
    shown = search.EXAMPLES_PER_SUMMARY * sum(estimate_tokens(repr(_sides(case))) for case in train) // len(train)
    summaries = min(_MOST_SUMMARIES, len(train) // search.EXAMPLES_PER_SUMMARY) + 1
    calls = rounds + summaries if optimizer == "mipro" else rounds
    usage.add(Usage.of_call(shown + 2 * _INSTRUCTION_TOKENS, _INSTRUCTION_TOKENS, writer.info.price, calls))
    return usage


def _split(cases: Sequence[Case], seed: int) -> list[list[Case]]:
    decided = [case for case in cases if case.decided]
    return [[decided[place] for place in part] for part in split_by_group([c.pair.group for c in decided], seed)]


def _sides(case: Case) -> Sides:
    return Sides(case.pair.a, case.pair.b, case.criterion)


def _grade(gold: dspy.Example, scored: dspy.Prediction) -> tuple[float, str]:
    better, worse = (scored.a, scored.b) if gold.preferred == "a" else (scored.b, scored.a)
    lead = better.value - worse.value
    outcome = "Right" if lead > TIE else "Wrong" if lead < -TIE else "A tie, which counts as wrong"
    # Reflection is shown the call for one side only, so the feedback holds both.
    return float(lead > TIE), (
        f"{outcome}. Each side of this pair was rated alone, and side {gold.preferred} should score higher. On a scale "
        f"of 0 to 1 it got {better.value:.2f} ({better.reason}) and the other {worse.value:.2f} ({worse.reason}). "
        f"The instruction must serve for rating one item at a time, on any criterion.\n{gold.sides!r}"
    )
