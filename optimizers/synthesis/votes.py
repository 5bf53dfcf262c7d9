"""How often people agree with the steering's label, before and after each stage of the filter."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.pair_file import PairRecord, read_pair_file
from steelyard.core.reading import ReadOptions
from steelyard.core.reading.cells import as_key, decoded, is_blank, plain_name
from steelyard.core.reading.formats import open_parts
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.votes import Side, majority
from steelyard.core.stats.intervals import wilson
from steelyard.optimizers.synthesis.files import KEPT, beside
from steelyard.optimizers.synthesis.generation import IDENTICAL, LEAKED, rejected_by

_SIDES: dict[str, Side] = {"a": "a", "1": "a", "b": "b", "2": "b", "tie": "tie", "0": "tie"}
_VOTE_COLUMNS = ("votes", "vote", "majority")
_OUTCOMES = (KEPT, rejected_by(1), rejected_by(2), IDENTICAL, LEAKED)


@dataclass(frozen=True)
class Voted:
    id: str
    majority: str  # "tie" also when the votes are split evenly
    label: str
    outcome: str
    judges: int  # how many stages the filter had
    record: PairRecord | None


@dataclass(frozen=True)
class StageAgreement:
    stage: str
    agreed: int
    pairs: int
    share: float | None
    low: float | None  # Wilson's 95% interval
    high: float | None


def read_votes(votes: Any, pairs: str | Path | None = None) -> list[Voted]:
    """Rows of `id` and `vote` or `votes`. Without `pairs`, each also needs `steering_label` and `filter_outcome`."""
    records = _records(Path(pairs).expanduser()) if pairs else None
    cast: defaultdict[str, list[Side]] = defaultdict(list)
    first_rows: dict[str, tuple[str, Mapping[str, Any]]] = {}
    for place, row in _rows(votes):
        column = next((name for name in _VOTE_COLUMNS if name in row), None)
        if not (name := as_key(row.get("id"))) or (column is None and len(row) > 1):
            raise InputError(f"{place} has {listed(row)}. It needs a pair's 'id', and a 'vote' or a list of 'votes'.")
        given = decoded(row.get(column or ""))
        cast[name] += [_side(v, place) for v in (given if isinstance(given, list) else [given]) if not is_blank(v)]
        first_rows.setdefault(name, (place, row))
    voted = [_voted(name, sides, *first_rows[name], records) for name, sides in cast.items() if sides]
    if not voted:
        raise InputError("The file holds no vote. Give each pair's id a vote: a, b or tie.")
    return voted


def agreement_by_stage(voted: Sequence[Voted]) -> list[StageAgreement]:
    """A tie among the people counts against the label, which claims a difference."""
    standing = [vote for vote in voted if vote.outcome not in (IDENTICAL, LEAKED)]
    stages = [_agreement("unfiltered", standing)]
    for stage in range(1, max(vote.judges for vote in voted) + 1):
        standing = [vote for vote in standing if vote.outcome != rejected_by(stage)]
        stages.append(_agreement(f"after judge {stage}", standing))
    return stages


def _agreement(stage: str, voted: Sequence[Voted]) -> StageAgreement:
    if not voted:
        return StageAgreement(stage, 0, 0, None, None, None)
    agreed = sum(vote.majority == vote.label for vote in voted)
    share = agreed / len(voted)
    return StageAgreement(stage, agreed, len(voted), share, *wilson(share, len(voted), math.inf))


def _rows(votes: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for part in open_parts(votes, ReadOptions(), Notes())[1]:
        for place, row, _ in part.entries():
            yield place, {plain_name(name): value for name, value in row.items()}


def _records(pairs: Path) -> dict[str, PairRecord]:
    """Rejected draws are in the file beside the pairs."""
    paths = [pairs, *filter(Path.exists, [beside(pairs, "draws")])]
    return {record.id: record for path in paths for record in read_pair_file(path)}


def _side(vote: Any, place: str) -> Side:
    if (side := _SIDES.get(as_key(vote).strip().lower())) is None:
        raise InputError(f"{place}: {listed([vote])} is not a vote. Use a, b or tie (or 1, 2 or 0).")
    return side


def _voted(
    name: str, sides: Sequence[Side], place: str, row: Mapping[str, Any], records: Mapping[str, PairRecord] | None
) -> Voted:
    preferred = majority(sides) or "tie"
    if records is not None:
        if (record := records.get(name)) is None:
            raise InputError(f"{place}: `pairs` has no pair {name!r}. Name the file that these votes were cast on.")
        outcome, judges = record.provenance.get("filter_outcome", KEPT), record.provenance.get("filter_judges", ())
        return Voted(name, preferred, record.preferred, outcome, len(judges), record)
    if "steering_label" not in row or "filter_outcome" not in row:
        raise InputError(f"{place} has no steering_label and filter_outcome. Name the pairs with `pairs`.")
    if row["filter_outcome"] not in _OUTCOMES:
        raise InputError(f"{place}: filter_outcome is {row['filter_outcome']!r}. Use one of {listed(_OUTCOMES)}.")
    return Voted(name, preferred, _side(row["steering_label"], place), row["filter_outcome"], 2, None)
