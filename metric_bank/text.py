"""Words, sentences, n-grams and numbers, for any script."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

import regex

T = TypeVar("T")
Gram = tuple[str, ...]

# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"
_WORD = rf"[[{_UNSPACED}]&&[\p{{L}}\p{{N}}]]\p{{M}}*|{_LETTER}+(?:(?:'|(?<=\d)[.,](?=\d)){_LETTER}+)*"
_WORDS = regex.compile(_WORD, regex.V1)
_TOKENS = regex.compile(rf"{_WORD}|\S", regex.V1)
# The same two for lower-case ASCII, where `re` is several times faster.
_ASCII_WORDS = re.compile(r"[a-z0-9]+(?:(?:'|(?<=\d)[.,](?=\d))[a-z0-9]+)*")
_ASCII_TOKENS = re.compile(rf"{_ASCII_WORDS.pattern}|\S", re.ASCII)
_UNSPACED_CHARACTER = regex.compile(rf"[{_UNSPACED}]\p{{M}}*")
_SENTENCE_BREAK = regex.compile(
    r"""[.!?]["'”’)]?\K(?<!\b(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|vs|e\.g|i\.e)\.|^\d{1,2}\.)\s+"""
    r"|[。！？][”」]?\K(?![。！？”」])|\n",
    regex.MULTILINE,
)
_NUMBER = regex.compile(r"(?=[-0-9])(?:(?<![\w)])-)?(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?")


@lru_cache(maxsize=512)  # every feature asks for the words of the same few texts
def words(text: str) -> Gram:
    """Lower-case words, without punctuation."""
    text = text.lower().replace("’", "'")
    return tuple((_ASCII_WORDS if text.isascii() else _WORDS).findall(text))


@lru_cache(maxsize=512)
def tokens(text: str) -> Gram:
    """Lower-case words and punctuation marks."""
    text = text.lower().replace("’", "'")
    return tuple((_ASCII_TOKENS if text.isascii() else _TOKENS).findall(text))


def word_spans(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in _WORDS.finditer(text)]


def spaced(text: str) -> str:
    """The text with spaces around each character of an unspaced script, for libraries that split at spaces."""
    return text if text.isascii() else str(_UNSPACED_CHARACTER.sub(r" \g<0> ", text))


@lru_cache(maxsize=512)
def sentences(text: str) -> tuple[str, ...]:
    """Sentences and lines that hold at least one word."""
    return tuple(piece.strip() for piece in _SENTENCE_BREAK.split(text) if _WORDS.search(piece))


def ngrams(items: Sequence[str], n: int) -> list[Gram]:
    return list(zip(*[items[start:] for start in range(n)], strict=False))


@lru_cache(maxsize=1024)
def ngram_counts(items: Gram, n: int) -> Counter[Gram]:
    """Callers share the result, so must not change it."""
    return Counter(ngrams(items, n))


@lru_cache(maxsize=512)
def shared_ngrams(ours: Gram, theirs: Gram, n: int) -> dict[Gram, int]:
    """How often each n-gram is in both. Callers share the result, so must not change it."""
    allowed = ngram_counts(theirs, n)
    return {
        gram: count if count == 1 else min(count, allowed[gram])
        for gram, count in ngram_counts(ours, n).items()
        if gram in allowed
    }


def ngram_total(items: Sequence[str], n: int) -> int:
    return max(0, len(items) - n + 1)


@lru_cache(maxsize=512)
def numbers(text: str) -> tuple[Decimal, ...]:
    """The numbers written in digits, in order. 1,200 and 1200.0 are equal."""
    return tuple(Decimal(found.replace(",", "")) for found in _NUMBER.findall(text))


def spread(items: Sequence[T], limit: int) -> list[T]:
    """At most `limit` of the items, evenly spaced."""
    count = min(limit, len(items))
    return [items[i * len(items) // count] for i in range(count)]


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def f_measure(precision: float, recall: float) -> float:
    return share(2 * precision * recall, precision + recall)
