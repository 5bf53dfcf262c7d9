"""Rules that never read what the agent said. Pairs on which one does well may not measure what they claim."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold

from steelyard.core.rows import Row
from steelyard.core.stats.arrays import Floats
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import words
from steelyard.optimizers.audit.judges import RecordedJudge
from steelyard.optimizers.audit.pairs import Case

LONGER, SHORTER, USER_TURNS = "longer side", "shorter side", "user's turns only"
FOLDS = 10

# A head start in English, as a few pairs are too few to learn that these words go together.
_PLEASED = frozenset("thanks thank appreciate appreciated great perfect wonderful excellent glad helpful".split())  # noqa: SIM905
_UPSET = frozenset(
    "frustrated frustrating ridiculous unacceptable rude useless unhelpful terrible awful angry disappointed "  # noqa: SIM905
    "disappointing confused confusing complaint supervisor manager seriously whatever".split()
)


def baselines(cases: Sequence[Case]) -> list[RecordedJudge]:
    """Two for length, and for conversations one that reads the user's turns."""
    lengths = np.array([[len(words(row.output)) for row in (case.pair.a, case.pair.b)] for case in cases], dtype=float)
    scores = {LONGER: lengths, SHORTER: -lengths}
    if any(case.pair.a.messages for case in cases):
        scores[USER_TURNS] = _user_turn_scores(cases)
    return [_recorded(name, cases, table) for name, table in scores.items()]


def _user_turn_scores(cases: Sequence[Case]) -> Floats:
    """A linear model of the user's words and mood. Each pair is scored by a fit that saw none of its group."""
    said = [_user_words(row) for case in cases for row in (case.pair.a, case.pair.b)]
    if said[0::2] == said[1::2]:
        return np.zeros((len(cases), 2))
    mood = np.array([len(_PLEASED & set(side)) - len(_UPSET & set(side)) for side in said], dtype=float)
    used = CountVectorizer(analyzer=list, binary=True, dtype=float).fit_transform(said)
    features = sparse.hstack([used, mood[:, None]], format="csr")
    differences, scores = features[0::2] - features[1::2], mood.reshape(-1, 2).copy()
    signs = np.array([{"a": 1.0, "b": -1.0}.get(case.pair.preferred or "", 0.0) for case in cases])
    groups = [case.pair.group for case in cases]
    if (folds := min(FOLDS, len(set(groups)))) > 1:
        # The fit only corrects the mood, so with little to learn from, the mood stands.
        start = 0.5 * np.clip(mood[0::2] - mood[1::2], -2, 2)
        for train, test in GroupKFold(folds).split(signs, groups=groups):
            weights = Ridge(10.0, fit_intercept=False).fit(differences[train], (signs - start)[train]).coef_
            lead = start[test] + differences[test] @ weights
            scores[test] = np.column_stack([lead, -lead]) / 2
    return scores


def _user_words(row: Row) -> tuple[str, ...]:
    return words(" ".join(turn.content for turn in row.messages if turn.role == "user"))


def _recorded(name: str, cases: Sequence[Case], scores: Floats) -> RecordedJudge:
    by_case = {id(case): [(Score(a), Score(b))] for case, (a, b) in zip(cases, scores.tolist(), strict=True)}
    return RecordedJudge(name=name, kind="baseline", lookup=lambda case: by_case[id(case)])
