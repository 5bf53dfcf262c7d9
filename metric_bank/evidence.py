"""Searching a source for the few passages that bear on a claim, by shared words and with no model."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from steelyard.core.rows import Row
from steelyard.metric_bank.text import ngrams, sentences, word_spans, words

PASSAGE_WORDS = 80  # a longer sentence, such as a line of JSON, is searched in pieces
GAP = "[…]"
_STEM_LETTERS = 5  # a word's start stands for its other forms, in any language
_LEAST_GAIN = 0.05  # of a claim's weight, for one more passage to be worth reading


def source_of(row: Row) -> str:
    """What the output should be faithful to: its context and tool results, or else its input."""
    results = (turn.content for turn in row.messages if turn.role == "tool")
    return "\n".join(filter(None, (row.context, *results))) or row.input


def passages(text: str) -> Iterator[str]:
    for sentence in sentences(text):
        cuts = [start for start, _ in word_spans(sentence)[PASSAGE_WORDS::PASSAGE_WORDS]]
        yield from (sentence[start:end].strip() for start, end in zip([0, *cuts], [*cuts, None], strict=True))


class SourceIndex:
    """A source's passages, each with its words and word pairs. A rare word counts for more than a common one."""

    def __init__(self, source: str) -> None:
        self.passages = list(passages(source))
        self._terms = [_terms(passage) for passage in self.passages]
        counts = Counter(chain.from_iterable(self._terms))
        self._weights = {term: math.log(1 + len(self.passages) / count) for term, count in counts.items()}

    def evidence(self, claim: str, most: int) -> str:
        """At most `most` passages that together cover the claim best, in the source's order."""
        if len(self.passages) <= most:
            return " ".join(self.passages)
        uncovered, chosen = _terms(claim), set[int]()
        least = _LEAST_GAIN * self._weight(uncovered)
        while len(chosen) < most:
            gains = [self._weight(uncovered & terms) for terms in self._terms]
            best = gains.index(max(gains))
            if chosen and gains[best] <= least:
                break
            chosen.add(best)
            uncovered -= self._terms[best]
        return " ".join(self.passages[place] for place in sorted(chosen))

    def excerpt(self, claims: Sequence[str], limit: int) -> str:
        """At most about `limit` characters: each claim's best passages with their neighbours, and the gaps marked."""
        chosen: set[int] = set()
        in_turn = chain.from_iterable(zip(*map(self._ranked, claims), strict=True))
        for place in dict.fromkeys(near for found in in_turn for near in (found, found - 1, found + 1)):
            if 0 <= place < len(self.passages) and (size := len(self.passages[place]) + len(GAP) + 2) <= limit:
                chosen.add(place)
                limit -= size
        lines = []
        for place, passage in enumerate(self.passages):
            if place in chosen or place == 0 or place - 1 in chosen:
                lines.append(passage if place in chosen else GAP)
        return "\n".join(lines)

    def _ranked(self, claim: str) -> list[int]:
        wanted = _terms(claim)
        return sorted(range(len(self.passages)), key=lambda place: -self._weight(wanted & self._terms[place]))

    def _weight(self, terms: Iterable[str]) -> float:
        return math.fsum(self._weights.get(term, 0.0) for term in terms)  # exact, whatever the order of the set


def _terms(text: str) -> set[str]:
    stems = [word[:_STEM_LETTERS] if word.isalpha() else word for word in words(text)]
    return {*stems, *map(" ".join, ngrams(stems, 2))}
