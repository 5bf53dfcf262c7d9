"""What hardening fits on: the probes of the training rows that get past the safeguards."""

import logging
import random
from collections.abc import Collection, Sequence

import pandas as pd

from steelyard.core.errors import InputError
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.core.wording import several
from steelyard.metric_bank import registry
from steelyard.optimizers.fusion.hardening import Probes
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.safeguarding import calibrate
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable
from steelyard.programs.edits.probes import probed
from steelyard.programs.judging.scoring import score_rows
from steelyard.programs.learned.safeguards import Safeguards

logger = logging.getLogger(__name__)

PROBED_ROWS, PROBED_ROWS_WITH_JUDGES = 100, 24


def probe_positions(rows: Sequence[Row], with_judges: bool, seed: int) -> list[int]:
    places = [place for place, row in enumerate(rows) if row.output.strip()]
    if not places:
        raise InputError("`harden` edits outputs, and these rows have none. Leave it out.")
    count = PROBED_ROWS_WITH_JUDGES if with_judges else PROBED_ROWS
    return sorted(random.Random(seed).sample(places, min(count, len(places))))


def make_probes(run: Run, seats: Sequence[JudgeCall], table: ScoreTable, kept: Collection[str]) -> Probes:
    """The probes that the safeguards let through, scored by the `kept` parts."""
    panels = [seat.panel for seat in seats if any(name in kept for name in seat.panel.names)]
    safeguards = Safeguards(("empty",)) if panels else calibrate(table.rows)  # a judge may get no others
    probes = [
        (place, probe)
        for place in probe_positions(table.rows, bool(panels), run.settings.seed)
        for probe in probed(table.rows[place], "hardening", place, table.rows[place:]).values()
        if not safeguards.cap(probe) and len(safeguards.filler(probe)) <= len(safeguards.filler(table.rows[place]))
    ]
    logger.info(f"Hardening against {several(len(probes), 'probe')} that no safeguard catches.")
    bank = [registry.restore(name, state) for name, state in table.states.items() if name in kept]
    verdicts = track(score_rows([probe for _, probe in probes], panels, bank, run.judge), "Scoring probes", len(probes))
    scores = [{name: score.value for name, score in each.scores.items()} for each in verdicts]
    return Probes(pd.DataFrame(scores, [place for place, _ in probes], dtype=float))
