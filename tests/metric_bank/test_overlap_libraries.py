"""The overlap metrics that share their n-grams, against the libraries whose values they must give."""

import random

import pytest
from nltk.translate.gleu_score import sentence_gleu
from nltk.translate.nist_score import sentence_nist
from sacrebleu.metrics import BLEU, CHRF

from steelyard.core.rows import Row
from steelyard.metric_bank import text
from steelyard.metric_bank.free import overlap

PIECES = (
    *("the", "the", "cat", "Cat", "sat", "a", "U.S.", "3.5", "1,200", "5-6", "it's", "x-\ny", "&amp;", "<skipped>"),
    *(".", ",.", "\t", "\x1c", "\xa0", "(a)", "猫坐", "café", "_"),
)


def written(rng):
    return "".join(rng.choice(PIECES) + rng.choice(("", " ", " ")) for _ in range(rng.choice((0, 1, 3, 9, 20))))


@pytest.fixture
def rows():
    rng = random.Random(0)
    return [Row(output=written(rng), references=[written(rng) for _ in range(1 + n % 3)]) for n in range(200)]


def test_bleu_and_chrf_equal_sacrebleus(rows):
    for row in rows:
        texts = text.spaced(row.output), list(map(text.spaced, row.references))
        assert overlap.bleu(row) == min(100, BLEU(effective_order=True).sentence_score(*texts).score)
        assert overlap.chrf(row) == pytest.approx(CHRF().sentence_score(*texts).score, abs=1e-12)


def test_gleu_and_nist_equal_nltks(rows):
    for row in rows:
        output, references = text.tokens(row.output), [*filter(None, map(text.tokens, row.references))]
        if output and references:
            assert overlap.gleu(row) == sentence_gleu(references, output)
            assert overlap.nist(row) == pytest.approx(sentence_nist(references, output, min(5, len(output))), abs=1e-12)


def test_ascii_text_is_split_as_any_other(rows):
    for plain in (row.output for row in rows if row.output.isascii()):
        assert text.words(f"{plain} é") == (*text.words(plain), "é")
        assert text.tokens(f"{plain} é") == (*text.tokens(plain), "é")
