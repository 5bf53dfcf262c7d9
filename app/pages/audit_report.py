"""The page of an audit."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from steelyard.core.rows import Row
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.audit.figures import TRAITS
from steelyard.optimizers.audit.pairs import SLICES, Case
from steelyard.optimizers.audit.result import Findings, JudgeReport
from steelyard.pages.audit_tables import tables
from steelyard.pages.plots import Plot, Point, scatter
from steelyard.pages.rendering import render_page
from steelyard.programs.judging.items import shorten

MISTAKES_SHOWN = 20  # for each judge
_TURN_CHARS, _TOOL_CHARS, _MOST_TURNS = 2000, 300, 60


@dataclass(frozen=True)
class Side:
    title: str
    score: Score
    passages: Sequence[tuple[str, bool]]  # each with whether the other side has it too


@dataclass(frozen=True)
class Mistake:
    id: str
    outcome: str
    tags: Sequence[str]
    input: str
    sides: Sequence[Side]


def audit_report(findings: Findings) -> str:
    leaderboard, *others = tables(findings)
    return render_page(
        "audit.html",
        findings=findings,
        leaderboard=leaderboard,
        tables=others,
        traits=TRAITS,
        plots={trait: _against_accuracy(findings, trait) for trait in findings.correlations},
        mistakes={judge.name: _mistakes(judge, findings.cases) for judge in findings.judges},
    )


def _against_accuracy(findings: Findings, trait: str) -> Plot:
    known = [(judge, value) for judge in findings.judges if (value := judge.trait(trait)) is not None]
    scale, unit = (100, ", %") if trait == "ties" else (1, "")
    points = [Point(scale * value, 100 * judge.accuracy.value, judge.name) for judge, value in known]
    return scatter(points, TRAITS[trait].capitalize() + unit, "Accuracy, %")


def _mistakes(judge: JudgeReport, cases: Sequence[Case]) -> tuple[int, list[Mistake]]:
    """How many pairs it missed in any run, and those on which it was most wrong."""
    outcomes = judge.outcomes
    margins = np.where(outcomes.failed, 0.0, outcomes.lead * outcomes.labels.preferred)
    missed = np.flatnonzero(outcomes.labels.decided & ~outcomes.right.all(axis=0)).tolist()
    shown = []
    for place in sorted(missed, key=lambda place: margins[:, place].min())[:MISTAKES_SHOWN]:
        run, case = int(margins[:, place].argmin()), cases[place]
        outcome = (
            "failed" if outcomes.failed[run, place] else "tied" if outcomes.tied[run, place] else "chose the worse"
        )
        scored = list(zip((case.pair.a, case.pair.b), judge.runs[run][place], strict=True))
        (better, first), (worse, second) = scored if case.pair.preferred == "a" else scored[::-1]
        sides = [Side("Better", first, _passages(better, worse)), Side("Worse", second, _passages(worse, better))]
        asked = "" if better.messages else shorten(better.input, _TURN_CHARS)
        shown.append(Mistake(case.pair.id, outcome, [tag for by in SLICES if (tag := case.slice(by))], asked, sides))
    return len(missed), shown


def _passages(row: Row, other: Row) -> list[tuple[str, bool]]:
    """A side's turns, with long stretches that both sides share folded away."""
    if not row.messages:
        return [(shorten(row.output, 2 * _TURN_CHARS), False)]
    texts = [
        shorten(str(turn), _TOOL_CHARS if turn.role in ("tool", "system") else _TURN_CHARS) for turn in row.messages
    ]
    matcher = SequenceMatcher(None, list(map(str, row.messages)), list(map(str, other.messages)), autojunk=False)
    passages: list[tuple[str, bool]] = []
    for change, start, end, _, _ in matcher.get_opcodes():
        part = texts[start:end]
        if change == "equal" and len(part) > 3:
            part = [*part[: int(start > 0)], f"[{len(part) - 1 - (start > 0)} turns that both share]", part[-1]]
        passages += [(text, change == "equal") for text in part]
    if (extra := len(passages) - _MOST_TURNS) > 0:
        passages[_MOST_TURNS // 2 : -_MOST_TURNS // 2] = [(f"[{extra} turns cut]", True)]
    return passages
