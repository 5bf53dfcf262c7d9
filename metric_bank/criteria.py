"""What an LM judge is asked, and a library of general criteria for models that cannot propose their own."""

import functools
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from importlib import resources
from typing import Any, Literal

from steelyard.metric_bank.card import MetricCard, Need

JudgeKind = Literal["single", "rubric", "example", "compiled", "library", "plain", "taught", "user"]

_IMPLEMENTATIONS: dict[JudgeKind, str] = {
    "single": "An LM judge, written for this task, asks",
    "rubric": "An LM judge with a five-level rubric, written for this task, asks",
    "example": "An LM judge that is shown rated examples asks",
    "compiled": "An LM judge whose prompt was compiled to predict the label asks",
    "library": "An LM judge asks",
    "plain": "An LM judge that is told only the task asks",
    "taught": "An LM judge that is given guidelines and rated examples asks",
    "user": "An LM judge asks",
}


@dataclass(frozen=True)
class Criterion:
    name: str
    kind: JudgeKind
    question: str
    description: str
    intended_use: str
    limitations: str
    levels: tuple[str, ...] = ()  # a rubric, worst first
    needs: tuple[Need, ...] = ()
    output_only: bool = False
    must_pass: bool = False
    weight: float | None = None  # its share of the metric, where the owner has fixed it

    @property
    def is_overall(self) -> bool:
        """Whether it rates the whole output, and not one quality of it."""
        return self.kind in ("plain", "taught")

    @property
    def card(self) -> MetricCard:
        rubric = "".join(f" ({number}) {level}" for number, level in enumerate(self.levels, 1))
        implementation = f"{_IMPLEMENTATIONS[self.kind]}: {self.question}{rubric}"
        texts = (self.description, self.intended_use, implementation, self.limitations)
        return MetricCard(self.name, *texts, range=(0.0, 1.0), needs=self.needs, cost="lm")

    def named_apart(self, taken: set[str]) -> "Criterion":
        """This criterion under a name that is not in `taken`, to which the name is added."""
        names = (self.name, *(f"{self.name}_{number}" for number in range(2, len(taken) + 3)))
        name = next(name for name in names if name not in taken)
        taken.add(name)
        return replace(self, name=name)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Criterion":
        return cls(**{**saved, "levels": tuple(saved.get("levels", ())), "needs": tuple(saved.get("needs", ()))})


OVERALL = Criterion(
    "overall_quality",
    "plain",
    question="Is the output a good result for the task?",
    description="Overall quality, as the judge model sees it.",
    intended_use="The baseline that a learned metric should beat.",
    limitations="Reflects the model's taste, not the raters'.",
)
RATING = Criterion(
    "rating",
    "taught",
    question="How highly would these raters rate the output?",
    description="The raters' own score, as predicted by a judge that was taught from their ratings.",
    intended_use="The start of the metric, which the other parts correct.",
    limitations="It knows only the tastes that the rated examples reveal.",
)


@functools.cache
def library() -> tuple[Criterion, ...]:
    entries = tomllib.loads(resources.files(__package__).joinpath("criteria.toml").read_text(encoding="utf-8"))
    return tuple(Criterion.from_dict({"name": name, "kind": "library", **entry}) for name, entry in entries.items())
