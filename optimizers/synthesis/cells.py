"""One cell for each domain, task and criterion, with its gap and its agent model."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from steelyard.core.environments.protocol import Environment, Task
from steelyard.programs.synthesis.criteria import PairCriterion

GAPS = ("bad-ok", "ok-good", "bad-good")  # the worse level, then the better


@dataclass(frozen=True)
class Cell:
    environment: Environment
    task: Task
    criterion: PairCriterion
    gaps: tuple[str, ...]
    agent: int  # which of the agent models plays both sides

    @property
    def simulated(self) -> bool:
        """Whether our models play the agent and the user."""
        return self.environment.max_steps is not None

    @property
    def group(self) -> str:
        return f"{self.environment.name}/{self.task.id}"

    @property
    def id(self) -> str:
        return f"{self.group}/{self.criterion.name}"


def make_cells(
    environments: Sequence[Environment],
    criteria: Sequence[PairCriterion],
    *,
    agents: int = 1,
    limit: int | None = None,
    all_gaps: bool = False,
    seed: int = 0,
) -> list[Cell]:
    """Gaps are dealt in turn over shuffled tasks, so within a criterion their counts differ by one at most.

    Models are dealt so that each meets every gap. Domains alternate, so a run that stops early is still a fair sample.
    """
    placed = []
    dealt = 0
    for environment in environments:
        tasks = random.Random(f"{seed}/{environment.name}").sample(environment.tasks, len(environment.tasks))[:limit]
        for place, task in enumerate(tasks):
            for shift, criterion in enumerate(criteria):
                turn = dealt + place
                gaps = GAPS if all_gaps else (GAPS[(turn + shift) % len(GAPS)],)
                agent = (turn // len(GAPS) + turn % len(GAPS)) % agents
                placed.append((place / len(tasks), Cell(environment, task, criterion, gaps, agent)))
        dealt += len(tasks)
    return [cell for _, cell in sorted(placed, key=lambda entry: entry[0])]
