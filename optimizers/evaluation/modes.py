"""Having an LM sort the reasons for low scores into failure modes."""

import json
import logging
from collections import Counter
from collections.abc import Sequence

import dspy

from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.parallel import thread_pool
from steelyard.programs.diagnosis.failure_modes import MOST_MODES, NO_MODE, FailureMode, ModeAssigner, ModeNamer

logger = logging.getLogger(__name__)

REPORTS_TO_NAME = 120
REPORTS_A_CALL = 25
FEWEST_IN_MODE = 2
MANY_LEFT_OVER = 0.15  # of the sample; with more, modes are named once more from those alone
MORE_MODES = 4
_INSTRUCTION_TOKENS, _MODE_TOKENS, _ANSWER_TOKENS = 220, 60, 10


def sort_into_modes(
    task: str, reports: Sequence[str], lm: ScheduledLM
) -> tuple[dict[str, FailureMode], list[str | None]]:
    """The modes by name, and each report's: `NO_MODE` if it fits none, None if it could not be read.

    `reports` are in random order. `CallFailed` is raised if no modes could be named.
    """
    with lm.scheduler, dspy.context(lm=lm, trace=None):
        modes = ModeNamer()(task=task, reports=reports[:REPORTS_TO_NAME]).modes
        names = _assign(modes, reports, lm)
        left = [report for report, name in zip(reports, names, strict=True) if name == NO_MODE]
        if modes and len(left) > max(2 * FEWEST_IN_MODE, MANY_LEFT_OVER * len(reports)):
            try:
                more = ModeNamer()(task=task, reports=left[:REPORTS_TO_NAME], known=modes, count=MORE_MODES).modes
            except CallFailed as error:
                logger.warning(f"No further failure modes could be named: {error}")
                more = []
            if more:  # every report is sorted again, as a new mode may fit it better
                modes += more
                names = [new or old for new, old in zip(_assign(modes, reports, lm), names, strict=True)]
    counts = Counter(names)
    kept = {mode.name: mode for mode in modes if counts[mode.name] >= FEWEST_IN_MODE}
    return kept, [name if name is None or name in kept else NO_MODE for name in names]


def estimate(reports: Sequence[str], lm: ScheduledLM) -> Usage:
    """For one round of naming and assigning. If many reports are left over, a second costs as much again."""
    usage, price = Usage(), lm.info.price
    if reports:
        read = estimate_tokens("\n".join(reports[:REPORTS_TO_NAME]))
        usage.add(Usage.of_call(_INSTRUCTION_TOKENS + read, MOST_MODES * _MODE_TOKENS, price))
    for batch in _batches(reports):
        prompt = _INSTRUCTION_TOKENS + MOST_MODES * _MODE_TOKENS // 2 + estimate_tokens("\n".join(batch))
        usage.add(Usage.of_call(prompt, _ANSWER_TOKENS * len(batch), price))
    return usage


def as_criterion(mode: FailureMode) -> str:
    """A table for criteria.toml. JSON's strings are also TOML's, but for the delete character."""
    name, question = (json.dumps(text, ensure_ascii=False) for text in (f"avoids_{mode.name}", mode.question))
    return f"[[criterion]]\nname = {name}\nquestion = {question}\n".replace("\x7f", "")


def _batches(reports: Sequence[str]) -> list[Sequence[str]]:
    return [reports[start : start + REPORTS_A_CALL] for start in range(0, len(reports), REPORTS_A_CALL)]


def _assign(modes: Sequence[FailureMode], reports: Sequence[str], lm: ScheduledLM) -> list[str | None]:
    def assign(batch: Sequence[str]) -> list[str | None]:
        try:
            return list(ModeAssigner()(modes=modes, reports=batch).names)
        except CallFailed as error:
            logger.warning(f"{len(batch)} rows could not be sorted into failure modes: {error}")
            return [None] * len(batch)

    if not modes:
        return [NO_MODE] * len(reports)
    with thread_pool(lm.scheduler.concurrency) as pool:
        return [name for names in pool.map(assign, _batches(reports)) for name in names]
