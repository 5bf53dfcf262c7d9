"""Judges whose scores were computed elsewhere: two columns beside the pairs, or a file of their own."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading import ReadOptions
from steelyard.core.reading.cells import ABSENT, CellError, as_key, lookup
from steelyard.core.reading.formats import open_parts
from steelyard.core.reading.labels import read_score
from steelyard.core.reading.notes import Notes, listed
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.audit.judges import RecordedJudge
from steelyard.optimizers.audit.pairs import Case

PREFIX = "scores:"
_MISSING = Score(None, error="no score is recorded")

Scores = list[tuple[Score, Score]]


def recorded_judges(source: str, name: str, cases: Sequence[Case]) -> list[RecordedJudge]:
    """`source` is `COLUMN_A,COLUMN_B`, or a file of `id`, `a` and `b` in which each `judge` is audited apart."""
    if "," in source and not Path(source).exists():
        return [_from_columns(source, name or source, cases)]
    if repeated := [key for key, count in Counter(case.pair.id for case in cases).items() if count > 1]:
        raise InputError(
            f"Several pairs have the id {repeated[0]!r}, so {source} cannot be joined. Name another column in `id`."
        )
    judges: defaultdict[str, defaultdict[str, Scores]] = defaultdict(lambda: defaultdict(list))
    for part in open_parts(source, ReadOptions(), Notes())[1]:
        for entry in part.entries():
            if not entry.fields.keys() & {"a", "b"} or "id" not in entry.fields:
                raise InputError(f"{entry.place} has {listed(entry.fields)}. Recorded scores need id, a and b.")
            judge = as_key(entry.fields.get("judge")) or Path(source).stem
            judges[judge][as_key(entry.fields["id"])].append(_scores(entry.fields, ("a", "b"), entry.place))
    if not any(case.pair.id in by_id for by_id in judges.values() for case in cases):
        raise InputError(f"No id in {source} is that of a pair, such as {cases[0].pair.id!r}. Check both files' ids.")
    return [
        _from_ids(by_id, (name or judge) if len(judges) == 1 else f"{name} {judge}".strip())
        for judge, by_id in judges.items()
    ]


def _from_columns(source: str, name: str, cases: Sequence[Case]) -> RecordedJudge:
    columns = [column.strip() for column in source.split(",")]
    present = [any(lookup(case.fields, column) is not ABSENT for case in cases) for column in columns]
    if present != [True, True]:
        raise InputError(
            f"{PREFIX}{source} must name two columns of the pairs, the scores of a and of b. "
            f"The columns are {listed(cases[0].fields, 30)}."
        )

    def scores(case: Case) -> Scores:
        return [_scores(case.fields, columns, f"Pair {case.pair.id}")]

    return RecordedJudge(name=name, kind="recorded", lookup=scores, scale=_scale(list(map(scores, cases))))


def _from_ids(by_id: Mapping[str, Scores], name: str) -> RecordedJudge:
    runs = max(map(len, by_id.values()))

    def scores(case: Case) -> Scores:
        return (by_id.get(case.pair.id, []) + [(_MISSING, _MISSING)] * runs)[:runs]

    return RecordedJudge(name=name, kind="recorded", lookup=scores, scale=_scale(list(by_id.values())))


def _scores(fields: Mapping[str, Any], columns: Sequence[str], place: str) -> tuple[Score, Score]:
    try:
        a, b = (_MISSING if (value := read_score(lookup(fields, name))) is None else Score(value) for name in columns)
    except CellError as error:
        raise InputError(f"{place}: {error}") from None
    return a, b


def _scale(scores: Sequence[Scores]) -> tuple[float, float] | None:
    values = (score.value for runs in scores for sides in runs for score in sides)
    return (0.0, 1.0) if all(value is None or 0 <= value <= 1 for value in values) else None
