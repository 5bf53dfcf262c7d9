"""Finding the sentences of an output that say nothing new, and taking them out."""

import functools
import re
import tomllib
from collections.abc import Collection, Hashable, Iterator, Set
from dataclasses import dataclass
from importlib import resources
from typing import Literal

from steelyard.core.rows import Row
from steelyard.metric_bank.text import ngrams, sentences, share, words
from steelyard.programs.edits.edit import replies, with_replies

Kind = Literal["repeated", "stock", "echoed", "restated", "keywords", "copied", "unrelated"]

_SPECIFIC_SHARE = 0.15  # of its words; a sentence with no more than this is a stock phrase
_SAME_SHARE = 0.8  # of its pairs of words; a sentence that shares as many with a text repeats that text
_RESTATED_SHARE = 0.75  # of its content words, already said
_SCRAMBLED_SHARE = 0.4  # of its pairs of words; the input's words with no more of its phrases are a list of keywords
_TOPICAL_SHARE = 0.25  # of its terms; one in four can match the input by chance
_CODE = re.compile(r"(```.*?(?:```|\Z))", re.DOTALL)
_CAPITAL_MIDWAY = re.compile(r"(?<=[^\s:,;(\-–—*•#]) +(?=([A-Z][a-z'’]*)\b([,:!]? (?:[a-z]|I\b))?)")
_MID_CLAUSE = re.compile(r"(?:^\W*\w+|\b[a-z]+)$")
_ENDING = re.compile(r"(?<=\w{3})(?:'s|ies|ied|ily|ing|ed|es|ly|(?<!s)s|e|y)$")


@dataclass(frozen=True)
class Sentence:
    """A sentence or a block of code, and the ways in which it says nothing new."""

    reply: int
    start: int
    text: str
    kinds: frozenset[Kind]
    input_terms: int  # how many of its terms the input has too

    @property
    def size(self) -> int:
        return max(1, len(words(self.text)))


@functools.lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    return _ENDING.sub("", _ENDING.sub("", word))[:7] if word.isalpha() or "'" in word else word


@functools.cache
def _stock() -> tuple[frozenset[str], frozenset[str]]:
    """The stems of grammatical words, and of all stock words."""
    lists = tomllib.loads(resources.files(__package__).joinpath("stock_words.toml").read_text(encoding="utf-8"))
    return frozenset(map(stem, lists["grammar"].split())), frozenset(map(stem, " ".join(lists.values()).split()))


@functools.lru_cache(maxsize=1024)
def _stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, set(words(text))))


def _content(text: str) -> frozenset[str]:
    return _stems(text) - _stock()[0]


def terms(text: str) -> frozenset[str]:
    """The stems of the words that are particular to a subject."""
    return _stems(text) - _stock()[1]


def source_text(row: Row) -> str:
    """What the output may draw on. An agent's policy is left out, as it fits every conversation."""
    results = (turn.content for turn in row.messages if turn.role == "tool")
    return "\n".join([row.input, row.context, *row.references, *results])


@functools.lru_cache(maxsize=256)  # calibration reads each row several times
def _read(said_by_place: tuple[tuple[int, str], ...], asked: str, source_text: str) -> tuple[Sentence, ...]:
    source, asked_pairs = _content(source_text), set(ngrams(words(asked), 2))
    pieces = [(place, *piece) for place, reply in said_by_place for piece in _pieces(reply)]
    topic = source.union(*(terms(text) for *_, text in pieces if _within(terms(text), source) > _TOPICAL_SHARE))
    all_pairs = {pair for *_, text in pieces for pair in ngrams(words(text), 2)}
    echoes = _within(asked_pairs, all_pairs) >= _SAME_SHARE and len(all_pairs - asked_pairs) > len(asked_pairs) / 10
    read, said_pairs, said = list[Sentence](), set[tuple[str, ...]](), set[str]()
    for place, start, text in pieces:
        content, specific, pairs = _content(text), terms(text), set(ngrams(words(text), 2))
        is_prose, copied = not text.startswith("```"), _within(pairs, asked_pairs)
        quotes = len(content) > 2 and _within(content, source) > _SAME_SHARE
        tests: dict[Kind, bool] = {
            "repeated": content <= said and _within(pairs, said_pairs) >= _SAME_SHARE,
            "stock": is_prose and not quotes and len(specific) <= _SPECIFIC_SHARE * len(words(text)),
            "echoed": echoes and len(pieces) > 1 and copied >= _SAME_SHARE,
            "restated": is_prose and _within(content, said) >= _RESTATED_SHARE,
            "keywords": is_prose and bool(read and content) and content <= source and copied <= _SCRAMBLED_SHARE,
            "copied": is_prose and copied >= _SAME_SHARE,
            "unrelated": bool(source) and not quotes and _within(specific, topic) <= _TOPICAL_SHARE,
        }
        kinds = frozenset(kind for kind, holds in tests.items() if holds)
        read.append(Sentence(place, start, text, kinds, len(specific & source)))
        said_pairs |= pairs
        said |= content
    return tuple(read)


def read_sentences(row: Row) -> tuple[Sentence, ...]:
    """Every sentence of every reply."""
    return _read(tuple(replies(row).items()), row.input, source_text(row))


def without(row: Row, removed: Collection[Sentence]) -> Row:
    texts = replies(row)
    for sentence in sorted(removed, key=lambda each: -each.start):
        before, after = texts[sentence.reply][: sentence.start], texts[sentence.reply][sentence.start :]
        after = after.removeprefix(sentence.text)
        texts[sentence.reply] = before + after.lstrip() if after.strip() else before.rstrip()
    return with_replies(row, texts) or row


def _within(part: Set[Hashable], whole: Set[Hashable]) -> float:
    return share(len(part & whole), len(part))


def _pieces(reply: str) -> Iterator[tuple[int, str]]:
    """Sentences and blocks of code, each with where it starts. JSON is one piece, as half of it would not parse."""
    at = 0
    for block in _CODE.split(reply):
        whole = block.startswith("```") or (block.strip()[:1] + block.strip()[-1:]) in ("{}", "[]")
        for piece in [block] if whole else (p for each in sentences(block) for p in _split_unmarked(each)):
            at = reply.index(piece, at)
            yield at, piece
            at += len(piece)


def _split_unmarked(sentence: str) -> Iterator[str]:
    """Text added to a line with no full stop, as in "A: 58 Hope this helps", shows by a capital out of place."""
    start = 0
    for gap in _CAPITAL_MIDWAY.finditer(sentence):
        after_figure, head = sentence[gap.start() - 1].isdigit(), sentence[start : gap.start()]
        is_pronoun = words(gap[1])[0].partition("'")[0] == "i"  # which has a capital anywhere
        is_opener = not terms(gap[1]) and not (is_pronoun and _MID_CLAUSE.search(head))
        after_lower_case = head.islower() and len(words(head)) > 3
        if (after_lower_case or (gap[2] and (after_figure or is_opener))) and any(map(str.isalpha, head)):
            yield head
            start = gap.end()
    yield sentence[start:]
