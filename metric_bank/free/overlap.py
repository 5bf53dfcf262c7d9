"""Published overlap metrics. Their libraries are imported on use, as nltk alone takes seconds."""

from functools import cache, lru_cache
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import regex
from rapidfuzz.distance import LCSseq

from steelyard.core.rows import Row
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import Gram, f_measure, ngram_counts, sentences, share, spaced, tokens

_ROUGE_WORD = regex.compile(r"[\p{L}\p{N}\p{M}]+")


@lru_cache(maxsize=512)  # IBLEU asks again for BLEU
def _sacrebleu(metric: Any, output: str, references: tuple[str, ...]) -> float:
    return float(metric.sentence_score(spaced(output), [spaced(text) for text in references]).score)


@cache
def _scorer(name: str, **options: bool) -> Any:
    from sacrebleu import metrics

    return getattr(metrics, name)(**options)


def bleu(row: Row) -> float:
    return min(100.0, _sacrebleu(_scorer("BLEU", effective_order=True), row.output, tuple(row.references)))


def chrf(row: Row) -> float:
    return _sacrebleu(_scorer("CHRF"), row.output, tuple(row.references))


def ibleu(row: Row, alpha: float) -> float:
    return alpha * bleu(row) - (1 - alpha) * bleu(Row(output=row.output, references=(row.input,)))


def gleu(row: Row) -> float:
    from nltk.translate.gleu_score import sentence_gleu

    return float(sentence_gleu([tokens(text) for text in row.references], tokens(row.output)))


def nist(row: Row) -> float:
    from nltk.translate.nist_score import sentence_nist

    output = tokens(row.output)
    references = [found for found in map(tokens, row.references) if found]
    # nltk divides by the number of n-grams of each order, so no order may exceed the output's length.
    return float(sentence_nist(references, output, n=min(5, len(output)))) if output and references else 0.0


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


def rouge(row: Row) -> Score:
    """As the rouge-score package computes it, but for every script: its tokenizer drops all that is not ASCII."""
    output, *references = (tuple(_ROUGE_WORD.findall(spaced(text.lower()))) for text in (row.output, *row.references))

    def ngram_f1(reference: Gram, n: int) -> float:
        ours, theirs = ngram_counts(output, n), ngram_counts(reference, n)
        return f1((ours & theirs).total(), ours.total(), theirs.total())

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
