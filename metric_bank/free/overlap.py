"""Published overlap metrics, equal to those of sacrebleu, nltk and rouge-score.

Each of those libraries would split and count the same texts again, so the n-grams come from the caches in `text`.
They are imported on use, as nltk alone takes seconds.
"""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache, reduce
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import numpy as np
import regex
from rapidfuzz.distance import LCSseq

from steelyard.core.rows import Row
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import (
    Gram,
    f_measure,
    ngram_counts,
    ngram_total,
    sentences,
    share,
    shared_ngrams,
    spaced,
    tokens,
)

ORDERS = (1, 2, 3, 4)
_ROUGE_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")
_CHRF_ORDERS, _CHRF_RECALL_WEIGHT = 6, 4
_NIST_ORDERS, _NIST_BREVITY = 5, math.log(0.5) / math.log(1.5) ** 2  # two thirds of the length halves the score


@cache
def _sacrebleu() -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(effective_order=True)


@lru_cache(maxsize=512)
def _bleu_tokens(text: str) -> Gram:
    """No rule of the tokenizer reaches across a space, and none splits a plain word."""
    tokenize = _sacrebleu().tokenizer
    pieces = spaced(text).rstrip().split(" ")
    return tuple(" ".join([piece if piece.isalnum() else tokenize(piece) for piece in pieces]).split())


def sentence_bleu(output: str, references: Sequence[str]) -> float:
    ours, *theirs = map(_bleu_tokens, (output, *references))
    correct = []
    for n in ORDERS:
        most = dict(shared_ngrams(ours, theirs[0], n))  # that any one reference allows
        for reference in theirs[1:]:
            most |= {
                gram: count for gram, count in shared_ngrams(ours, reference, n).items() if count > most.get(gram, 0)
            }
        correct.append(sum(most.values()))
    nearest = min((abs(len(reference) - len(ours)), len(reference)) for reference in theirs)[1]
    totals = [ngram_total(ours, n) for n in ORDERS]
    found = _sacrebleu().compute_bleu(correct, totals, len(ours), nearest, smooth_method="exp", effective_order=True)
    return min(100.0, float(found.score))


def bleu(row: Row) -> float:
    return sentence_bleu(row.output, row.references)


def ibleu(row: Row, alpha: float) -> float:
    return alpha * bleu(row) - (1 - alpha) * sentence_bleu(row.output, [row.input])


