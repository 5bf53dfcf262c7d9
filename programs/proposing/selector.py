"""The second stage of retrieval: an LM picks from the cards that ColBERT found."""

from collections.abc import Sequence
from typing import Annotated

import dspy
from pydantic import Field

from steelyard.metric_bank.card import MetricCard
from steelyard.programs.adapters import StepAdapter


class PickMetrics(dspy.Signature):
    """From the metric cards, pick the `count` metrics most likely to track how people rate outputs on this task.
    Prefer metrics that measure different things. List their exact names, the most promising first."""

    task: str = dspy.InputField()
    cards: str = dspy.InputField()
    count: int = dspy.InputField()
    names: Annotated[list[str], Field(min_length=1)] = dspy.OutputField(desc='["<name>", ...]')


class Selector(dspy.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pick = dspy.Predict(PickMetrics, temperature=0.0, max_tokens=800)

    def forward(self, task: str, cards: str, count: int) -> dspy.Prediction:
        with dspy.context(adapter=StepAdapter()):
            return self.pick(task=task, cards=cards, count=count)

    def choose(self, task: str, cards: Sequence[MetricCard], count: int) -> list[MetricCard]:
        """`count` cards. Where the model names too few real ones, the order of `cards` fills the rest."""
        if len(cards) <= count:
            return list(cards)
        names = self(task=task, cards="\n\n".join(card.text() for card in cards), count=count).names
        rank = {name: place for place, name in reversed(list(enumerate(name.strip().casefold() for name in names)))}
        return sorted(cards, key=lambda card: rank.get(card.name.casefold(), len(names)))[:count]
