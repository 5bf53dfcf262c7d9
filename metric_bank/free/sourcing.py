"""How an output was put together from its source."""

import math
from functools import lru_cache
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from steelyard.core.rows import Row
from steelyard.metric_bank.text import ngrams, numbers, sentences, share, spread, words

_MOST_SENTENCES, _MOST_WORDS = 40, 1000


@lru_cache(maxsize=64)  # three metrics ask for the same
def _copied_shares(output: str, source: str) -> list[tuple[float, float]]:
    """For each sentence, the share of its word pairs that one sentence of the source holds, and that any does."""
    sources = [set(ngrams(words(sentence), 2)) for sentence in sentences(source)]
    anywhere = set().union(*sources)
    claims = (set(ngrams(words(sentence), 2)) for sentence in spread(sentences(output), _MOST_SENTENCES))
    return [
        (max((len(claim & one) for one in sources), default=0) / len(claim), len(claim & anywhere) / len(claim))
        for claim in claims
        if claim
    ] or [(0.0, 0.0)]


def sentence_support(row: Row, against: str, weakest: bool = False) -> float:
    return (min if weakest else fmean)([in_one for in_one, _ in _copied_shares(row.output, getattr(row, against))])


def splicing(row: Row, against: str) -> float:
    return fmean(in_any - in_one for in_one, in_any in _copied_shares(row.output, getattr(row, against)))


def copied_runs(row: Row) -> float:
    """The logarithm of the mean length of the pieces, when the output is cut into the longest that the input holds."""
    source, output = f" {' '.join(words(row.input))} ", words(row.output)[:_MOST_WORDS]
    pieces, piece = 0, ""
    for word in output:
        if piece and f"{piece}{word} " in source:
            piece += f"{word} "
        else:
            pieces, piece = pieces + 1, f" {word} "
    return math.log(len(output) / pieces) if output else 0.0


def edit_similarity(row: Row) -> float:
    return Levenshtein.normalized_similarity(words(row.input)[:_MOST_WORDS], words(row.output)[:_MOST_WORDS])


def unused_numbers(row: Row) -> float:
    given, used = ({number.copy_abs() for number in numbers(text)} for text in (row.input, row.output))
    return share(len(given - used), len(given))
