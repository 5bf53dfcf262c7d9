"""The pairs of an audit: from `synthesize`, or any file of human preferences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from steelyard.core.environments.conversation import text_without_markers, without_markers
from steelyard.core.errors import InputError
from steelyard.core.journal import read_lines
from steelyard.core.pair_file import is_pair_file, read_pair_file
from steelyard.core.reading import ReadOptions, read_table
from steelyard.core.reading.building import digest
from steelyard.core.reading.cells import as_key
from steelyard.core.reading.formats import read_records
from steelyard.core.reading.notes import listed
from steelyard.core.rows import Pair, Row
from steelyard.metric_bank.criteria import OVERALL
from steelyard.programs.synthesis.criteria import BUILT_IN, PairCriterion, canonical_name, parse_criteria

SLICES = ("criterion", "domain", "gap")


@dataclass(frozen=True)
class Case:
    """A labelled pair. Only `pair.a`, `pair.b` and `criterion` may reach a judge."""

    pair: Pair
    criterion: PairCriterion | None  # None for overall quality
    fields: Mapping[str, Any]  # the rest of its record
    as_read: Pair | None = None  # before a simulator's markers were taken out

    @property
    def decided(self) -> bool:
        return self.pair.preferred != "tie"

    @property
    def filter_judges(self) -> list[str]:
        provenance = self.fields.get("provenance")
        named = provenance.get("filter_judges") if isinstance(provenance, Mapping) else None
        return list(map(str, named)) if isinstance(named, list | tuple) else []

    def slice(self, by: str) -> str:
        if by == "criterion":
            return self.criterion.name if self.criterion else OVERALL.name
        return as_key(self.fields.get(by))

    def fingerprint(self) -> str:
        """The same for these two sides in any order and any file."""
        pair = self.as_read or self.pair
        return digest("".join(sorted(map(fingerprint, (pair.a, pair.b)))))


def fingerprint(row: Row) -> str:
    """Of all that a judge may read."""
    turns = [(str(turn), turn.is_error) for turn in row.messages]
    return digest(repr((row.context, row.input, row.output, row.references, turns)))


def read_cases(data: Any, options: ReadOptions, criteria: Sequence[str], notes: list[str]) -> list[Case]:
    """The labelled pairs of `data`. `criteria` describe those it names; a lone one also serves pairs with none."""
    given = {canonical_name(criterion.name): criterion for criterion in parse_criteria(criteria)} if criteria else {}
    name, found = _pairs_and_fields(data, options, notes)
    met: dict[tuple[str, tuple[str, ...]], PairCriterion] = {}
    cases = [_case(pair, _criterion(fields, given, met), fields) for pair, fields in found if pair.preferred]
    if not any(case.decided for case in cases):
        raise InputError(
            f"No pair in {name} has a preferred side, so no judge can be right or wrong. Name the column of "
            "preferences with `preferred`, or add pairs that are not ties."
        )
    if len(cases) < len(found):
        notes.append(f"Pairs with no preference are left out: {len(found) - len(cases)} of {len(found)}.")
    used = dict.fromkeys(case.criterion for case in cases)
    if unused := [criterion.name for criterion in given.values() if criterion not in used]:
        named = listed(sorted({case.slice("criterion") for case in cases}))
        raise InputError(f"No pair in {name} is about {unused[0]!r}; they are about {named}. Correct `criteria`.")
    if bare := [criterion.name for criterion in used if criterion and not criterion.description]:
        notes.append(f"Judges see only the name of {listed(bare)}. Describe each in `criteria`, as NAME=DESCRIPTION.")
    return cases


def _pairs_and_fields(
    data: Any, options: ReadOptions, notes: list[str]
) -> tuple[str, list[tuple[Pair, Mapping[str, Any]]]]:
    if options == ReadOptions() and is_pair_file(data):
        lines = (
            {key: value for key, value in line.items() if key not in ("a", "b")} for _, line in read_lines(Path(data))
        )
        pairs = [record.to_pair() for record in read_pair_file(data)]
        if odd := [pair for pair in pairs if pair.preferred not in ("a", "b", "tie", None)]:
            raise InputError(f"Pair {odd[0].id} of {data} prefers {odd[0].preferred!r}. Make that a, b or tie.")
        return str(data), list(zip(pairs, lines, strict=True))
    if isinstance(data, Iterator) or (isinstance(data, str) and data == "-"):
        data = read_records(data, options)  # it is read twice
    table = read_table(data, options)
    if not table.pairs:
        raise InputError(
            f"{table.name} holds single outputs, not pairs. Name the two sides with `a` and `b`, or make pairs of it "
            "with `steelyard synthesize` and `from_logs`."
        )
    notes += table.notes
    records = read_records(data, options)
    if len(records) != len(table.pairs):  # a folder that holds files of labels too
        notes.append("Columns other than the pairs and their labels were not read.")
        records = [{}] * len(table.pairs)
    return table.name, list(zip(table.pairs, records, strict=True))


def _case(pair: Pair, criterion: PairCriterion | None, fields: Mapping[str, Any]) -> Case:
    def unmarked(row: Row) -> Row:
        asked, answered = text_without_markers(row.input), text_without_markers(row.output)
        return replace(row, input=asked, output=answered, messages=without_markers(row.messages))

    return Case(replace(pair, a=unmarked(pair.a), b=unmarked(pair.b)), criterion, fields, pair)


def _criterion(
    fields: Mapping[str, Any], given: Mapping[str, PairCriterion], met: dict[tuple[str, tuple[str, ...]], PairCriterion]
) -> PairCriterion | None:
    """Every spelling of a criterion becomes the first one `met`, so that no side is scored on it twice."""
    name, description = as_key(fields.get("criterion")), as_key(fields.get("criterion_description"))
    if not (key := canonical_name(name)):
        return next(iter(given.values())) if len(given) == 1 else None
    if key in given:
        return given[key]
    if key == OVERALL.name and not description:
        return None
    known = BUILT_IN.get(key, PairCriterion(name, ""))
    criterion = replace(known, description=description or known.description)
    return met.setdefault((key, criterion.wording), criterion)
