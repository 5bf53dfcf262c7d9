"""One GEPA search against one reward."""

from dataclasses import replace

import dspy

from steelyard.core.errors import InputError
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.progress import counter
from steelyard.optimizers.agents.subjects import Recorded, Subject
from steelyard.optimizers.compile.gepa import FEWEST_PROPOSALS, MINIBATCH, FeedbackMetric, Search, run_gepa
from steelyard.programs.learned.reward import Reward

_ADVICE = (
    "The instruction will be tested on other inputs, so give general rules and none of these examples' names, ids or "
    "answers. Keep what already works. Judge from its outputs how capable the model is: a weak one is only confused by "
    "a long instruction. Do not script sentences for it to say, as output that repeats the instruction earns nothing."
)
_POLICY = "The agent is shown this after the instruction, so point to what it overlooks and do not copy it:"


def check_budget(subject: Subject, rollouts: int, minibatch: int = MINIBATCH) -> None:
    least = len(subject.validation) + FEWEST_PROPOSALS * (2 * minibatch + len(subject.validation))
    if rollouts < least:
        raise InputError(
            f"{rollouts} rollouts allow no real search: scoring one prompt takes {len(subject.validation)}. "
            f"Raise `rollouts` to at least {least}."
        )


def learned_grade(subject: Subject, reward: Reward) -> FeedbackMetric:
    return lambda gold, pred: subject.rewarded(reward, gold, pred)


def verifier_grade(subject: Subject, *, with_feedback: bool) -> FeedbackMetric:
    def grade(gold: dspy.Example, pred: dspy.Prediction) -> dspy.Prediction:
        score, feedback = subject.verdict(gold, pred)
        return dspy.Prediction(score=score, feedback=feedback if with_feedback and feedback else None)

    return grade


def search(
    subject: Subject,
    grade: FeedbackMetric,
    writer: ScheduledLM,
    rollouts: int,
    threads: int,
    seed: int,
    title: str,
    minibatch: int = MINIBATCH,
) -> Search:
    advice = f"{_ADVICE}\n\n{_POLICY}\n{subject.policy}" if subject.policy else _ADVICE
    with counter(title, rollouts, "rollout") as advance_to:
        found = run_gepa(
            Recorded(subject.program),
            subject.train,
            subject.validation,
            grade,
            writer,
            rollouts,
            threads,
            seed,
            minibatch=minibatch,
            advice=advice,
            progress=advance_to,
        )
    return replace(found, program=found.program.program)
