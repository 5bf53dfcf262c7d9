"""What two agent runs are compared on: PADMÉ's three criteria, or a user's own."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from steelyard.core.errors import InputError
from steelyard.metric_bank.text import words


@dataclass(frozen=True)
class PairCriterion:
    name: str
    description: str

    @property
    def wording(self) -> tuple[str, ...]:
        """The description, less its case, spacing and punctuation."""
        return words(self.description)

    def __str__(self) -> str:
        return f"{self.name}: {self.description}"


BUILT_IN = {
    criterion.name: criterion
    for criterion in (
        PairCriterion(
            "friendliness",
            "How warm, polite and considerate the agent is towards the user. "
            "Whether the user got what they came for does not count.",
        ),
        PairCriterion(
            "communication_clarity",
            "How easy the agent's messages are to follow: what it did, what it needs and what comes next. "
            "Neither warmth nor the outcome counts.",
        ),
        PairCriterion(
            "task_resolution",
            "How fully the agent settled the user's problem. Refusing what the policy forbids counts as settling it. "
            "The agent's manner does not count.",
        ),
    )
}


def canonical_name(name: str) -> str:
    """The same for every spelling of a name: "Task resolution", "task-resolution" and "task_resolution"."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def parse_criterion(given: str | PairCriterion) -> PairCriterion:
    """A built-in criterion by its name, or the user's own from `NAME=DESCRIPTION`."""
    if isinstance(given, PairCriterion):
        return given
    name, equals, description = (part.strip() for part in given.partition("="))
    if not equals and (known := BUILT_IN.get(canonical_name(name))):
        return known
    if not (name and description):
        raise InputError(
            f"Unknown criterion {given!r}. Use one of {', '.join(BUILT_IN)}, or describe your own as NAME=DESCRIPTION."
        )
    return PairCriterion(name, description)


def parse_criteria(given: Iterable[str | PairCriterion] | str = ()) -> list[PairCriterion]:
    """The criteria named, each once however it is spelled, or all the built-in ones when none is."""
    distinct: dict[str, PairCriterion] = {}
    for criterion in map(parse_criterion, [given] if isinstance(given, str) else given):
        first = distinct.setdefault(canonical_name(criterion.name), criterion)
        if first.wording != criterion.wording:
            raise InputError(f"Two criteria are named {criterion.name!r}. Give each its own name.")
    return list(distinct.values() or BUILT_IN.values())
