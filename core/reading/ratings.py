"""Where a record's labels come from: its own columns, a tool's annotations, or a second file."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import as_key, as_text, first, is_blank, lookup
from steelyard.core.reading.columns import Chooser, Columns
from steelyard.core.reading.exports import Export, Rating, ratings_export
from steelyard.core.reading.formats import Part
from steelyard.core.reading.labels import could_be_label, read_score
from steelyard.core.reading.names import side_flagged, tier
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.options import ReadOptions

Fields = Mapping[str, Any]
_Kind = tuple[str, bool | None]  # a rating's name, and whether a person gave it
RatingsOf = Callable[[Fields], tuple[list[Rating], str]]  # a record's ratings, and its comment


def _comments(cells: Iterable[Any]) -> str:
    return "\n".join(dict.fromkeys(text for cell in cells if (text := as_text(cell).strip())))


def column_ratings(labels: Sequence[str], comments: Sequence[str], rater: str | None) -> RatingsOf:
    """With no column that names the rater, each of several label columns is one."""
    are_flags = len(labels) > 1 and all(map(side_flagged, labels))

    def rate(record: Fields) -> tuple[list[Rating], str]:
        comment = _comments(lookup(record, name) for name in comments) if comments else ""
        ratings = []
        for name in labels:
            cell = _flagged(name, lookup(record, name)) if are_flags else lookup(record, name)
            ratings.append(Rating(name, cell, rater=lookup(record, rater) if rater else name if labels[1:] else None))
        return ratings, comment

    return rate


def _flagged(column: str, cell: Any) -> Any:
    """The side that `column` stands for if `cell` is 1 or true, and nothing if it is 0."""
    mark = read_score(cell)
    return side_flagged(column) if mark == 1 else cell if mark else None


class NamedRatings:
    """Ratings that each have a name and an author. Those that people gave under one name are the label."""

    def __init__(
        self, source_name: str, export: Export | None, id_column: str | None, notes: Notes, rater: str | None = None
    ) -> None:
        self._source_name = source_name
        self._export = export
        self._id_column, self._rater_column = id_column, rater
        self._notes = notes
        self._joined: dict[str, list[Rating]] = defaultdict(list)
        self._labels: set[_Kind] = set()
        self._comments: list[str] = []

    def __call__(self, record: Fields) -> tuple[list[Rating], str]:
        ratings, said = [], []
        for rating in self._of(record):
            if (rating.name, rating.by_person) in self._labels:
                named = first(record, self._rater_column) if self._rater_column else None
                ratings.append(rating if named is None else rating._replace(rater=named))
                said.append(rating.comment)
            elif rating.by_person is not False and (rating.value is None or rating.name in self._comments):
                said += [rating.value, rating.comment]
        return ratings, _comments([*said, *(lookup(record, name) for name in self._comments)])

    def join(self, parts: Sequence[Part], records: Iterable[Fields], options: ReadOptions) -> None:
        """Attach the ratings of files that hold no text to the records that they point to."""
        if self._id_column is None:
            raise InputError(f"Labels are joined by id, but {self._source_name} has none. Name its column with `id`.")
        for part in parts:
            if export := ratings_export(part.first_record()):
                for entry in part.entries():
                    self._joined[as_key(export.target(entry.fields))].append(export.rating(entry.fields))
            else:
                for key, rating in _plain_ratings(part, self._id_column, options):
                    self._joined[key].append(rating)
        pointed_to = len(self._joined)
        unmatched = sorted(self._match(records))
        if unmatched and len(unmatched) == pointed_to:
            raise InputError(
                f"No label's id, such as {listed(unmatched, 3)}, is the id of a row of {self._source_name}. "
                "Check that the files belong together, or name the shared column with `id`."
            )
        if unmatched:
            self._notes.add(f"Labels for ids that no row has are not used ({len(unmatched)}): {listed(unmatched, 3)}.")

    def _match(self, records: Iterable[Fields]) -> set[str]:
        """Give a trace's ratings to its root span, or to its only one. Returns the ids that match nothing."""
        unmatched, matched = set(self._joined), dict[str, Any]()
        spans: dict[str, list[tuple[bool, bool, str]]] = defaultdict(list)
        for record in records:
            key = self._key(record)
            if key in self._joined and not self._export and matched.setdefault(key, record) != record:
                raise InputError(
                    f"Several rows of {self._source_name} have the id {key!r}, so its label cannot be joined. "
                    "Name a column of unique ids with `id`."
                )
            unmatched.discard(key)
            trace, is_root = self._export.trace(record) if self._export else (None, False)
            if trace and as_key(trace) in self._joined:
                spans[as_key(trace)].append((not is_blank(record.get("output")), is_root, key))
        for trace in unmatched & spans.keys():
            best, *others = sorted(set(spans[trace]), reverse=True)
            if not others or others[0][:2] != best[:2]:
                self._joined[best[2]] += self._joined.pop(trace)
                unmatched.remove(trace)
        return unmatched

    def choose(self, records: Iterable[Fields], wanted: Sequence[str], comments: Sequence[str]) -> list[str]:
        """Settle which ratings are the label, and return their names."""
        is_ordered: dict[_Kind, bool] = {}
        for rating in (rating for record in records for rating in self._of(record) if not is_blank(rating.value)):
            kind = (rating.name, rating.by_person)
            is_ordered[kind] = is_ordered.get(kind, True) and could_be_label(rating.value)
        human = [kind for kind in is_ordered if kind[1]] or [kind for kind in is_ordered if kind[1] is None]
        others = [kind for kind in is_ordered if kind not in human]
        prose = [kind for kind in human if not is_ordered[kind] and tier("comment", kind[0]) is not None]
        self._comments = [*comments, *(name for name, _ in prose)]
        rated = [kind for kind in human if kind[0] not in self._comments]
        chosen = [kind for name in wanted for kind in self._named(name, human, others)]
        if not wanted and len(chosen := [kind for kind in rated if is_ordered[kind]] or rated) > 1:
            raise InputError(f"{self._source_name} has several ratings: {listed(dict(chosen))}. Choose with `label`.")
        self._labels = set(chosen)
        if unmarked := [name for name, by_person in chosen if not by_person]:
            self._notes.add(f"The label {listed(unmarked)} is not marked as a person's in {self._source_name}.")
        for what, kinds in (("Other ratings", rated), ("Ratings not marked as a person's", others)):
            if unused := dict(kind for kind in kinds if kind not in chosen):
                self._notes.add(f"{what} are not used: {listed(unused)}. To use one, name it with `label`.")
        return sorted(dict(chosen))

    def _named(self, wanted: str, human: Sequence[_Kind], others: Sequence[_Kind]) -> list[_Kind]:
        for kinds in (human, others):
            if found := Columns([dict(kinds)]).find(wanted):
                return [kind for kind in kinds if kind[0] in found]
        known = listed(dict([*human, *others])) or "none"
        raise InputError(f"{self._source_name} has no rating {wanted!r} for `label`. Its ratings are: {known}.")

    def _key(self, record: Fields) -> str:
        return as_key(lookup(record, self._id_column)) if self._id_column else ""

    def _of(self, record: Fields) -> list[Rating]:
        own = self._export.ratings(record) if self._export else ()
        key = self._key(record) if self._joined else ""
        return [*own, *(self._joined.get(key, ()) if key else ())]


def _plain_ratings(part: Part, id_column: str, options: ReadOptions) -> Iterator[tuple[str, Rating]]:
    """The ratings of any table with an id and a label."""
    columns = Columns(entry.fields for entry in part.entries())
    chooser = Chooser(part.name, columns)
    chooser.recall("id", [id_column])
    chooser.take("label", options.label)
    chooser.recall("comment", options.comment)
    chooser.take("rater", options.columns("rater"))
    if not chooser.detect("id"):
        raise InputError(f"{part.name} needs a column {id_column!r} to join its labels by. {chooser.available()}")
    if not chooser.detect("label"):
        raise InputError(f"{part.name} has no label column. Name it with `label`. {chooser.available()}")
    chooser.detect("comment")
    rater = chooser.chosen["rater"][0] if chooser.detect("rater") else None
    rate = column_ratings(chooser.chosen["label"], chooser.chosen.get("comment", ()), rater)
    for entry in part.entries():
        ratings, comment = rate(entry.fields)
        key = as_key(lookup(entry.fields, chooser.chosen["id"][0]))
        yield from ((key, rating._replace(comment=comment)) for rating in ratings if not is_blank(rating.value))
