"""Deciding which column plays which role: the user's word first, then a saved mapping, then the usual names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import ABSENT, is_blank, lookup, plain_name
from steelyard.core.reading.labels import could_be_label
from steelyard.core.reading.names import bare_name, is_winner_first, side_flagged, tier
from steelyard.core.reading.notes import listed
from steelyard.core.reading.options import ReadOptions, takes_several
from steelyard.core.reading.transcripts import looks_like_transcript

TEXT_ROLES = ("input", "output", "context", "references", "messages")
LABEL_ROLES = ("label", "comment", "preferred", "rater")
MAPPED_ROLES = (*TEXT_ROLES, "a", "b", *LABEL_ROLES, "group", "id", "score_columns")
_OUR_RESULTS = frozenset(("score", "reason", "error"))
_EXAMPLES = 20
_MOST_COLUMNS = 20_000


class Columns:
    """The columns seen so far, and a few values of each. A key of a nested object counts, by its dotted path."""

    def __init__(self, records: Iterable[Mapping[str, Any]] = ()) -> None:
        self.examples: dict[str, list[Any]] = {}
        self.nested: dict[str, str] = {}  # path -> its last key
        self._spellings: dict[str, str] = {}
        self._respelled: set[str] = set()  # 'Output' in one file and 'output' in another are one column
        self.offered: set[str] = set()  # in a tool's export, the only columns that detection may use
        for record in records:
            self.add(record)

    def add(self, record: Mapping[str, Any], prefix: str = "", depth: int = 0) -> None:
        for key, value in record.items():
            path = f"{prefix}{key}" if depth else key
            examples = self.examples.get(path)
            if examples is None:
                if depth and len(self.examples) > _MOST_COLUMNS:
                    continue
                examples = self.examples[path] = []
                if not depth:
                    spelled = self._spellings.setdefault(plain_name(key), key)
                    if spelled not in record:
                        self._respelled.add(key)
                if depth:
                    self.nested[path] = str(key)
            if len(examples) < _EXAMPLES and not is_blank(value):
                examples.append(value)
            if depth < 2 and isinstance(value, dict):
                self.add(value, f"{path}.", depth + 1)

    @property
    def top(self) -> list[str]:
        return [name for name in self.examples if name not in self.nested and name not in self._respelled]

    def find(self, wanted: str) -> list[str]:
        """The columns that a flag's value means: a name however it is spelled, a path, a pattern or a list."""
        if wanted in self.examples:
            return [wanted]
        if "*" in wanted or "?" in wanted:
            if matches := [name for name in self.examples if fnmatchcase(name.lower(), wanted.lower())]:
                return matches
        elif matches := [name for name in self.examples if plain_name(name) == plain_name(wanted)]:
            return matches[:1]
        elif len(matches := [name for name in self.examples if bare_name(name) == plain_name(wanted)]) == 1:
            return matches
        for name, examples in self.examples.items():
            if wanted.startswith(f"{name}.") and any(lookup({name: one}, wanted) is not ABSENT for one in examples):
                return [wanted]
        parts = [self.find(part.strip()) for part in wanted.split(",")] if "," in wanted else []
        return [name for part in parts for name in part] if all(parts) else []


