"""Real weights: the smallest model of each kind."""

from importlib import resources

import dspy
import httpx
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError

from steelyard import SteelyardError
from steelyard.core.lm import devices
from steelyard.core.lm.connect import connect
from steelyard.core.lm.downloads import model_folder
from steelyard.core.lm.scheduled import replicate
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.reading import read_table
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import library
from steelyard.programs.judging.judges import Judge
from steelyard.programs.judging.prompts import DIGIT, YES_NO

T5, CHAT = "google/flan-t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLE = str(resources.files("steelyard") / "sample" / "support_replies.jsonl")
ROW = Row("The shop opens at nine and closes at five.", "The shop opens at nine.")


def test_the_embedded_judge_follows_the_full_precision_model(monkeypatch):
    lm, judge = connect(f"local/{T5}", Scheduler()), Judge("Summarise.", library()[0], YES_NO)
    with dspy.context(lm=lm):
        scores = judge.score(read_table(SAMPLE).rows[::3])
        long, odd = judge.score([Row("a, b; " * 9000, "x y " * 9000), Row("", "</s>")])
    folder = model_folder(T5)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)

    @torch.no_grad()
    def chance_of_yes(call):
        prompt = tokenizer(call["messages"][0]["content"], return_tensors="pt")
        chances = model(**prompt, decoder_input_ids=torch.tensor([[0]])).logits[0, 0].softmax(0)
        yes, no = (chances[tokenizer.convert_tokens_to_ids(two)].sum() for two in (["▁yes", "▁Yes"], ["▁no", "▁No"]))
        return float(yes / (yes + no))

    exact = list(map(chance_of_yes, lm.history[: len(scores)]))
    assert np.corrcoef([score.value for score in scores], exact)[0, 1] > 0.8
    assert 0 < long.value < 1 and 0 < odd.value < 1
    with pytest.raises(SteelyardError, match="needs a chat model"):
        lm("Write a poem.")

    monkeypatch.setattr("steelyard.core.lm.embedded.device", lambda: "cuda")  # the GPU's code, on this machine's device
    with dspy.context(lm=connect(f"local/{T5}", Scheduler())), replicate("torch"):
        assert judge.score(read_table(SAMPLE).rows[:1])[0].value == pytest.approx(exact[0], abs=1e-3)


def test_a_chat_model_writes_and_reuses_the_row_between_criteria():
    lm = connect(f"local/{CHAT}", Scheduler())
    first, second = (Judge("Summarise.", criterion, DIGIT, row_first=True) for criterion in library()[:2])
    with dspy.context(lm=lm):
        (fresh,) = second.score([ROW])
        assert lm.backend.reused_tokens == 0
        first.score([ROW])
        with replicate(1):
            (reused,) = second.score([ROW])
    assert lm.backend.reused_tokens > lm.scheduler.usage.prompt_tokens / 3
    assert reused.value == pytest.approx(fresh.value, abs=1e-4) and 0 < fresh.value < 1
    assert "Paris" in lm("What is the capital of France?", max_tokens=12)[0]


def test_a_folder_that_holds_no_model_is_explained(tmp_path):
    with pytest.raises(SteelyardError, match="Cannot download"):
        connect(f"local/{tmp_path}", Scheduler())


@pytest.mark.filterwarnings("error:.*past_key_values")
def test_a_chat_model_with_hybrid_layers_judges_and_writes(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_folder(CHAT))
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    layers = {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]}
    # With tied embeddings, random weights repeat the prompt's last newline, and a blank reply is refused.
    config = transformers.AutoConfig.for_model(
        "lfm2", vocab_size=len(tokenizer), tie_word_embeddings=False, **sizes, **layers
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    lm = connect(f"local/{tmp_path}", Scheduler())
    with dspy.context(lm=lm):
        scores = [Judge("Summarise.", criterion, DIGIT, row_first=True).score([ROW])[0] for criterion in library()[:2]]
    assert all(0 < score.value < 1 for score in scores)
    assert lm("Hi", max_tokens=3)[0] and lm.backend.reused_tokens == 0


def test_a_gpu_that_fails_is_named_once_and_the_cpu_takes_over(monkeypatch, caplog):
    monkeypatch.setattr(devices, "_device", "meta")  # a device that holds no data stands in for a GPU
    model = torch.nn.Linear(1, 1)
    monkeypatch.setattr(model, "to", lambda place: model)

    def work(place):
        return model(torch.ones(1)).item() if place == "cpu" else torch.ones(1, device=place).item()

    assert devices.on_device(model, work) == devices.on_device(model, work) == work("cpu")
    assert devices.device() == "cpu" and caplog.text.count("The GPU cannot be used") == 1


def test_a_gated_models_error_names_the_token(monkeypatch):
    def refuse(*_, **__):
        response = httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1/config.json"))
        raise GatedRepoError("401 Client Error.", response=response)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(SteelyardError, match="HF_TOKEN"):
        connect("local/someone/gated-model", Scheduler())
