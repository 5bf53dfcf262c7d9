"""Which rows the paper's judges are written from. No judge is weighted or evaluated on a row whose group taught it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from steelyard.core.labelled import can_measure
from steelyard.core.rows import Row
from steelyard.core.stats.resampling import assign_folds

TEACHING_ROWS = 20
LEAST_TEACHING_ROWS = 8
LEAST_ROWS_TO_SPARE = 40
LEAST_GROUPS_TO_SPARE = 8
MOST_SET_ASIDE = 0.4
SCARCE_LABELS = 20  # rows outside the commonest label


@dataclass(frozen=True)
class Split:
    """Either one set of rows is set aside to teach, or each half teaches judges for the other (cross-fitting)."""

    teaching: Sequence[Sequence[Row]]
    fitted: Sequence[Row]  # the rows on which weights are fitted and agreement is measured

    def describe(self) -> str:
        if len(self.teaching) == 1:
            return (
                f"{len(self.teaching[0])} rows were used to write the judges, and were then set aside. "
                f"The other {len(self.fitted)} were used to fit the weights and to measure agreement."
            )
        return "With so few labels, judges were written from each half of the rows and scored only the other half."


def split_rows(rows: Sequence[Row], seed: int) -> Split:
    labels = np.array([row.label for row in rows], dtype=float)
    groups = pd.factorize(np.array([row.group for row in rows]))[0]
    rng = np.random.default_rng(seed)

    def part(count: int) -> tuple[list[Row], list[Row]]:
        first = assign_folds(groups, count, rng, labels) == 0
        return list(compress(rows, first)), list(compress(rows, ~first))

    uncommon = len(rows) - max(Counter(labels).values())
    if len(rows) >= LEAST_ROWS_TO_SPARE and groups.max() + 1 >= LEAST_GROUPS_TO_SPARE and uncommon >= SCARCE_LABELS:
        aside, rest = part(max(4, len(rows) // TEACHING_ROWS))
        varied = len({row.label for row in aside}) > 1 and len({row.label for row in rest}) > 1
        same_kinds = any(not row.pair for row in rest) == any(not row.pair for row in rows)
        if (
            varied
            and same_kinds
            and can_measure(rest)
            and LEAST_TEACHING_ROWS <= len(aside) <= MOST_SET_ASIDE * len(rows)
        ):
            return Split([aside], rest)
    return Split(part(2), rows)
