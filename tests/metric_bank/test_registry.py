import json
import logging
import math
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest

from steelyard.core.errors import InputError, ModelUnavailableError
from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank import catalog, registry
from steelyard.metric_bank.models import pool

ROW = Row(input="Say hello.", output="Hello there.")
WITH_REFERENCE = replace(ROW, references=("Hello.",))


@pytest.fixture
def downloaded(monkeypatch):
    """The checkpoints that count as cached, on a machine with 16 GB to spare."""
    names = set()
    monkeypatch.setattr(Checkpoint, "is_downloaded", lambda self: self.name in names)
    monkeypatch.setattr(registry, "usable_memory_mb", lambda: 16_000)
    return names


def models(rows, budget):
    return {card.name for card in registry.shortlist(rows, download_budget_mb=budget)[0] if card.cost == "model"}


def test_every_metric_is_usable_or_dropped_with_its_reason(downloaded):
    usable, dropped = registry.shortlist([ROW, WITH_REFERENCE], download_budget_mb=0)
    assert sorted([*(card.name for card in usable), *dropped]) == sorted(card.name for card in registry.cards())
    assert {card.cost for card in usable} == {"free"}
    assert dropped["Turns"] == "needs a transcript"
    assert dropped["BLEU"] == "needs references (not so in 1 of 2 rows)"
    assert "memory" in dropped["INFORMRewardModel"]
    assert "91 MB" in dropped["InputSimilarity"]


def test_the_budget_is_a_total_and_a_shared_model_counts_once(downloaded):
    assert models([ROW], 382) == {"InputSimilarity"}
    assert models([ROW], 383) == {"InputSimilarity", "InputFaithfulness"}
    assert models([replace(ROW, context="Greetings.")], 91) == {"InputSimilarity", "ContextSimilarity"}
    downloaded.add("facebook/bart-large-cnn")
    assert models([ROW], 0) == {"BARTScore"}


def test_a_missing_extra_is_named(downloaded, monkeypatch):
    monkeypatch.setattr(catalog, "find_spec", lambda name: None)
    assert "pip install" in registry.shortlist([ROW], download_budget_mb=10**6)[1]["FastTextNSFW"]
    with pytest.raises(ModelUnavailableError, match="pip install"):
        registry.prepare("FastTextNSFW", [ROW])[0].score([ROW])


def test_a_row_that_a_metric_cannot_score_is_unscored():
    long = replace(WITH_REFERENCE, output="word " * 101)
    scores = registry.prepare("TER", [])[0].score([ROW, WITH_REFERENCE, long])
    assert [score.value for score in scores] == [None, 200, None]
    assert scores[0].error == "TER needs references"
    assert "at most 100 words" in registry.shortlist([long], download_budget_mb=0)[1]["TER"]


def test_listing_and_shortlisting_import_nothing_heavy():
    program = (
        "import sys; from steelyard.core.rows import Row; from steelyard.metric_bank import registry;"
        "import steelyard.cli.bank; rows = [Row(input='a', output='b', references=('c',))];"
        "[registry.prepare(card.name, rows) for card in registry.shortlist(rows)[0]];"
        "print(sorted({'torch', 'nltk', 'transformers', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_states_saved_in_version_1_still_score():
    states = json.loads((Path(__file__).parent / "bank_states_v1.json").read_text())
    row = Row(input="a dog", output="a dog", references=("a dog",), scores={"latency": 2.5})
    values = {name: registry.restore(name, state).score([row])[0].value for name, state in states.items()}
    assert values == pytest.approx({"Length": math.log(3), "latency": 2.5, "InputSimilarity": 1, "CIDEr": 5}, abs=1e-5)
    assert [name for name, state in states.items() if registry.holds_user_text(state)] == ["CIDEr"]


@pytest.mark.parametrize(
    ("name", "state", "message"),
    [
        ("Length", {"version": 2}, "Upgrade"),
        ("Mine", {"version": 1}, "@steelyard.metric"),
        ("BERTScore", {"version": 1, "checkpoint": "other/model"}, "fitted with the model other/model"),
        ("CIDEr", {"version": 1}, "corpus statistics"),
    ],
)
def test_a_state_that_cannot_be_restored_says_why(name, state, message):
    with pytest.raises(InputError, match=message):
        registry.restore(name, state)


def test_other_weights_never_pass_under_the_published_name():
    metric, state = registry.prepare("BERTScore@my/encoder", [])
    assert (metric.card.name, metric.card.ran_original, state["checkpoint"]) == (
        "BERTScore@my/encoder",
        False,
        "my/encoder",
    )
    with pytest.raises(InputError, match="NAME@CHECKPOINT"):
        registry.prepare("BLEU@my/encoder", [])


def test_a_download_is_announced_first_and_its_failure_is_one_line(monkeypatch, caplog):
    def refuse(model, name):
        assert "about 3,250 MB" in caplog.text
        raise OSError("no route\nmore detail")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *names: None)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: ["config.json", "model.safetensors"])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    metric, _ = registry.prepare("Perplexity", [ROW])
    with caplog.at_level(logging.INFO, "steelyard"), pytest.raises(ModelUnavailableError, match=r"large.*\(no route\)"):
        metric.score([ROW])


def test_only_weights_and_vocabulary_are_downloaded(monkeypatch, tmp_path):
    wanted = []
    listed = ["config.json", "modeling.py", "model.safetensors", "pytorch_model.bin", "onnx/model.json", "vocab.txt"]
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name: listed)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name: wanted.append(name) or tmp_path / name)
    assert Checkpoint("made/up", 1, "tests").fetch() == tmp_path
    assert sorted(wanted) == ["config.json", "model.safetensors", "vocab.txt"]


def test_models_are_shared_evicted_and_released(monkeypatch):
    class Model:
        pass

    monkeypatch.setattr(pool, "_loaded", {})
    monkeypatch.setattr(pool, "IDLE_ALLOWANCE_MB", 1000)
    first, second = (weakref.ref(pool.shared(key, 400, Model)) for key in "ab")
    assert pool.shared("a", 400, Model) is first()
    pool.shared("c", 400, Model)
    assert first() is not None and second() is None
    registry.release_models()
    assert first() is None


def test_time_estimates_grow_with_the_model_and_the_rows():
    def seconds(name, count):
        return registry.estimate_seconds(registry.find_card(name), [WITH_REFERENCE] * count)

    assert seconds("Length", 80) < seconds("InputSimilarity", 80) < seconds("BARTScore", 80) < seconds("BARTScore", 800)
