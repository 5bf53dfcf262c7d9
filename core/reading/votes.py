"""Votes on pairs as people write them, turned into the side that each prefers."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from steelyard.core.errors import InputError
from steelyard.core.reading.labels import Written, means_unlabelled, plain_word
from steelyard.core.reading.notes import Notes, listed
from steelyard.core.reading.options import ReadOptions

Side = Literal["a", "b", "tie"]
_SIDES: tuple[Side, ...] = ("a", "b", "tie")
_WORDS = (
    "(model |response |output |answer )?a( is better)?|left|first|(model|response|output|answer) ?_?1",
    "(model |response |output |answer )?b( is better)?|right|second|(model|response|output|answer) ?_?2",
    r"tie.*|both( ?(bad|good))?|draw|equal|same|neither",
)


def majority(votes: Sequence[Side]) -> Side | None:
    leaders = Counter(votes).most_common(2)
    if len(leaders) == 2 and leaders[0][1] == leaders[1][1]:
        return "tie"
    return leaders[0][0] if leaders else None


def sides_meant(
    places: Mapping[Written, str], counts: Counter[Written], mapping: ReadOptions, notes: Notes
) -> dict[Written, Side]:
    """The side that each distinct vote names. `places` says where each first appears."""
    words = {vote: re.sub(r"\.0+$", "", plain_word(vote)) for vote in places if not means_unlabelled(vote)}
    order = list(map(plain_word, mapping.label_order)) or _codes(
        Counter(filter(None, map(words.get, counts.elements())))
    )
    if len(order) == 3 and not mapping.label_order:
        notes.add(
            f"The votes {listed(order)} are read as a, b and a tie, as ties are rarest. `label_order` changes this."
        )
    known = dict(zip(map(plain_word, (mapping.a or "", mapping.b or "")), _SIDES, strict=False))
    known |= zip(order, _SIDES, strict=False)
    sides = {vote: side for vote, word in words.items() if (side := known.get(word) or _side(word, order))}
    if (unknown := [vote for vote in words if vote not in sides]) and not (sides and mapping.skip_bad_labels):
        raise InputError(
            f"{places[unknown[0]]}: it is not known which side {listed(map(plain_word, unknown))} prefers. Give "
            "`label_order` the values that mean a, b and a tie, in that order, or leave stray votes out with "
            "`skip_bad_labels`."
        )
    if sum(counts[vote] for vote in sides) >= 8 and (unused := sorted({"a", "b"}.difference(sides.values()))):
        notes.add(
            f"No vote prefers {' or '.join(unused)}. Check the column (`preferred`) and its codes (`label_order`)."
        )
    return sides


def _codes(counts: Counter[str]) -> list[str]:
    """The numbers for a, b and a tie. Files count from 0 and from 1, and only a tie's rarity tells which."""
    if not counts["0"]:
        return ["1", "2"] if any(re.fullmatch(r"2|1[.,]\d+", word) for word in counts) and not counts["3"] else []
    fits = (codes for codes in ("012", "120") if 0 < 2 * counts[codes[2]] <= min(counts[codes[0]], counts[codes[1]]))
    return list(next(fits, ""))


def _side(word: str, order: Sequence[str]) -> Side | None:
    """A word for a side, or a number between those of the two sides, which votes for the nearer."""
    try:
        vote, a, b = map(float, (word.replace(",", "."), *order[:2]))
    except ValueError:
        return next((side for side, words in zip(_SIDES, _WORDS, strict=True) if re.fullmatch(words, word)), None)
    if not min(a, b) <= vote <= max(a, b):
        return None
    return "tie" if 2 * vote == a + b else "a" if abs(vote - a) < abs(vote - b) else "b"
