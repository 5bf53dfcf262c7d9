"""Finding out how a model can give scores, and arranging criteria into calls that suit it."""

from collections.abc import Sequence
from dataclasses import replace

import dspy

from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import OVERALL, Criterion
from steelyard.programs.judging.judges import EXAMPLE_CHARS, PROMPT_VERSION, Judge, Panel
from steelyard.programs.judging.prompts import DIGIT, EXPECTED, STATED, YES_NO, Mode
from steelyard.programs.judging.scoring import AnyJudge, TooManyUnscored

PROBED_ROWS = 5
TRIAL_ROW = Row("What is two and two?", "Four.")  # for a first call that need not be on the user's data


def likely_mode(lm: ScheduledLM) -> Mode:
    """Certain for a local model. Whether a hosted one returns probabilities takes a call to learn."""
    return {"local-yes-no": YES_NO, "local-chat": DIGIT, "hosted": EXPECTED}[lm.info.kind]


def find_mode(
    lm: ScheduledLM, task: str, rows: Sequence[Row], fallback: Mode = STATED, prompt_version: int = PROMPT_VERSION
) -> Mode:
    """Ask for token probabilities once. This is also the first test of the model, its key and its endpoint."""
    if (mode := likely_mode(lm)) != EXPECTED:
        return mode
    probe = Judge(task, OVERALL, replace(EXPECTED, needs_probabilities=False), prompt_version=prompt_version)
    failure = ""
    for row in rows[:PROBED_ROWS]:
        try:
            with dspy.context(lm=lm, trace=None):
                return EXPECTED if probe(item=probe.item(row, EXAMPLE_CHARS).text).weighed else fallback
        except CallFailed as error:
            failure = str(error)
    raise TooManyUnscored(len(rows[:PROBED_ROWS]), len(rows[:PROBED_ROWS]), "trial rows", failure)


def arrange(
    task: str, criteria: Sequence[Criterion], mode: Mode, *, separate: bool, prompt_version: int = PROMPT_VERSION
) -> list[Panel]:
    """One panel of all the criteria, or one judge for each. Local models can only answer one at a time."""
    if separate or mode.choices:
        return [Judge(task, each, mode, row_first=True, prompt_version=prompt_version) for each in criteria]
    return [Panel(task, criteria, mode, prompt_version=prompt_version)] if criteria else []


def in_mode(panel: AnyJudge, mode: Mode) -> list[AnyJudge]:
    """`panel` for another model, with its instructions and examples."""
    if not isinstance(panel, Panel):
        return [panel]
    split = bool(mode.choices) and len(panel.criteria) > 1
    copies = [panel.asking(each) for each in ([[one] for one in panel.criteria] if split else [panel.criteria])]
    for copy in copies:
        copy.mode, copy.row_first = mode, panel.row_first or split
    return [*copies]