def _shared_character_ngrams(ours: str, theirs: str) -> list[int]:
    """For each order, how many n-grams the texts share. One sort puts equal n-grams of every order side by side."""
    # No character is whitespace, so n-grams that run into the two paddings never match.
    text = ours + " " * _CHRF_ORDERS + theirs + "\n" * _CHRF_ORDERS
    letters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    starts = np.flatnonzero((letters != ord(" ")) & (letters != ord("\n")))
    windows = letters[np.arange(_CHRF_ORDERS)[:, None] + starts]
    order = np.lexsort(windows[::-1])
    windows, is_ours = windows[:, order], order < len(ours)
    opens = np.ones(windows.shape, bool)  # whether each n-gram differs from the one before
    opens[:, 1:] = np.logical_or.accumulate(windows[:, 1:] != windows[:, :-1])
    firsts = np.flatnonzero(opens)
    counts = (np.add.reduceat(np.concatenate([side] * _CHRF_ORDERS), firsts, dtype=int) for side in (is_ours, ~is_ours))
    return list(map(int, np.bincount(firsts // len(starts), np.minimum(*counts))))


def chrf(row: Row) -> float:
    """Popović (2015): an F-score of character n-grams, over the orders that both texts are long enough for."""
    output, *references = ("".join(text.split()) for text in (row.output, *row.references))

    def against(reference: str) -> float:
        if not (orders := min(_CHRF_ORDERS, len(output), len(reference))):
            return 0.0
        shared = _shared_character_ngrams(output, reference)
        precision = sum(shared[n] / (len(output) - n) for n in range(orders)) / orders
        recall = sum(shared[n] / (len(reference) - n) for n in range(orders)) / orders
        return 100 * share((1 + _CHRF_RECALL_WEIGHT) * precision * recall, _CHRF_RECALL_WEIGHT * precision + recall)

    return max(map(against, references))


def gleu(row: Row) -> float:
    """Wu et al. (2016): the lower of precision and recall, over the n-grams of every order."""
    output = tokens(row.output)

    def against(reference: Gram) -> float:
        matched = sum(sum(shared_ngrams(output, reference, n).values()) for n in ORDERS)
        return share(matched, sum(ngram_total(max(output, reference, key=len), n) for n in ORDERS))

    return max(against(tokens(text)) for text in row.references)


def nist(row: Row) -> float:
    """Doddington (2002): precision, where an n-gram is worth the bits that its last word adds in the references."""
    output = tokens(row.output)
    references = [found for found in map(tokens, row.references) if found]
    if not (output and references):
        return 0.0
    orders = range(1, min(_NIST_ORDERS, len(output)) + 1)
    shorter: Counter[Gram] = Counter({(): sum(map(len, references))})
    precision = length = 0.0
    for n in orders:
        counts = reduce(operator.add, (ngram_counts(reference, n) for reference in references))
        matches = []
        for reference in references:
            shared = shared_ngrams(output, reference, n).items()
            bits = sum([math.log(shorter[gram[:-1]] / counts[gram], 2) * count for gram, count in shared])
            matches.append((bits, len(reference)))
        bits, best_length = max(matches)
        precision, length, shorter = precision + bits / ngram_total(output, n), length + best_length, counts
    ratio = len(output) * len(orders) / length
    return precision * (math.exp(_NIST_BREVITY * math.log(ratio) ** 2) if ratio < 1 else 1.0)


@cache
def _stemmer() -> Any:
    from nltk.stem.porter import PorterStemmer

    return SimpleNamespace(stem=lru_cache(maxsize=20_000)(PorterStemmer().stem))


def meteor(row: Row) -> float:
    from nltk.translate.meteor_score import meteor_score

    # Without WordNet, the score is the same on every machine and nothing is downloaded.
    no_synonyms = SimpleNamespace(synsets=lambda word: ())
    references = [tokens(text) for text in row.references]
    return float(meteor_score(references, tokens(row.output), stemmer=_stemmer(), wordnet=no_synonyms))


@lru_cache(maxsize=512)
def _rouge_words(text: str) -> Gram:
    return tuple(_ROUGE_WORD.findall(spaced(text.lower())))


def rouge(row: Row) -> Score:
    """As the rouge-score package computes it, but for every script: its tokenizer drops all that is not ASCII."""
    output, *references = map(_rouge_words, (row.output, *row.references))

    def ngram_f1(reference: Gram, n: int) -> float:
        return f1(sum(shared_ngrams(output, reference, n).values()), ngram_total(output, n), ngram_total(reference, n))

    def f1(shared: int, ours: int, theirs: int) -> float:
        return f_measure(share(shared, ours), share(shared, theirs))

    parts = {f"ROUGE-{n}": max(ngram_f1(reference, n) for reference in references) for n in (1, 2)}
    parts["ROUGE-L"] = max(f1(LCSseq.similarity(output, other), len(output), len(other)) for other in references)
    return Score(fmean(parts.values()), reason=", ".join(f"{label} {value:.3f}" for label, value in parts.items()))


def update_rouge(row: Row) -> Score:
    def added(text: str) -> str:
        return " ".join(sentence for sentence in sentences(text) if sentence not in row.input)

    output, references = added(row.output), tuple(map(added, row.references))
    if not output and not all(references):
        return Score(1.0, reason="neither the output nor a reference adds anything")
    return rouge(Row(output=output, references=references))
