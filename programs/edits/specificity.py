"""How far a system's outputs are written for their own inputs. Each is held against the others, in any language."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import islice
from statistics import fmean

from steelyard.core.rows import Row
from steelyard.metric_bank.text import Gram, ngrams, share, words
from steelyard.programs.edits.filler import Sentence, read_sentences, source_text, stem, terms

CHANCE = 0.5
_OTHERS = 30  # rows that each is held against, so that the figures do not grow with a system's size
_PHRASE = 4  # words
_SEVERAL = 4  # groups
_FAMILIAR = 1 / 3  # of a sentence's pairs of words; with fewer in a system's outputs, it says nothing like it


def fit_to_input(rows: Sequence[Row], said: Sequence[Set[str]]) -> list[float]:
    """For each row, the share of other inputs that the terms it `said` fit less well than its own. Ties count half."""
    sources = [terms(source_text(row)) for row in rows]
    counts = Counter(term for source in set(sources) for term in source)
    rarity = {term: math.log(1 + len(rows) / count) for term, count in counts.items()}

    def beats(place: int, other: int) -> float:
        own, rival = (math.fsum(rarity[term] for term in said[place] & sources[each]) for each in (place, other))
        return CHANCE if own == rival else float(own > rival)

    return [fmean([beats(place, other) for other in _others(rows, place)] or [CHANCE]) for place in range(len(rows))]


def boilerplate(rows: Sequence[Row]) -> list[float]:
    """For each row, the share of its phrases that are not from its input, and are in the answer to another."""
    phrases = [set(ngrams(words(row.output), _PHRASE) or [words(row.output)]) for row in rows]
    shares = []
    for place, row in enumerate(rows):
        reused = set().union(*(phrases[place] & phrases[other] for other in _others(rows, place)))
        shares.append(share(len(_unquoted(reused, row)), len(phrases[place])))
    return shares


def stock_lines(rows: Sequence[Row], others: Sequence[Row]) -> list[str]:
    """For each row, a sentence that would fit any input and that the `others` do not say, or an empty string.

    It is either filler in words of its own, or a line that far more of these rows have, whatever their input.
    """
    known = {pair for row in others for pair in ngrams(words(row.output), 2)}
    frames, other_frames = [list(map(_frames, each)) for each in (rows, others)]
    here, there = _groups_with(rows, frames), _groups_with(others, other_frames)
    scale = max(1.0, len({row.group for row in rows}) / len({row.group for row in others}))

    def is_stock(frame: Gram, sentence: Sentence) -> bool:
        # By chance, a line is in 7 groups against none, or 10 against one, less than once in a hundred.
        if len(frame) > 2 and here[frame] >= scale * (7 + 3 * there[frame]):
            return True
        pairs = set(ngrams(words(sentence.text), 2))
        is_foreign = len(pairs) > 2 and len(pairs & known) <= _FAMILIAR * len(pairs)
        return is_foreign and bool(sentence.kinds & {"stock", "unrelated"})

    return [next((said.text for frame, said in reversed(each.items()) if is_stock(frame, said)), "") for each in frames]


def form_letters(rows: Sequence[Row]) -> list[bool]:
    """For each row, whether most of its words are in phrases that are said for several inputs, and not by its own."""
    phrases = [ngrams(words(row.output), _PHRASE) for row in rows]
    groups = _groups_with(rows, phrases)

    def is_mostly_stock(row: Row, said: Sequence[Gram]) -> bool:
        common = {phrase for phrase in said if groups[phrase] >= _SEVERAL}
        stock = _unquoted(common, row)
        starts = (at for at, phrase in enumerate(said) if phrase in stock)
        return 2 * len({start + step for start in starts for step in range(_PHRASE)}) > len(words(row.output))

    return list(map(is_mostly_stock, rows, phrases))


def _unquoted(phrases: set[Gram], row: Row) -> set[Gram]:
    """Those that the row's sources lack. A long source is read only if there is a phrase to look for."""
    return phrases and phrases.difference(ngrams(words(source_text(row)), _PHRASE))


def _frames(row: Row) -> dict[Gram, Sentence]:
    """Each sentence, by the words that it does not take from the input. So a template's fillings are alike."""
    taken = terms(source_text(row))
    return {tuple(word for word in words(each.text) if stem(word) not in taken): each for each in read_sentences(row)}


def _groups_with(rows: Sequence[Row], frames: Sequence[Iterable[Gram]]) -> Counter[Gram]:
    seen = {(frame, row.group) for row, each in zip(rows, frames, strict=True) for frame in each}
    return Counter(frame for frame, _ in seen)


def _others(rows: Sequence[Row], place: int) -> Iterator[int]:
    own, following = rows[place], ((place + step) % len(rows) for step in range(1, min(len(rows), 20 * _OTHERS)))
    return islice((n for n in following if rows[n].input != own.input and rows[n].group != own.group), _OTHERS)
