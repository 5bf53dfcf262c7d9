"""What holds for all built-in metrics."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from steelyard.core.rows import Message, Row, ToolCall
from steelyard.metric_bank import catalog, registry
from steelyard.metric_bank.protocol import Metric

PUBLISHED = """BLEU CHRF TER IBLEU GLEU NIST METEOR ROUGE UpdateROUGE SARI CIDEr PseudoPARENT CharCut
LevenshteinDistance LevenshteinRatio HammingDistance JaroSimilarity JaroWinklerSimilarity JaccardDistance FKGL
DistinctNGrams SelfBLEU BERTScore MOVERScore BARTScore ParaScore ParaScoreFree InfoLM YiSi Perplexity MAUVE SummaQA
BLEURT LENS LENS_SALSA UniEvalSum UniEvalDialogue UniEvalFact FactCC Sentiment Toxicity FastTextToxicity FastTextNSFW
FastTextEducationalValue GRMRewardModel MathProcessRewardModel LDLRewardModel INFORMRewardModel"""
SOURCE = "In 1990 the bridge in Leeds closed."


def row(output, source=SOURCE):
    turns = (
        Message("user", source),
        Message("assistant", output, (ToolCall("send", {"text": output, "n": 10**400}),)),
        Message("tool", output),
    )
    return Row(input=source, output=output, context=source, references=(source,), messages=turns)


ORDINARY = row("The bridge in Leeds shut in 1990.")
AWKWARD = [
    row(""),
    row("Yes"),
    row("这座桥在一九九零年关闭了。", "桥关闭了。"),
    row(" ?! \n", "..."),
    row("a \ud800 [MASK] 🙂"),
]
VERY_LONG = row("the long bridge " * 7000)


def test_the_48_published_metrics_are_there():
    published = {card.name for card in registry.cards() if card.source}
    assert published == set(PUBLISHED.split())
    assert len(published) == 48


@pytest.mark.parametrize("name", catalog.entries())
def test_card_is_complete(name):
    card = registry.find_card(name)
    assert all((card.description, card.intended_use, card.implementation, card.limitations, card.verified))
    assert (card.cost == "model") == bool(card.model) == bool(card.download_mb) == bool(card.parameters_m)
    assert (card.verified == "family tested only") == (card.cost == "model" and not card.ran_original)
    assert type(card).from_dict(json.loads(json.dumps(card.to_dict(), allow_nan=False))) == card


@pytest.mark.parametrize("name", catalog.entries())
def test_awkward_text_gives_a_value_or_a_cause_whatever_the_batch(name, shallow):
    name = shallow(name)
    rows = [ORDINARY, *AWKWARD, VERY_LONG]
    metric, state = registry.prepare(name, rows)
    assert isinstance(metric, Metric)
    scores = metric.score(rows)
    low, high = metric.card.range
    for score in scores:
        if score.value is None:
            assert score.reason or score.error
        else:
            assert type(score.value) is float
            assert (low is None or low - 1e-6 <= score.value) and (high is None or score.value <= high + 1e-6)
    assert not any(score.error for score in scores[:-1])
    assert scores[0].value is not None
    alone = registry.restore(name, json.loads(json.dumps(state))).score([ORDINARY])
    assert alone[0].value == pytest.approx(scores[0].value, rel=1e-4, abs=1e-4)
    assert metric.score([]) == []


def test_only_the_reading_grade_is_undefined_for_an_empty_output():
    free = [card.name for card in registry.cards() if card.cost == "free"]
    assert [name for name in free if registry.prepare(name, AWKWARD)[0].score([row("")])[0].value is None] == ["FKGL"]


@pytest.mark.parametrize("name", ["BLEU", "ROUGE", "InputSimilarity"])
def test_threads_get_the_same_scores(name, monkeypatch):
    rows = [row(f"The bridge closed {i} times in Leeds.") for i in range(16)]
    metric, _ = registry.prepare(name, rows)
    monkeypatch.setattr("steelyard.metric_bank.models.pool._loaded", {})  # so that the threads race to load it
    with ThreadPoolExecutor(8) as pool:
        threaded = list(pool.map(lambda one: metric.score([one])[0].value, rows))
    assert threaded == pytest.approx([score.value for score in metric.score(rows)], abs=1e-5)


def test_the_manual_says_how_each_published_or_model_metric_was_checked():
    lines = (Path(__file__).parents[2] / "docs" / "bank.md").read_text("utf-8").splitlines()
    table = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]
    said = {(name, cells[-1]) for cells in table for name in cells[0].split(", ")}
    assert {(card.name, card.verified) for card in registry.cards() if card.source or card.model} <= said
