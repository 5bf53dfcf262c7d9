"""Each model-free published metric against a value from its paper, its own package, or arithmetic by hand."""

import math
import random

import pytest
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.metrics import TER

from steelyard import bank
from steelyard.core.rows import Row
from steelyard.metric_bank import parallel

CAT, CAT_REFERENCE = "the cat sat on the mat", "the cat sat on a mat"
CAT_BLEU = 100 * (5 / 6 * 3 / 5 * 2 / 4 * 1 / 3) ** 0.25
SAUDI = "this week the saudis denied information published in the new york times"
SAUDI_REFERENCE = "saudi arabia denied this week information published in the american new york times"


@pytest.mark.parametrize(
    ("name", "output", "reference", "expected"),
    [
        ("BLEU", CAT, CAT_REFERENCE, CAT_BLEU),
        ("BLEU", "猫坐在垫子上", "猫坐在垫旁上", CAT_BLEU),
        ("CHRF", "ab", "abc", 100 * 5 * (7 / 12) / (4 + 7 / 12)),  # precision 1, recall the mean of 2/3 and 1/2
        ("TER", SAUDI, SAUDI_REFERENCE, 100 * 4 / 13),  # Snover et al.'s example
        ("GLEU", CAT, CAT_REFERENCE, (5 + 3 + 2 + 1) / (6 + 5 + 4 + 3)),
        ("NIST", "a b", "a b a c", (3 / 2 + 1) * 0.5 ** (math.log(0.5) / math.log(1.5)) ** 2),
        ("METEOR", "the cats sat", "the cat sat down", 0.75 / (0.9 + 0.1 * 0.75) * (1 - 0.5 / 3**3)),
        ("ROUGE", "猫坐着", "猫坐下", (2 / 3 + 1 / 2 + 2 / 3) / 3),
        ("LevenshteinDistance", "kitten", "sitting", 3),
        ("LevenshteinRatio", "kitten", "sitting", 2 * 4 / 13),
        ("HammingDistance", "karolin", "kathrin!", 4),
        ("JaroSimilarity", "MARTHA", "MARHTA", (1 + 1 + 5 / 6) / 3),
        ("JaroWinklerSimilarity", "MARTHA", "MARHTA", 17 / 18 + 0.3 / 18),
        ("JaccardDistance", "red green blue", "Blue, yellow", 1 - 1 / 4),
        # From charcut 1.1.1: a near shift, a match inside a word, and a shift too far to count as one.
        ("CharCut", SAUDI, SAUDI_REFERENCE, 0.20915032679738563),
        ("CharCut", "this is in fact an estimate", "this is actually an estimate", 0.16363636363636364),
        (
            "CharCut",
            "abc and then a very long stretch of the same words",
            "and then a very long stretch of the same words abc",
            0.08,
        ),
    ],
)
def test_value_against_one_reference(measure, name, output, reference, expected):
    assert measure(name, output, reference) == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["CHRF", "GLEU", "METEOR", "ROUGE", "CharCut", "LevenshteinDistance", "JaroSimilarity"]
)
def test_the_closest_reference_counts(measure, name):
    assert measure(name, CAT, "dogs bark", CAT_REFERENCE) == measure(name, CAT, CAT_REFERENCE)


def test_rouge_equals_the_library_with_its_own_tokenizer(measure):
    output, reference = "It's 3.5 miles to the well-known town.", "The well known town is 3.5 miles off; it's near."
    scores = RougeScorer(["rouge1", "rouge2", "rougeL"]).score(reference, output)
    assert measure("ROUGE", output, reference) == pytest.approx(sum(s.fmeasure for s in scores.values()) / 3)


def test_ibleu_charges_for_copying_the_input(measure):
    assert measure("IBLEU", CAT, CAT_REFERENCE, input=CAT) == pytest.approx(0.8 * CAT_BLEU - 20)


