"""What synthesis would spend. No one knows how long a conversation runs, so the answer is a range."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from steelyard.core.environments.protocol import Environment, Task
from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.optimizers.synthesis.cells import Cell
from steelyard.optimizers.synthesis.generation import Models
from steelyard.programs.synthesis.pair_filter import LIMITS

PROMPT_TOKENS = 300  # a step's own instructions
USER_GUIDELINE_TOKENS = 500
OWN_AGENT_STEPS = 30


@dataclass(frozen=True)
class Assumptions:
    attempts: int
    steps: int | None  # None for the cap
    step_tokens: int  # what one message or tool result adds to a conversation
    reply_tokens: int


@dataclass(frozen=True)
class SynthesisEstimate:
    cells: int
    pairs: int
    low: Usage  # short episodes, and every first draw kept
    high: Usage  # every episode runs to its cap, and every retry is used


def cases(attempts: int) -> tuple[Assumptions, Assumptions]:
    """The low end and the high end."""
    return Assumptions(1, 3, 30, 20), Assumptions(attempts, None, 200, 150)


def estimate(cells: Sequence[Cell], models: Models, attempts: int, max_steps: int | None) -> SynthesisEstimate:
    totals = []
    for case in cases(attempts):
        total = Usage()
        for cell in cells:
            for usage in _cell(cell, models, case, steps_taken(cell.environment, case, max_steps)):
                total.add(usage)
        totals.append(total)
    return SynthesisEstimate(len(cells), sum(len(cell.gaps) for cell in cells), *totals)


def steps_taken(environment: Environment, case: Assumptions, max_steps: int | None) -> int:
    cap = max_steps or environment.max_steps or OWN_AGENT_STEPS
    return min(case.steps or cap, cap)


def episode(
    environment: Environment, task: Task, agent: ScheduledLM, user: ScheduledLM, case: Assumptions, steps: int
) -> Usage:
    tools = json.dumps([vars(tool) for tool in environment.tools])
    parties = (
        (agent, estimate_tokens(environment.policy + tools), steps // 2),
        (user, USER_GUIDELINE_TOKENS + estimate_tokens(task.description), (steps + 1) // 2),
    )
    total = Usage()
    for lm, brief, turns in parties:
        total.add(Usage.of_call(brief + steps * case.step_tokens // 2, case.reply_tokens, lm.info.price, turns))
    return total


def _cell(cell: Cell, models: Models, case: Assumptions, steps: int) -> list[Usage]:
    task, policy = estimate_tokens(cell.task.description), estimate_tokens(cell.environment.policy)
    usages = [Usage.of_call(PROMPT_TOKENS + task, 3 * case.reply_tokens, models.steering.info.price)]
    if cell.simulated and models.user:
        levels = {level for gap in cell.gaps for level in gap.split("-")}
        one = episode(cell.environment, cell.task, models.agents[cell.agent], models.user, case, steps)
        usages.append(one.scaled(case.attempts * len(levels)))
    shown = PROMPT_TOKENS + policy + 2 * min(steps * case.step_tokens, LIMITS[0] // 4)
    draws = case.attempts * len(cell.gaps)
    return usages + [Usage.of_call(shown, case.reply_tokens, judge.info.price, draws) for judge in models.judges]
