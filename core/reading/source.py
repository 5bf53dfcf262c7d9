"""Opening data: find its columns and the scale of its labels, then stream its rows."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

from steelyard.core.errors import InputError
from steelyard.core.reading.building import build_pair, build_row, check_has_text, grouped
from steelyard.core.reading.cells import CellError, as_key, decoded, lookup
from steelyard.core.reading.checks import check_text, checked_scale
from steelyard.core.reading.columns import MAPPED_ROLES, TEXT_ROLES, Chooser, Columns, resolve
from steelyard.core.reading.exports import Export, ratings_export, text_export
from steelyard.core.reading.formats import open_parts
from steelyard.core.reading.formats.parts import FIRST_LOOK, Entry, Part
from steelyard.core.reading.labels import Scale, Written, written_labels
from steelyard.core.reading.names import is_winner_first
from steelyard.core.reading.notes import Notes, Tally, listed
from steelyard.core.reading.options import ReadOptions
from steelyard.core.reading.ratings import NamedRatings, RatingsOf, column_ratings
from steelyard.core.reading.votes import Side, sides_meant
from steelyard.core.rows import LabelKind, Pair, Row

Built = TypeVar("Built")


@dataclass(frozen=True, slots=True)
class Record:
    row: Row
    fields: dict[str, Any]  # the user's own record, unchanged


class Source:
    """Data whose columns are settled. Iterating streams its records; `notes` is complete after the last one."""

    def __init__(self, data: Any, options: ReadOptions, *, labels: bool, remembered: ReadOptions | None) -> None:
        self.notes = Notes()
        self.label_kind: LabelKind | None = None
        self._options, self._labels, self._remembered = options, labels, remembered
        # A label's value depends on all the others (is 1 a thumb or a star?), so labelled data is read twice.
        self.name, parts = open_parts(data, options, self.notes, rereadable=labels)
        self._parts, self._label_parts = self._text_and_labels(parts)
        self._export = self._common_export()
        self._ratings_of: RatingsOf | None = None
        self._scale = Scale({}, None)
        self._sides: dict[Written, Side] = {}
        self._columns = Columns()
        if labels and self._export and self._export.item_id:
            self._parts = [_by_item(self.name, self._entries(), self._export)]
        for part in self._parts:
            for entry in part.entries() if labels else part.peek(FIRST_LOOK):
                self._see(entry)
        self.mapping = self._resolve()
        if labels:
            self._read_labels()
        self.sameness = self._check_text()  # why nothing can be learned, if every output is the same

    @property
    def holds_pairs(self) -> bool:
        return self.mapping.a is not None

    @property
    def columns(self) -> list[str]:
        return self._columns.top

    def __iter__(self) -> Iterator[Record]:
        tally = Tally()
        yield from _each(self._entries(), lambda entry, at: Record(self._row(entry, at, tally), entry.fields))
        tally.report(self.notes)

    def pairs(self) -> Iterator[Pair]:
        if is_winner_first(self.mapping.a) and not self.mapping.preferred:
            self.notes.add("The chosen side is put second in about half the pairs, so that its place tells nothing.")
        return _each(self._entries(), self._pair)

    def describe(self) -> str:
        """The mapping, one role a line."""
        used = {role: names for role in MAPPED_ROLES if (names := self.mapping.columns(role))}
        lines = {role.replace("_", " "): ", ".join(names) for role, names in used.items()}
        if self._export:
            lines = {"export": self._export.tool} | lines
        if self.mapping.messages and not self.mapping.output and not self.holds_pairs:
            lines["messages"] += " (the last reply)" if self.mapping.last_reply else " (the whole conversation)"
        if self.label_kind and "label" in lines:
            averaged = ", averaged as raters" if len(self.mapping.label) > 1 else ""
            reversed_as = ", lower is better" if self.mapping.lower_is_better else ""
            lines["label"] += f" ({self.label_kind}{averaged}{reversed_as})"
        if not (used.keys() & {"input", "messages"} or self.holds_pairs):
            lines = {"input": "(none found: if a column holds the question, name it with `input`)"} | lines
        lines.setdefault("group", "(rows with the same input)")
        if unused := self._unused():
            lines["not used"] = listed(unused).replace("'", "")
        width = max(map(len, lines))
        return "\n".join(f"{role:<{width}}  {names}" for role, names in lines.items())

    def _unused(self) -> list[str]:
        paths = [name for role in MAPPED_ROLES for name in self.mapping.columns(role)]
        paths += ["records"] if self._export and self._export.item_id else []
        return [name for name in self.columns if not any(f"{path}.".startswith(f"{name}.") for path in paths)]

    def _check_text(self) -> str:
        entries = chain.from_iterable(part.look() for part in self._parts)
        rows: Iterator[Row]
        if self.holds_pairs:
            rows = (side for pair in _each(entries, self._pair) for side in (pair.a, pair.b))
        elif self.mapping.output or self.mapping.messages:
            rows = _each(entries, lambda entry, position: self._row(entry, position, Tally()))
        else:
            return ""
        unused = {name: self._columns.examples[name] for name in self._unused() if name not in self.mapping.ignore}
        return check_text(self.name, rows, unused, bool(self._options.output or self._options.messages), self.notes)

    def _text_and_labels(self, parts: list[Part]) -> tuple[list[Part], list[Part]]:
        """The files of text, and those of labels alone: a tool's, or any that `labels_file` names."""
        label_parts = [part for part in parts if ratings_export(part.first_record())]
        if self._labels and (labels_file := self._options.labels_file) is not None:
            named = open_parts(labels_file, replace(self._options, sheet=None), self.notes)[1]
            label_parts = list({os.path.realpath(part.name): part for part in label_parts + named}.values())
        taken = {os.path.realpath(part.name) for part in label_parts}
        text_parts = [
            part for part in parts if part.first_record() is not None and os.path.realpath(part.name) not in taken
        ]
        if text_parts:
            return text_parts, label_parts
        if label_parts and (export := ratings_export(label_parts[0].first_record())):
            raise InputError(
                f"{self.name} holds {export.tool} ratings but not the text that they rate. Give the export of the "
                "text as the data, and this with `labels_file`."
            )
        raise InputError(f"{self.name} has no rows. Check that it was saved or exported in full.")

    def _common_export(self) -> Export | None:
        names = {text_export(part.first_record()): part.name for part in self._parts}
        if len(names) > 1:
            kinds = " and ".join(f"{name} ({export.tool if export else 'a table'})" for export, name in names.items())
            raise InputError(f"{kinds} are of different kinds. Read one at a time, or give labels with `labels_file`.")
        return next(iter(names))

    def _entries(self) -> Iterator[Entry]:
        return chain.from_iterable(part.entries() for part in self._parts)

    def _text_of(self, entry: Entry) -> Mapping[str, Any]:
        """The record that the mapping applies to: for a tool's export, its text laid over its own fields."""
        return {**entry.fields, **self._export.text(entry.fields)} if self._export else entry.fields

    def _see(self, entry: Entry) -> None:
        self._columns.add(self._text_of(entry))
        if self._export:
            self._columns.offered.update(self._export.text(entry.fields))

    def _resolve(self) -> ReadOptions:
        in_columns = self._labels and not self._has_named_ratings()
        mapping = resolve(self.name, self._columns, self._options, self._remembered, labels=in_columns)
        return replace(mapping, last_reply=True) if self._export and self._export.rates_last_reply else mapping

    def _has_named_ratings(self) -> bool:
        names_columns = self._options.label and all(map(self._columns.find, self._options.label))
        return bool(self._label_parts or (self._export and not names_columns))

    def _read_labels(self) -> None:
        mapping, options = self.mapping, self._options
        if self._has_named_ratings():
            ratings = NamedRatings(self.name, self._export, mapping.id, self.notes, options.rater)
            if self._label_parts:
                ratings.join(self._label_parts, map(self._text_of, self._entries()), options)
            wanted = [*options.label, *options.preferred]
            names = ratings.choose(map(self._text_of, self._entries()), wanted, options.comment)
            self.mapping = replace(mapping, preferred=names) if self.holds_pairs else replace(mapping, label=names)
            if options.rater and self._export and not self._label_parts and not self._columns.find(options.rater):
                self.notes.add(f"The raters are those that {self._export.tool} names, so `rater` is not needed.")
            self._ratings_of = ratings
        elif mapping.label or mapping.preferred or mapping.comment:
            self._ratings_of = column_ratings([*mapping.label, *mapping.preferred], mapping.comment, mapping.rater)
        if self._ratings_of:
            self._fit_scale()

    def _fit_scale(self) -> None:
        places: dict[Written, str] = {}  # where each label, as it is written, first appears
        by_name: dict[str, Counter[Written]] = defaultdict(Counter)
        written = _each(self._entries(), lambda entry, _: (entry.place, self._written(self._text_of(entry))[0]))
        for place, labels in written:
            for label, name, _ in labels:
                places.setdefault(label, place)
                by_name[name][label] += 1
        if self.holds_pairs:
            self._sides = sides_meant(places, sum(by_name.values(), Counter()), self.mapping, self.notes)
        else:
            self._scale = checked_scale(by_name, places, self.mapping, self.notes)
            self.label_kind = self._scale.kind

    def _written(self, record: Mapping[str, Any]) -> tuple[list[tuple[Written, str, str]], str]:
        """Each label of a record with its name and rater, and the comment. Lists of labels and raters go in step."""
        if not self._ratings_of:
            return [], ""
        ratings, comment = self._ratings_of(record)
        labels = []
        for rating in ratings:
            raters = None if rating.rater is None else decoded(rating.rater)
            for at, label in written_labels(rating.value).items():
                rater = lookup(raters, str(at)) if isinstance(raters, list) else raters
                labels.append((label, rating.name, "" if rater is None else as_key(rater)))
        return labels, comment

    def _pair(self, entry: Entry, position: str) -> Pair:
        check_has_text(record := self._text_of(entry), self.mapping)
        votes = [self._sides[vote] for vote, _, _ in self._written(record)[0] if vote in self._sides]
        return build_pair(record, self.mapping, position, votes)

    def _row(self, entry: Entry, position: str, tally: Tally) -> Row:
        record = self._text_of(entry)
        if not self._labels and not self._columns.examples.keys() >= record.keys():
            self._see(entry)
            self.mapping = self._resolve()
        written, comment = self._written(record)
        ratings = [self._scale.values[label] for label, _, _ in written if label in self._scale.values]
        raters = tuple(rater for label, _, rater in written if label in self._scale.values)
        if len(ratings) < len(written):
            unrated = "that cannot be read" if self._options.skip_bad_labels else "such as N/A"
            tally.count(f"A label {unrated} is read as no label", entry.place)
        label = sum(ratings) / len(ratings) if ratings else None
        if entry.row is not None:
            return grouped(replace(entry.row, label=label, id=entry.row.id or position))
        each = {"ratings": tuple(ratings) if len(ratings) > 1 else (), "raters": raters if any(raters) else ()}
        row = build_row(record, self.mapping, position, label=label, comment=comment, **each)
        if not (row.output or row.messages or row.scores):
            check_has_text(record, self.mapping)
            tally.count("An empty output is kept, as empty text", entry.place)
        return row