def test_update_rouge_reads_only_new_sentences(measure):
    old = "The bridge opened in 1990."
    value = measure("UpdateROUGE", f"{old} It closed today.", f"{old} It closed yesterday.", input=old)
    assert value == pytest.approx((2 / 3 + 1 / 2 + 2 / 3) / 3)
    assert measure("UpdateROUGE", old, f"{old} It closed.", input=old) == 0
    assert measure("UpdateROUGE", old, old, input=old) == 1


@pytest.mark.parametrize(
    ("output", "published"),
    [
        ("About 95 you now get in .", 26.83),
        ("About 95 species are now agreed .", 58.90),
        ("About 95 species are currently agreed .", 50.72),
    ],
)
def test_sari_gives_the_figures_of_xu_et_al(measure, output, published):
    references = ["About 95 species are currently known .", "About 95 species are now accepted ."]
    source = "About 95 species are currently accepted ."
    value = measure("SARI", output, *references, "95 species are now accepted .", input=source)
    assert value == pytest.approx(published, abs=0.005)


def test_cider_equals_pycocoevalcap(measure):
    rows = [
        Row(output="a dog runs on grass", references=("a dog runs on the grass", "the dog is running on grass")),
        Row(output="a cat on the grass on the sofa", references=("a cat sleeps on the sofa",)),
        Row(output="two birds", references=("a man rides a red bike",)),
    ]
    values = [measure("CIDEr", row.output, *row.references, fit_on=rows) for row in rows]
    assert values == pytest.approx([4.32612653, 3.00663026, 0])
    assert measure("CIDEr", CAT, CAT) is None


def test_pseudo_parent_credits_words_from_the_input(measure):
    recall = math.sqrt((1 * 2 / 2.5 * 1 / (5 / 3) * 1e-5) ** 0.25)  # every n-gram is entailed, so precision is 1
    assert measure("PseudoPARENT", "a b c d", "a b c e", input="a b c d") == pytest.approx(2 * recall / (1 + recall))


def test_fkgl_counts_13_words_and_24_syllables(measure):
    text = "The Australian platypus is seemingly a hybrid of a mammal and reptilian creature."
    assert measure("FKGL", text) == pytest.approx(0.39 * 13 + 11.8 * 24 / 13 - 15.59)
    assert measure("FKGL", "鸭嘴兽是哺乳动物。") is None


def test_diversity(measure):
    assert measure("DistinctNGrams", "a b a b") == pytest.approx((2 / 4 + 2 / 3) / 2)
    assert measure("SelfBLEU", f"{CAT}\n{CAT_REFERENCE}") == pytest.approx(CAT_BLEU)
    assert measure("SelfBLEU", CAT) == 0


def test_ter_equals_sacrebleus_on_shuffles_repeats_and_alignments_outside_its_beam(measure):
    rng = random.Random(0)

    def text(length, vocabulary=6):
        return " ".join(f"w{rng.randrange(vocabulary)}" for _ in range(length))

    cases = [(text(rng.randrange(10)), text(rng.randrange(10)), text(rng.randrange(10))) for _ in range(60)]
    short, long = text(6, 99), text(40, 99).replace("w", "x")
    cases += [(f"{short} {long}", short), (short, f"{long} {short}"), (f"{long} {short}", f"{short} y {long.upper()}z")]
    for output, *references in cases:
        assert measure("TER", output, *references) == TER().sentence_score(output, references).score


def test_worker_processes_give_the_same_scores_in_order(monkeypatch):
    rows = [{"id": f"r{n}", "output": "word " * (n + 1), "references": ["word word"]} for n in range(60)]
    alone = bank.score(rows, ["LevenshteinDistance", "Length"])
    monkeypatch.setattr(parallel, "WORTH_WORKERS_SECONDS", -1)
    assert bank.score(rows, ["LevenshteinDistance", "Length"]).equals(alone)
    assert alone.loc["r59", "LevenshteinDistance"] == 58 * len(" word")
