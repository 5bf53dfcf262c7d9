"""CharCut (Lardilleux and Lepage, 2017): the share of characters that are deleted, inserted or shifted."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import accumulate, groupby
from typing import NamedTuple

from steelyard.core.rows import Row
from steelyard.metric_bank.text import share

_MIN_MATCH = 3
_TOKEN = re.compile(r"\w+|\W")
# A word with the separators on either side. A run of over 64 letters counts as several words.
_WORD = re.compile(r"(?=(\W{0,8})(\w{1,64})(\W{0,8}))(?:\1\2)")

Places = tuple[set[int], set[int]]  # where a substring starts in the output, and in the reference


class Match(NamedTuple):
    in_output: int
    in_reference: int
    size: int


def charcut(row: Row) -> float:
    output = row.output.strip()
    return min(share(_cost(output, text), len(output) + len(text)) for text in map(str.strip, row.references))


def _cost(output: str, reference: str) -> int:
    matches = sorted(_greedy_matches(output, reference))
    cost = len(output) + len(reference) - 2 * sum(match.size for match in matches)
    regular = _in_order(matches)
    for match in matches:
        if match not in regular:
            # A shift counts once, unless it is so far for its size that it is a deletion and an insertion.
            cost += match.size * (2 if math.log(max(1, _shift_distance(match, regular))) > match.size else 1)
    return cost


class _Text:
    """A text, the substrings of it that may be matched, and which of its characters already are."""

    def __init__(self, text: str) -> None:
        self.text, self.used = text, bytearray(len(text))
        self.unmatched = text  # with what is used blanked out
        self.edges = {0, *accumulate(map(len, _TOKEN.findall(text)))}
        self.word_end = [0] * len(text)  # for each place, where its word and the separators after that end
        for word in _WORD.finditer(text):
            start, end = word.span()
            self.word_end[start:end] = [word.end(3)] * (end - start)

    def places(self, part: str) -> tuple[set[int], set[int]]:
        """Where `part` is a run of whole words and separators, and where it lies within one word's reach."""
        whole, inside, at = set(), set(), -1
        while (at := self.text.find(part, at + 1)) >= 0:
            if at in self.edges and at + len(part) in self.edges:
                whole.add(at)
            if at + len(part) <= self.word_end[at]:
                inside.add(at)
        return whole, inside

    def longest(self, start: int, end: int) -> int:
        """The size of the longest unused substring from `start`, and up to `end`, that may be matched."""
        if (taken := self.used.find(1, start, end)) >= 0:
            end = taken
        if start not in self.edges:
            return min(end, self.word_end[start]) - start
        while end > self.word_end[start] and end not in self.edges:
            end -= 1
        return end - start

    def use(self, at: int, size: int) -> None:
        self.used[at : at + size] = b"\1" * size
        self.unmatched = self.unmatched[:at] + "\0" * size + self.unmatched[at + size :]

    def unused(self, places: set[int], size: int) -> Iterator[int]:
        return (at for at in sorted(places) if self.used.find(1, at, at + size) < 0)


def _greedy_matches(output: str, reference: str) -> Iterator[Match]:
    """Longest first. Each place in the output waits in a heap, at the longest size that it might still match."""
    ours, theirs = _Text(output), _Text(reference)
    waiting = _longest_shared(output, reference)
    heapify(waiting)
    while waiting:
        size, parts = -waiting[0][0], set()
        while waiting and waiting[0][0] == -size:
            if ours.used[start := heappop(waiting)[1]]:
                continue
            if (next_size := ours.longest(start, start + size)) == size:
                parts.add(output[start : start + size])
                next_size -= 1
            if next_size >= _MIN_MATCH:
                heappush(waiting, (-next_size, start))
        if found := [_shared_places(part, ours, theirs) for part in parts if part in theirs.unmatched]:
            yield from _paired(found, size, ours, theirs)
    for size in range(_MIN_MATCH - 1, 0, -1):
        yield from _paired(_shared_ends(size, ours, theirs), size, ours, theirs)


def _longest_shared(output: str, reference: str) -> list[tuple[int, int]]:
    """Minus the size of the longest substring from each place that is in the reference too, with that place."""
    found, end = [], 0
    for start in range(len(output) - _MIN_MATCH + 1):
        if end < start + _MIN_MATCH:
            end = start + _MIN_MATCH
            if output[start:end] not in reference:
                continue
        while end < len(output) and output[start : end + 1] in reference:
            end += 1
        found.append((start - end, start))
    return found


def _shared_places(part: str, ours: _Text, theirs: _Text) -> Places:
    found: Places = set(), set()
    for in_output, in_reference in zip(ours.places(part), theirs.places(part), strict=True):
        if in_output and in_reference:
            found[0].update(in_output)
            found[1].update(in_reference)
    return found


def _shared_ends(size: int, ours: _Text, theirs: _Text) -> list[Places]:
    """A run too short to match elsewhere still does at the start or the end of both texts."""
    found: defaultdict[str, Places] = defaultdict(lambda: (set(), set()))
    for i, j in ((0, 0), (len(ours.text) - size, len(theirs.text) - size)):
        whole = {i, i + size} <= ours.edges and {j, j + size} <= theirs.edges
        if whole and (part := ours.text[i : i + size]) == theirs.text[j : j + size]:
            found[part][0].add(i)
            found[part][1].add(j)
    return list(found.values())


def _paired(substrings: list[Places], size: int, ours: _Text, theirs: _Text) -> Iterator[Match]:
    """Pair unused occurrences from left to right. A substring whose counts differ goes first, then a rarer one."""

    def priority(places: Places) -> tuple[bool, int, int]:
        return len(places[0]) == len(places[1]), len(places[0]) + len(places[1]), min(places[0], default=0)

    for in_output, in_reference in sorted(substrings, key=priority):
        for i, j in zip(ours.unused(in_output, size), theirs.unused(in_reference, size), strict=False):
            ours.use(i, size)
            theirs.use(j, size)
            yield Match(i, j, size)


def _in_order(matches: list[Match]) -> set[Match]:
    """The matches that keep their order in both texts, taking the longest stretches first. The others are shifts."""
    rank = {match: place for place, match in enumerate(sorted(matches, key=lambda match: match.in_reference))}
    stretches = [
        [match for _, match in stretch]
        for _, stretch in groupby(enumerate(matches), key=lambda placed: rank[placed[1]] - placed[0])
    ]
    regular: set[Match] = set()
    for stretch in sorted(stretches, key=lambda stretch: -sum(match.size for match in stretch)):
        if not _crossed(stretch[0], regular):
            regular.update(stretch)
    return regular


def _crossed(one: Match, others: set[Match]) -> list[Match]:
    return [match for match in others if (match.in_output < one.in_output) != (match.in_reference < one.in_reference)]


def _shift_distance(shift: Match, regular: set[Match]) -> int:
    """How many of the output's characters lie between a shift and the far side of the matches it crosses."""
    crossed = sorted(_crossed(shift, regular))
    if not crossed:
        return 0
    if crossed[0].in_output < shift.in_output:
        return shift.in_output - crossed[0].in_output
    return crossed[-1].in_output + crossed[-1].size - shift.in_output - shift.size