def _each(entries: Iterable[Entry], build: Callable[[Entry, str], Built]) -> Iterator[Built]:
    """What `build` makes of each entry and its position. An error gains the entry's file and line."""
    for position, entry in enumerate(entries, 1):
        try:
            yield build(entry, str(position))
        except CellError as error:
            raise InputError(f"{entry.place}: {error}") from None


def _by_item(name: str, entries: Iterator[Entry], export: Export) -> Part:
    """One entry for each item, with the item's text, and under `records` all of its own."""
    items: dict[str, Entry] = {}
    for place, fields, _ in entries:
        new = Entry(place, export.text(fields) | {"records": []})
        items.setdefault(as_key(lookup(fields, export.item_id)), new).fields["records"].append(fields)
    return Part(name, lambda: iter(items.values()))


def open_rows(
    data: Any, options: ReadOptions | None = None, *, labels: bool = True, remembered: ReadOptions | None = None
) -> Source:
    """Open a path, a folder, "-", a DataFrame, a Dataset, or an iterable of dicts, `dspy.Example`s or `Row`s.

    With `labels=False`, for scoring, labels are neither looked for nor read. `remembered` is a saved metric's
    mapping, which applies wherever the data has its columns and `options` does not say otherwise.
    """
    source = Source(data, options or ReadOptions(), labels=labels, remembered=remembered)
    if source.holds_pairs:
        raise InputError(
            f"{source.name} holds pairs ({source.mapping.a!r} and {source.mapping.b!r}), not single outputs. "
            "Choose one side with `output`."
        )
    return source


