"""A learned metric as a reward for DSPy's optimisers, with feedback that says what went wrong."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import dspy

from steelyard.core.lm.failures import CallFailed
from steelyard.core.rows import Row
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.free.tool_use import steps
from steelyard.programs.judging.items import shorten
from steelyard.programs.learned.result import Result
from steelyard.programs.learned.runs import Source, check_fields, row_of
from steelyard.programs.learned.storage import MetricData

PARTS_IN_FEEDBACK = 4
TURNS_IN_FEEDBACK = 4
FAULTLESS = 0.9  # a judge's score from which, with no reason given, there is nothing to learn
_TURN_CHARS = 400
_CONTEXT_CHARS = 1500


class Scorer(Protocol):
    """What a reward needs of a learned metric."""

    data: MetricData

    @property
    def baseline(self) -> float: ...

    @property
    def threshold(self) -> float: ...

    @property
    def guidelines(self) -> Sequence[str]: ...

    def stream(self, rows: Iterable[Row]) -> Iterator[Result]: ...

    def extrapolation(self, result: Result) -> float: ...


class _Demonstration(dspy.Prediction):
    """When bootstrapping, DSPy keeps a run whose reward is true, which a plain `Prediction` always is."""

    def __bool__(self) -> bool:
        return bool(self.passed)


class Reward:
    """Call it as DSPy does, with `(gold, pred)`. A row that cannot be scored raises, and is never worth 0."""

    def __init__(self, metric: Scorer, fields: Mapping[str, Source]) -> None:
        check_fields(fields)
        self.metric, self.fields = metric, dict(fields)
        self.threshold = self._squashed(metric.threshold - metric.baseline)

    def __call__(
        self, gold: Any, pred: Any, trace: Any = None, pred_name: str | None = None, pred_trace: Any = None
    ) -> dspy.Prediction:
        rewarded = self.of_row(row_of(gold, pred, self.fields))
        if trace is None or pred_name is not None:
            return rewarded
        return _Demonstration(**rewarded, passed=rewarded.score >= self.threshold and not rewarded.result.failed)

    def of_row(self, row: Row) -> dspy.Prediction:
        """`score`, `feedback`, `objective_scores`, the metric's `result`, and the row's `extrapolation`."""
        (result,) = self.metric.stream([row])
        if result.error:
            raise CallFailed(f"the reward could not score this output: {result.error}")
        cards, extrapolation = self.metric.data.cards, self.metric.extrapolation(result)
        return dspy.Prediction(
            score=self.value(result),
            feedback=self._feedback(row, result),
            objective_scores={
                name: result.details[name].value
                if cards[name].cost == "lm"
                else self._squashed(result.parts[name] or 0)
                for name in self.metric.data.weights.terms
            },
            result=result,
            extrapolation=extrapolation,
            strangeness=extrapolation,  # its released name
        )

    def value(self, result: Result) -> float | None:
        """The reward for a result. It rises with the score alone, so whatever caps the score caps it too."""
        return None if result.score is None else self._squashed(result.score - self.metric.baseline)

    def _squashed(self, gain: float) -> float:
        """Unlike a logistic curve, this one keeps a usable slope far from the mean."""
        deviations = gain / (self.metric.data.weights.spread or 1.0)
        return 0.5 + 0.5 * deviations / math.sqrt(deviations**2 + 4)

    def _feedback(self, row: Row, result: Result) -> str:
        low, high = self.metric.data.weights.label_range
        findings = [*self._caps(result), *self._weakest_parts(result)]
        account = "\n".join(findings)
        guidelines = dict(enumerate(self.metric.guidelines, 1))
        cited = [f"{n}. {guidelines[n]}" for n in _numbers_after("guideline", account) if n in guidelines]
        sections = {
            "The task": self.metric.data.task,
            "The context": shorten(row.context, _CONTEXT_CHARS),
            "The rating": f"{result.score:.3g} on a scale from {low:g} to {high:g}, where a pass is "
            f"{self.metric.threshold:.3g}.",
            "What the judges found": account,
            "The guidelines that they cite": "\n".join(cited),
            "The turns that matter": turns_that_matter(row, findings) if row.messages else "",
        }
        return "\n\n".join(f"{title}:\n{text}" for title, text in sections.items() if text)

    def _caps(self, result: Result) -> Iterator[str]:
        """Must-pass checks and safeguards come first, as nothing else counts until they are met."""
        data = self.metric.data
        for name in result.failed:
            about = data.cards[name].description if name in data.cards else ""
            reason = result.details[name].reason if name in result.details else ""
            yield f"- It broke the must-pass check {name}, which caps its rating. {about} {reason}".rstrip()
        if result.guarded and (safeguards := result.details.get("Safeguards")):
            yield f"- A safeguard capped its rating. {safeguards.reason}"

    def _weakest_parts(self, result: Result) -> Iterator[str]:
        cards, losses = self.metric.data.cards, {}
        for name, term in self.metric.data.weights.terms.items():
            value = result.details[name].value
            if value is not None and name not in result.failed and _names_a_fault(cards[name], term.weight):
                # A judge's account is worth reading at any score; a measurement only when it is worse than usual.
                is_judge = cards[name].cost == "lm"
                loss = term.weight * ((1.0 if is_judge else term.mean) - value) / term.scale
                if (is_judge and result.details[name].reason) or (loss > 0 and not (is_judge and value >= FAULTLESS)):
                    losses[name] = loss
        ranked = sorted(losses, key=lambda name: (not result.details[name].reason, -losses[name]))
        for name in ranked[:PARTS_IN_FEEDBACK]:
            part, card = result.details[name], cards[name]
            standing = f"{part.value:.2f} of 1" if card.cost == "lm" else "worse than usual"
            yield " ".join(filter(None, [f"- {name}, {standing}.", self._asked(card), part.reason]))

    def _asked(self, card: MetricCard) -> str:
        """What a part looks for. A rating of the whole output needs no such line, as the task says it."""
        criteria = (each for panel in self.metric.data.panels for each in panel.criteria if each.name == card.name)
        criterion = next(criteria, None)
        return card.description if criterion is None else "" if criterion.is_overall else criterion.question


def _names_a_fault(card: MetricCard, weight: float) -> bool:
    """Counts such as length or hedging merely go along with good outputs: a prompt that chases them games them."""
    if weight < 0:
        return card.direction == "lower"
    return card.direction == "higher" and card.cost != "free"


def turns_that_matter(row: Row, reasons: Sequence[str]) -> str:
    """The turns that `reasons` cite and the tool calls that failed, or else the last reply. Turns count from 1."""
    turns = [turn for turn in row.messages if turn.role != "system"]
    places = [number - 1 for number in _numbers_after("turn", "\n".join(reasons)) if 1 <= number <= len(turns)]
    places += [step.position for step in steps(turns) if step.failed]
    places = places or [place for place, turn in enumerate(turns) if turn.role == "assistant"][-1:]
    chosen = set(list(dict.fromkeys(places))[:TURNS_IN_FEEDBACK])
    chosen |= {place + 1 for place in chosen if place + 1 < len(turns) and turns[place + 1].role == "tool"}
    return "\n".join(f"Turn {place + 1}, {shorten(str(turns[place]), _TURN_CHARS)}" for place in sorted(chosen))


def _numbers_after(word: str, text: str) -> list[int]:
    """As in "turn 7" and "guidelines 2, 3 and 5"."""
    lists = re.findall(rf"\b{word}s? #?(\d+(?:(?:, ?| and |, and | ?[-–] ?)\d+)*)", text, re.IGNORECASE)
    return list(dict.fromkeys(int(number) for found in lists for number in re.findall(r"\d+", found)))
