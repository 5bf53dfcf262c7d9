"""A learned metric as a reward for DSPy's optimisers, with feedback that says what to change."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dspy
import numpy as np

from steelyard.core.errors import InputError
from steelyard.core.lm.failures import CallFailed
from steelyard.core.reading import row_from_fields
from steelyard.core.reading.cells import as_text
from steelyard.core.rows import Row
from steelyard.metric_bank.free.tool_use import steps
from steelyard.metric_bank.text import words
from steelyard.programs.judging.items import shorten
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result

Source = str | Callable[[Any, Any], Any]

ROLES = ("input", "output", "context", "references", "messages")
PARTS_IN_FEEDBACK = 4
TURNS_IN_FEEDBACK = 5
_TURN_CHARS = 500


class Reward:
    """Call it as DSPy does, with `(gold, pred)`. A row that cannot be scored raises, and is never worth 0."""

    def __init__(self, metric: LearnedMetric, fields: Mapping[str, Source]) -> None:
        check_fields(fields)
        self.metric, self.fields = metric, fields
        # Whatever the recipe, a part earns nothing beyond the range that it was fitted on.
        self._weights = replace(metric.data.weights, bounded=True)
        self.threshold = self._squashed(metric.threshold - metric.baseline)

    def __call__(
        self, gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
    ) -> dspy.Prediction:
        return self.of_row(row_of(gold, pred, self.fields))

    def of_row(self, row: Row) -> dspy.Prediction:
        """`score`, `feedback`, `objective_scores`, and the row's `strangeness` to the metric."""
        (result,) = self.metric.stream([row])
        if result.error:
            raise CallFailed(f"the reward could not score this output: {result.error}")
        parts = self._contributions(result)
        return dspy.Prediction(
            score=self._squashed(sum(parts.values())),
            feedback=self._feedback(row, result),
            objective_scores={
                name: part.value if self._is_judge(name) else self._squashed(parts[name])
                for name, part in result.details.items()
            },
            strangeness=self.metric.strangeness(result),
        )

    def value(self, result: Result) -> float | None:
        """The reward for a result of the metric."""
        return None if result.error else self._squashed(sum(self._contributions(result).values()))

    def _contributions(self, result: Result) -> dict[str, float]:
        values = np.array([[part.value for part in result.details.values()]], dtype=float)
        return dict(zip(result.details, self._weights.contributions(values)[0].tolist(), strict=True))

    def _squashed(self, gain: float) -> float:
        """Unlike a logistic curve, this one keeps a usable slope far from the mean."""
        deviations = gain / (self._weights.spread or 1.0)
        return 0.5 + 0.5 * deviations / math.sqrt(deviations**2 + 4)

    def _is_judge(self, name: str) -> bool:
        return self.metric.data.cards[name].cost == "lm"

    def _feedback(self, row: Row, result: Result) -> str:
        losses = {}
        for name, term in self._weights.terms.items():
            if (value := result.details[name].value) is not None:
                # Short of a typical good output, as a count's extreme is seldom what raters want.
                aim = term.mean + math.copysign(term.scale, term.weight)
                best = term.high if self._is_judge(name) else min(max(aim, term.low), term.high)
                losses[name] = term.weight * (best - min(max(value, term.low), term.high)) / term.scale
        worst = sorted((name for name in losses if losses[name] > 0), key=losses.__getitem__, reverse=True)
        lines = [self._advice(name, result) for name in worst[:PARTS_IN_FEEDBACK]]
        low, high = self._weights.label_range
        opening = f"People would rate this about {result.score:.3g}, on a scale from {low:g} to {high:g}."
        sections = [opening, "It lost the most on:\n" + "\n".join(lines) if lines else "No part held it back."]
        if row.messages:
            reasons = [result.details[name].reason for name in worst[:PARTS_IN_FEEDBACK]]
            sections.append(f"The turns that matter:\n{turns_that_matter(row, reasons)}")
        return "\n".join(sections)

    def _advice(self, name: str, result: Result) -> str:
        part, about = result.details[name], self.metric.data.cards[name].description
        if self._is_judge(name):
            return f"- {name}, {part.value:.2f} of 1. {about} {part.reason}".rstrip()
        wanted = "more" if self._weights.terms[name].weight > 0 else "less"
        return f"- {name} ({part.reason or f'{part.value:.3g}'}), where better outputs have {wanted}. {about}"


def check_fields(fields: Mapping[str, Source]) -> None:
    if unknown := sorted(fields.keys() - set(ROLES)):
        raise InputError(f"A row has no {unknown[0]!r}. Map your fields to any of {', '.join(ROLES)}.")


def row_of(gold: Any, pred: Any, fields: Mapping[str, Source]) -> Row:
    """What a judge may see of a program's run. System turns are left out, as they hold the prompt."""
    given = {role: _look_up(source, role, gold, pred) for role, source in fields.items()}
    made = {"output": pred} if isinstance(pred, str) else {k: v for k, v in pred.items() if k != "reasoning"}
    if not given.keys() & {"output", "messages"}:
        role = "messages" if "messages" in made else "output"
        if role not in made and len(made) != 1:
            raise InputError(f"The prediction has {', '.join(made) or 'no field'}. Name the one to rate, as output=.")
        given[role] = made[role] if role in made else next(iter(made.values()))
    asked = dict(gold.inputs().items()) if getattr(gold, "_input_keys", None) else {"input": gold.get("input")}
    asked = {name: value for name, value in asked.items() if name not in fields.values()}
    if "context" in asked:
        given.setdefault("context", asked.pop("context"))
    given.setdefault("input", "\n\n".join(filter(None, map(as_text, asked.values()))))
    row = row_from_fields(given)
    return replace(row, messages=tuple(turn for turn in row.messages if turn.role != "system"))


def _look_up(source: Source, role: str, gold: Any, pred: Any) -> Any:
    if callable(source):
        return source(gold, pred)
    # An example may hold the gold answer under the output's name, so each role looks on its own side.
    holders = [pred] if role in ("output", "messages") else [gold, pred]
    for holder in holders:
        if not isinstance(holder, str) and source in holder:
            return holder[source]
    raise InputError(f"The {role} is mapped to {source!r}, and this run has no such field. Correct {role}=.")


def turns_that_matter(row: Row, reasons: Sequence[str]) -> str:
    """The request, the last reply, failed calls, and the turns that share the most rare words with `reasons`."""
    vocabularies = [set(words(str(turn))) for turn in row.messages]
    clues = {word for reason in reasons for word in words(reason) if len(word) > 3}
    weight = [sum(1 / sum(word in other for other in vocabularies) for word in clues & own) for own in vocabularies]
    for step in steps(row.messages):
        weight[step.position] += 2 * step.failed
    roles = [turn.role for turn in row.messages]
    for role, places in (("user", range(len(roles))), ("assistant", reversed(range(len(roles))))):
        weight[next((place for place in places if roles[place] == role), 0)] += 3
    chosen = set(sorted(range(len(weight)), key=lambda place: -weight[place])[:TURNS_IN_FEEDBACK])
    chosen |= {place + 1 for place in chosen if roles[place + 1 : place + 2] == ["tool"]}
    return "\n".join(f"[{place + 1}] {shorten(str(row.messages[place]), _TURN_CHARS)}" for place in sorted(chosen))
