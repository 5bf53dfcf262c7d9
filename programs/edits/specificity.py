"""How far a system's outputs are written for their own inputs. Each is held against the others, in any language."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import islice
from statistics import fmean

from steelyard.core.rows import Row
from steelyard.metric_bank.text import ngrams, share, words
from steelyard.programs.edits.filler import source_text, terms

CHANCE = 0.5
_OTHERS = 30  # rows that each is held against, so that the figures do not grow with a system's size
_PHRASE = 4  # words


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
        quoted = ngrams(words(source_text(row)), _PHRASE) if reused else ()
        shares.append(share(len(reused.difference(quoted)), len(phrases[place])))
    return shares


def _others(rows: Sequence[Row], place: int) -> Iterator[int]:
    own, following = rows[place], ((place + step) % len(rows) for step in range(1, min(len(rows), 20 * _OTHERS)))
    return islice((n for n in following if rows[n].input != own.input and rows[n].group != own.group), _OTHERS)
