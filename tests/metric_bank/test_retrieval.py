import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from steelyard.core.errors import InputError, ModelUnavailableError
from steelyard.metric_bank import catalog, registry, retrieval
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.models import colbert

FILLER = "This sentence is only here to take up room. " * 54  # past the 512 tokens that the model can read


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("STEELYARD_HOME", str(tmp_path))
    return tmp_path


def card(name, limitations):
    return MetricCard(name, "A metric.", "Any task.", "A judge.", limitations)


def test_query_vectors_equal_the_checkpoint_run_by_hand():
    folder = colbert.CHECKPOINT.fetch()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    first, *rest = tokenizer("simplify a sentence").input_ids
    ids = [first, tokenizer.convert_tokens_to_ids("[unused0]"), *rest]
    padding = 32 - len(ids)
    with torch.no_grad():
        states = transformers.BertModel.from_pretrained(folder)(
            torch.tensor([ids + [tokenizer.mask_token_id] * padding]), torch.tensor([[1] * len(ids) + [0] * padding])
        ).last_hidden_state[0]
    expected = torch.nn.functional.normalize(states @ load_file(folder / "model.safetensors")["linear.weight"].T)
    np.testing.assert_allclose(colbert.encode_query("simplify a sentence"), expected, atol=2e-3)


def test_shipped_vectors_are_fresh():
    shipped = retrieval._shipped()
    stale = [
        name for name, entry in catalog.entries().items() if retrieval.content_key(entry.card.text()) not in shipped
    ]
    assert not stale, "Run python -m steelyard.metric_bank.card_vectors"
    text = registry.find_card("BLEU").text()
    np.testing.assert_allclose(shipped[retrieval.content_key(text)], colbert.encode_documents([text])[0], atol=0.01)


def test_the_ends_of_long_queries_and_cards_count():
    short = [card("One", "Blind to volcano eruptions."), card("Two", "Blind to violin concertos.")]
    assert retrieval.rank(FILLER[:176] + "Describe violin concertos.", short)[0][0].name == "Two"
    assert retrieval.rank(FILLER[:176] + "Describe volcano eruptions.", short)[0][0].name == "One"
    without, ending = (card("Long", FILLER + end) for end in ("", "Blind to violin concertos."))
    (best, high), (_, low) = retrieval.rank("violin concertos", [without, ending])
    assert best == ending
    assert high > low + 0.2


def test_a_damaged_cache_file_is_rebuilt(home):
    cards = [card("One", "Blind to rhyme.")]
    before = retrieval.rank("押韵的诗", cards)
    for file in home.rglob("*.npy"):
        file.write_bytes(file.read_bytes()[:200])
    assert retrieval.rank("押韵的诗", cards) == before


def test_nothing_to_search():
    assert retrieval.rank("poems", []) == []
    with pytest.raises(InputError, match="empty"):
        retrieval.rank(" ", registry.cards())


def test_a_checkpoint_that_wants_its_own_code_is_refused(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"auto_map": {"AutoModel": "custom.Model"}}))
    monkeypatch.setattr(colbert, "CHECKPOINT", replace(colbert.CHECKPOINT, name=str(tmp_path)))
    with pytest.raises(ModelUnavailableError, match="its own code"):
        colbert._load()


def test_a_search_is_silent_changes_no_settings_and_repeats_without_torch():
    program = """
import gc, multiprocessing, os, sys
gc.disable()  # it would take a quarter of the time that importing torch does
from steelyard.metric_bank import registry, retrieval
multiprocessing.set_start_method("forkserver")
os.environ["TOKENIZERS_PARALLELISM"] = "false"
best = retrieval.rank("Detect hate speech", registry.cards())[0][0].name
print(best, multiprocessing.get_start_method(), os.environ["TOKENIZERS_PARALLELISM"], "torch" in sys.modules)
"""
    first, second = (subprocess.check_output([sys.executable, "-c", program], text=True) for _ in range(2))
    assert (first, second) == ("Toxicity forkserver false True\n", "Toxicity forkserver false False\n")