class Chooser:
    """Gives each role its columns, and no column two roles by detection."""

    def __init__(self, source_name: str, columns: Columns, ignore: Sequence[str] = ()) -> None:
        self.name = source_name
        self.columns = columns
        self.chosen: dict[str, list[str]] = {}
        self._named: list[str] = []
        self.ignored = [name for wanted in ignore for name in columns.find(wanted)]
        self._hidden = set(columns.top) - columns.offered if columns.offered else set()
        self._passed_over = self._hidden.union(self.ignored)
        if columns.examples.keys() >= _OUR_RESULTS:
            self._passed_over |= _OUR_RESULTS  # a file that `score` wrote: its score is not a person's label

    def take(self, role: str, wanted: Sequence[str]) -> None:
        """Use the columns that the user named."""
        found = []
        for name in wanted:
            if not (matches := self.columns.find(name)):
                close = get_close_matches(name, self.columns.examples, 1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise InputError(f"{self.name} has no column {name!r} for `{role}`.{hint} {self.available()}")
            found += matches
        if len(found) > 1 and not takes_several(role):
            raise InputError(f"`{role}` takes one column, but {self.name} has {listed(found)}. Name one.")
        if found:
            self.chosen[role] = list(dict.fromkeys(found))
            self._named += found

    def recall(self, role: str, saved: Sequence[str]) -> None:
        """Use the columns of a saved mapping, if this data has them."""
        barred = self._hidden.union(self.ignored, self._named)
        found = [name for wanted in saved for name in self.columns.find(wanted)[:1] if name not in barred]
        if role not in self.chosen and found and (len(found) == len(saved) or role == "score_columns"):
            self.chosen[role] = found

    def candidates(self, role: str, worst_tier: int = 9, nested: bool = False) -> list[str]:
        names = self.columns.nested if nested else {name: name for name in self.columns.top}
        ranks = {
            path: rank
            for path, key in names.items()
            if (rank := tier(role, key)) is not None and rank <= worst_tier
            if self._is_free(path) and self._values_fit(role, path, rank)
        }
        return [path for path, rank in ranks.items() if rank == min(ranks.values())]

    def detect(self, role: str, worst_tier: int = 9, nested: bool = False) -> bool:
        """Fill a role by its usual names, unless it is filled. Returns whether it is now."""
        if role in self.chosen:
            return True
        found = self.candidates(role, worst_tier, nested)
        if role == "input" and sorted(map(plain_name, found)) == ["input", "instruction"]:
            found.sort(key=plain_name, reverse=True)  # the Alpaca layout: an instruction, then what it applies to
        elif len(found) > 1 and role not in ("comment", "rater") and not all(map(side_flagged, found)):
            raise self._ambiguous(role, found)
        if found:
            self.chosen[role] = found
        return bool(found)

    def available(self) -> str:
        return f"Its columns are {listed(self.columns.top, 30)}."

    def _ambiguous(self, role: str, found: Sequence[str]) -> InputError:
        noun = "preference" if role == "preferred" else role
        several = ", or several if each is a rater" if role in LABEL_ROLES else ", or several to use them all"
        return InputError(
            f"{self.name} has several columns that could be the {noun}: {listed(found)}. "
            f"Name one with `{role}`{several if takes_several(role) else ''}."
        )

    def _is_free(self, path: str) -> bool:
        taken = [*self._passed_over, *(name for names in self.chosen.values() for name in names)]
        return not any(path == name or path.startswith(f"{name}.") for name in taken)

    def _values_fit(self, role: str, path: str, rank: int) -> bool:
        examples = self.columns.examples[path]
        if role == "messages":
            return any(map(looks_like_transcript, examples)) or (not examples and plain_name(path) == "messages")
        if role == "label":
            # A column with a doubtful name, such as 'feedback', is the label only if it holds labels.
            flat = not examples or not all(isinstance(value, dict) for value in examples)
            return flat and (rank < 2 or sum(map(could_be_label, examples)) > 0.8 * len(examples))
        if role == "rater" and any(isinstance(value, list) and dict in map(type, value) for value in examples):
            return False
        return role not in ("comment", "rater") or not any(isinstance(value, dict) for value in examples)


def resolve(
    source_name: str, columns: Columns, options: ReadOptions, remembered: ReadOptions | None, *, labels: bool
) -> ReadOptions:
    """The full mapping for this data, with nothing in it that is particular to one file."""
    saved = remembered or ReadOptions()
    chooser = Chooser(source_name, columns, [*options.ignore, *saved.ignore])
    for role in MAPPED_ROLES:
        if labels or role not in LABEL_ROLES:
            chooser.take(role, options.columns(role))
    for role in (*TEXT_ROLES, "score_columns", "group", "id"):
        chooser.recall(role, saved.columns(role))

    if _holds_pairs(chooser):
        _detect_pairs(chooser, labels)
    else:
        _detect_text(chooser)
        if labels:
            chooser.detect("label") or chooser.detect("label", worst_tier=0, nested=True)
            chooser.detect("comment")
            chooser.detect("rater")
    for role in ("context", "references", "group", "id"):
        chooser.detect(role)

    found: dict[str, Any] = {role: chooser.chosen.get(role, []) for role in MAPPED_ROLES}
    found = {role: names if takes_several(role) else next(iter(names), None) for role, names in found.items()}
    return replace(
        options,
        **found,
        ignore=chooser.ignored,
        last_reply=options.last_reply or saved.last_reply,
        labels_file=None,
        sheet=None,
        encoding=None,
        separator=None,
    )


def _holds_pairs(chooser: Chooser) -> bool:
    if chooser.chosen.keys() & {"a", "b"}:
        return True
    if chooser.chosen.keys() & {"output", "messages"} or chooser.candidates("output", worst_tier=0):
        return False
    return bool(chooser.candidates("a") and chooser.candidates("b"))


def _detect_pairs(chooser: Chooser, labels: bool) -> None:
    if not (chooser.detect("a") and chooser.detect("b")):
        raise InputError(f"A pair has two sides: give both `a` and `b`. {chooser.available()}")
    chooser.detect("input") or chooser.detect("messages")
    if "label" in chooser.chosen:
        chooser.chosen.setdefault("preferred", chooser.chosen.pop("label"))
    if labels and not is_winner_first(chooser.chosen["a"][0]):
        chooser.detect("preferred")


def _detect_text(chooser: Chooser) -> None:
    has_output = chooser.detect("output", worst_tier=0)
    if not (has_output and "input" in chooser.chosen) and chooser.detect("messages"):
        chooser.detect("input", worst_tier=0)
        return
    if chooser.detect("output") or chooser.detect("output", worst_tier=0, nested=True):
        chooser.detect("input") or chooser.detect("input", worst_tier=0, nested=True)
    elif not chooser.detect("messages", nested=True) and "score_columns" not in chooser.chosen:
        raise InputError(
            f"{chooser.name} has no column that looks like the output to rate. Name it with `output`, or a "
            f"conversation with `messages`. {chooser.available()}"
        )