def row_from_fields(fields: Mapping[str, Any], remembered: ReadOptions | None = None) -> Row:
    """One row from keywords: input, output, context, references and messages, or a saved mapping's columns."""
    given = {name: value for name, value in fields.items() if value is not None}
    if remembered and any("." in name for role in TEXT_ROLES for name in remembered.columns(role)):
        return build_row(given, _keyword_mapping(Columns([given]), remembered), "")  # a path depends on the values
    return build_row(given, _mapping_for_names(tuple(given), remembered), "")


@lru_cache(maxsize=256)
def _mapping_for_names(names: tuple[str, ...], remembered: ReadOptions | None) -> ReadOptions:
    return _keyword_mapping(Columns([dict.fromkeys(names)]), remembered)


def _keyword_mapping(columns: Columns, remembered: ReadOptions | None) -> ReadOptions:
    saved = remembered or ReadOptions()
    recalled = {
        name for role in TEXT_ROLES for name in saved.columns(role) if all(map(columns.find, saved.columns(role)))
    }
    ours: dict[str, Any] = {role: role for role in TEXT_ROLES if role in columns.examples and role not in recalled}
    given = {*ours, *(role for role in TEXT_ROLES if recalled.intersection(saved.columns(role)))}
    if not (given & {"output", "messages"} or saved.score_columns or Chooser("", columns).candidates("output")):
        raise InputError(
            f"There is nothing to score in {listed(columns.top) or 'an empty call'}. Give output= or messages=."
        )
    return resolve("The call", columns, ReadOptions(**ours), saved, labels=False)
