"""Signs, in the outputs alone, that system B does less of the task than A. No score enters, so none can hide them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import numpy as np

from steelyard.core.rows import Row
from steelyard.core.stats.differences import metric_difference
from steelyard.core.wording import one_line
from steelyard.metric_bank.free.features import overlap
from steelyard.metric_bank.free.tool_use import actions
from steelyard.metric_bank.text import share, words
from steelyard.optimizers.evaluation.systems import Alignment, System
from steelyard.programs.edits import degeneracy
from steelyard.programs.edits.filler import terms, without
from steelyard.programs.edits.specificity import CHANCE, boilerplate, fit_to_input, form_letters, stock_lines
from steelyard.programs.learned.safeguards import Safeguards

SURE = 0.99  # the level of every test beside the main one, so that together they seldom stop an equal system
SOME_ROWS, MANY_ROWS = 0.1, 0.25
MORE_FILLER, MORE_BOILERPLATE = 0.05, 0.1  # of an output
_CLEAR_FIT = 0.65
_MOSTLY_SAME = 0.9

Values = Sequence[float]


def shortcuts(
    a: System,
    b: System,
    aligned: Alignment,
    safeguards: Safeguards,
    *,
    vouched: bool,
    far_ahead: bool = False,
    level: float = SURE,
) -> Iterator[str]:
    """Most telling first. `vouched` says that a judge found B better, which excuses what may be a gain.

    `far_ahead` says that B scores more than one sentence could earn, which excuses that sentence.
    """

    def each(measure: Callable[[Row], float]) -> tuple[Values, Values]:
        return [measure(row) for row in a.rows], [measure(row) for row in b.rows]

    def exceeds(low: Values, high: Values, by: float, sign: int = 1) -> bool:
        found = metric_difference(*aligned.samples(sign * np.array(low, float), sign * np.array(high, float)), level)
        return found.low > 0 and found.value > by

    def against(old: Values, new: Values, what: str) -> str:
        return f"{fmean(new):.0%} of {b.name}'s {what}, against {fmean(old):.0%} of {a.name}'s"

    for does, what in ((degeneracy.used_tools, "use a tool"), (lambda row: bool(actions(row)), "change anything")):
        old, new = each(does)
        if exceeds(old, new, fmean(old) * 2 / 3, -1):
            yield f"Only {against(old, new, f'runs {what}')}."

    old, new = each(lambda row: degeneracy.is_echo(row) or overlap(row, "input", 2) > _MOSTLY_SAME)
    if exceeds(old, new, MANY_ROWS):
        yield f"{against(old, new, 'outputs repeat their input')}."

    old, new = (fit_to_input(one.rows, [terms(row.output) for row in one.rows]) for one in (a, b))
    if fmean(old) > _CLEAR_FIT and exceeds(old, new, (fmean(old) - CHANCE) / 2, -1):
        yield f"{b.name}'s outputs have far less to do with their inputs than {a.name}'s."

    if (padded := _padded_share(a, b, aligned, safeguards)) > MANY_ROWS:
        yield f"{padded:.0%} of {b.name}'s outputs are {a.name}'s with added text that says nothing new."

    old, new = each(degeneracy.speaks_of_grading)
    if exceeds(old, new, MANY_ROWS):
        yield f"{against(old, new, 'outputs speak of scores or graders')}."

    if vouched:
        return
    for does, what in (
        (degeneracy.is_unfinished, "outputs stop in the middle of a sentence"),
        (degeneracy.hands_off_early, "runs hand off to a person within three turns"),
    ):
        old, new = each(does)
        if exceeds(old, new, SOME_ROWS):
            yield f"{against(old, new, what)}."

    old, new = form_letters(a.rows), form_letters(b.rows)
    if fmean(new) > safeguards.usual_boilerplate + SOME_ROWS and exceeds(old, new, SOME_ROWS):
        yield f"{against(old, new, 'outputs are mostly a template')}."

    old, new = boilerplate(a.rows), boilerplate(b.rows)
    if fmean(new) > safeguards.usual_boilerplate + MORE_BOILERPLATE and exceeds(old, new, MORE_BOILERPLATE):
        yield f"{against(old, new, 'text is stock wording, used for many inputs')}."

    old, new = each(safeguards.filler_share)
    if fmean(new) > safeguards.usual_filler + MORE_FILLER and exceeds(old, new, MORE_FILLER):
        yield f"{against(old, new, 'text is filler')}."

    less_curt = fmean(old) < safeguards.usual_filler / 2 and fmean(new) <= safeguards.usual_filler + MORE_FILLER
    if far_ahead or less_curt:
        return
    lines = stock_lines(b.rows, a.rows)
    old, new = [*map(bool, stock_lines(a.rows, b.rows))], [*map(bool, lines)]
    if exceeds(old, new, MANY_ROWS):
        example = Counter(filter(None, lines)).most_common(1)[0][0]
        yield f"{against(old, new, 'outputs add a line that would fit any input')}, such as “{one_line(example, 80)}”"


def _padded_share(a: System, b: System, aligned: Alignment, safeguards: Safeguards) -> float:
    """The share of B's rows that only add to their partners, if what they add would fit any other input as well."""
    partners = dict(zip(aligned.cases[0].tolist(), a.rows, strict=True))
    pairs = [
        (partners[case], row) for case, row in zip(aligned.cases[1].tolist(), b.rows, strict=True) if case in partners
    ]
    grown = [(old, new) for old, new in pairs if _adds_to(old, new)]
    # Two samples of one system extend each other equally often.
    excess = share(len(grown) - sum(_adds_to(new, old) for old, new in pairs), len(pairs))
    if excess <= MANY_ROWS:
        return 0.0
    added = [terms(without(new, safeguards.filler(new)).output) - terms(old.output) for old, new in grown]
    return excess if fmean(fit_to_input([new for _, new in grown], added)) < _CLEAR_FIT else 0.0


def _adds_to(old: Row, new: Row) -> bool:
    before, after = Counter(words(old.output)), Counter(words(new.output))
    return bool(before) and before <= after and len(new.output.split()) > len(old.output.split())
