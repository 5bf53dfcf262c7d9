"""Published n-gram metrics that no well-kept library offers."""

import math
import operator
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from statistics import fmean, geometric_mean
from typing import Any

from steelyard.core.rows import Row
from steelyard.metric_bank.free.overlap import ORDERS, sentence_bleu
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import (
    Gram,
    f_measure,
    ngram_counts,
    ngram_total,
    ngrams,
    sentences,
    share,
    shared_ngrams,
    spread,
    tokens,
    words,
)

_SMOOTHING = 1e-5
_SILENT_ENDING = re.compile(r"(?:[^aeiouyl]e|[aeiouy]le|[^aeiouytd]ed|[^aeiouyscgxzhl]es)$")


def sari(row: Row) -> float:
    """Xu et al. (2016): the mean of F1 for keeping, precision for deleting and F1 for adding n-grams."""
    weight = len(row.references)  # the source and output count once for each reference
    parts = []
    for n in ORDERS:
        source, output = ngram_counts(tokens(row.input), n), ngram_counts(tokens(row.output), n)
        wanted = reduce(operator.add, (ngram_counts(tokens(text), n) for text in row.references))
        kept = shared_ngrams(tokens(row.input), tokens(row.output), n)
        # For each n-gram of the source that was kept or deleted, the share of that which the references agree with.
        keeping, recalled, deleting = [], [], []
        for gram, count in source.items():
            asked, left = wanted.get(gram, 0), kept.get(gram, 0) * weight
            count *= weight
            if left and asked:
                agreed = left if left < asked else asked
                keeping.append(agreed / left)
                recalled.append(agreed / (count if count < asked else asked))
            if deleted := count - left:
                deleting.append((deleted - asked) / deleted if deleted > asked else 0.0)
        added, to_add = output.keys() - source.keys(), wanted.keys() - source.keys()
        added_well = len(added & to_add)
        parts += [
            f_measure(share(sum(keeping), len(kept)), share(sum(recalled), len(wanted) - len(to_add))),
            share(sum(deleting), len(deleting)),
            f_measure(share(added_well, len(added)), share(added_well, len(to_add))),
        ]
    return 100 * fmean(parts)


def document_frequencies(documents: Iterable[Iterable[str]]) -> dict[str, Any]:
    """How many documents hold each term. A term seen once is left out, and later weighs the same as an unseen one."""
    distinct = {frozenset(document) for document in documents}
    counts = Counter(term for document in distinct for term in document)
    return {"documents": len(distinct), "frequencies": {term: n for term, n in sorted(counts.items()) if n > 1}}


def fit_cider(rows: Sequence[Row]) -> dict[str, Any]:
    return document_frequencies(
        [" ".join(gram) for text in references for n in ORDERS for gram in ngrams(words(text), n)]
        for references in {tuple(row.references) for row in rows}
        if references
    )


def fit_word_frequencies(rows: Sequence[Row]) -> dict[str, Any]:
    return document_frequencies(words(text) for row in rows for text in row.references)


def cider(row: Row, statistics: Mapping[str, Any]) -> float | Score:
    """CIDEr-D of Vedantam et al. (2015): clipped TF-IDF cosine, damped by the difference in length."""
    if statistics["documents"] < 2:
        return Score(None, reason="CIDEr needs at least two rows with different references to weigh n-grams")

    documents, frequencies = statistics["documents"], statistics["frequencies"]
    rare = math.log(documents)

    def vector(found: Gram, n: int) -> dict[Gram, float]:
        return {
            gram: count * (math.log(documents / seen) if (seen := frequencies.get(" ".join(gram))) else rare)
            for gram, count in ngram_counts(found, n).items()
        }

    said, similarities = words(row.output), []
    for n in ORDERS:
        output = vector(said, n)
        for wanted in map(words, row.references):
            reference = vector(wanted, n)
            dot = sum([min(output[gram], weight) * weight for gram, weight in reference.items() if gram in output])
            cosine = share(dot, math.hypot(*output.values()) * math.hypot(*reference.values()))
            similarities.append(min(1.0, cosine) * math.exp(-((len(said) - len(wanted)) ** 2) / 72))
    return 10 * fmean(similarities)


def pseudo_parent(row: Row) -> float:
    """PARENT of Dhingra et al. (2019) with word-overlap entailment, where the input's words stand for the table."""
    table, output = set(words(row.input)), words(row.output)
    table_recall = max(share(len(table.intersection(output)), len(table)), _SMOOTHING)

    def table_words(gram: Gram) -> int:
        return len(gram) if table.issuperset(gram) else sum(word in table for word in gram)

    def entailed(found: Gram, n: int) -> int:
        """The words of the table in all the n-grams of `found`. Divided by n, it is how many of them are entailed."""
        marks = list(map(table.__contains__, found))
        return sum(sum(marks[start : start + ngram_total(found, n)]) for start in range(n))

    def against(reference: Gram) -> float:
        precisions, recalls = [], []
        for n in ORDERS:
            both = shared_ngrams(output, reference, n)
            matched = sum(both.values())
            found = sum([count * table_words(gram) for gram, count in both.items()])
            supported = matched + (entailed(output, n) - found) / n
            precisions.append(max(share(supported, ngram_total(output, n)), _SMOOTHING))
            needed = entailed(reference, n)
            recalls.append(max(found / needed if needed else 1.0, _SMOOTHING))
        return f_measure(geometric_mean(precisions), math.sqrt(geometric_mean(recalls) * table_recall))

    return max(against(words(text)) for text in row.references) if output else 0.0


def distinct_ngrams(row: Row) -> float:
    """The mean of distinct-1 and distinct-2 (Li et al., 2016). No words repeat nothing."""
    grams = [ngrams(words(row.output), n) for n in (1, 2)]
    return fmean(len(set(found)) / len(found) if found else 1.0 for found in grams)


def self_bleu(row: Row) -> float:
    """The mean BLEU of each sentence against the output's other sentences (Zhu et al., 2018)."""
    parts = tuple(spread(sentences(row.output), 12))  # the cost grows with the square of the count
    if len(parts) < 2:
        return 0.0
    return fmean(sentence_bleu(part, parts[:i] + parts[i + 1 :]) for i, part in enumerate(parts))


def fkgl(row: Row) -> float | Score:
    found = words(row.output)
    if 2 * sum(word[0].isascii() for word in found) <= len(found):
        return Score(None, reason="the reading grade is defined for English text")
    syllables = sum(map(_syllables, found))
    return 0.39 * len(found) / len(sentences(row.output)) + 11.8 * syllables / len(found) - 15.59


@lru_cache(maxsize=20_000)
def _syllables(word: str) -> int:
    return max(1, len(re.findall("[aeiouy]+", word)) - bool(_SILENT_ENDING.search(word)))
