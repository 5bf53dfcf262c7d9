"""One GEPA search against one reward."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dspy

from steelyard.core.errors import InputError
from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.progress import counter
from steelyard.optimizers.agents.subjects import Subject, prompts_of
from steelyard.optimizers.compile.failures import Outcomes
from steelyard.optimizers.compile.gepa import run_gepa
from steelyard.programs.learned.reward import Reward

Grade = Callable[[dspy.Example, dspy.Prediction], dspy.Prediction]

MINIBATCH = 3
FEWEST_PROPOSALS = 2


@dataclass(frozen=True)
class Search:
    program: dspy.Module
    curve: list[tuple[int, float]]  # rollouts so far, and the best mean reward on the validation examples
    rollouts: int
    failed: int
    proposals: int  # new prompts that were written

    @property
    def was_real(self) -> bool:
        return self.proposals >= FEWEST_PROPOSALS


class Tagged(dspy.Module):
    """Counts the runs of a program, and returns each with the prompts that made it, for keeping them from judges."""

    def __init__(self, program: dspy.Module, outcomes: Outcomes) -> None:
        super().__init__()
        self.program, self.outcomes = program, outcomes

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with self.outcomes.counting():
            return dspy.Prediction(run=self.program(**inputs), prompts=list(prompts_of(self.program).values()))


def check_budget(subject: Subject, rollouts: int) -> None:
    least = len(subject.validation) + FEWEST_PROPOSALS * (2 * MINIBATCH + len(subject.validation))
    if rollouts < least:
        raise InputError(
            f"{rollouts} rollouts allow no real search: scoring one prompt takes {len(subject.validation)}. "
            f"Give --rollouts at least {least}."
        )


def learned_grade(subject: Subject, reward: Reward) -> Grade:
    return lambda gold, pred: subject.rewarded(reward, gold, pred)


def verifier_grade(subject: Subject, *, with_feedback: bool) -> Grade:
    def grade(gold: dspy.Example, pred: dspy.Prediction) -> dspy.Prediction:
        assert subject.verify
        score, feedback = subject.verify(gold, pred.run)
        if score is None:
            raise CallFailed("the verifier gave no verdict")
        return dspy.Prediction(score=score, feedback=feedback if with_feedback and feedback else None)

    return grade


def search(
    subject: Subject, grade: Grade, writer: ScheduledLM, rollouts: int, threads: int, seed: int, title: str
) -> Search:
    """GEPA keeps no checkpoint here. It is seeded, so a rerun takes the same path and the store answers along it."""
    with counter(title, rollouts, "rollout") as advance_to:
        student = Tagged(subject.program, Outcomes(""))
        found = run_gepa(
            student, subject.train, subject.validation, grade, writer, rollouts, threads, seed, progress=advance_to
        )
    return Search(found.program.program, found.curve, found.rollouts, found.failed, found.proposals)
