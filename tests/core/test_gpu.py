"""The GPU path, on tiny models with random weights. It needs a GPU, and nothing from the network."""

import warnings

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from steelyard.core.lm import devices
from steelyard.core.lm.connect import connect
from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.lm.scheduler import Scheduler
from steelyard.metric_bank.models import network

pytestmark = pytest.mark.skipif(not torch.accelerator.is_available(), reason="this machine has no GPU")

WORDS = ["<pad>", "</s>", "<unk>", "yes", "Yes", "no", "No", "1", "2", "3", "the", "shop", "opens", "at", "nine"]
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_hidden_layers": 2}
CHAT = {**SIZES, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": 1}
MODELS = {
    "t5": ("AutoModelForSeq2SeqLM", {"d_model": 256, "d_ff": 512, "num_layers": 2, "decoder_start_token_id": 0}),
    "llama": ("AutoModelForCausalLM", CHAT),
    "lfm2": ("AutoModelForCausalLM", {**CHAT, "layer_types": ["conv", "full_attention"]}),
    "mistral": ("AutoModelForCausalLM", {**CHAT, "sliding_window": 4}),
    "bert": ("AutoModel", SIZES),
}


@pytest.fixture(autouse=True)
def fresh_choice_of_device(monkeypatch):
    monkeypatch.setattr(devices, "_device", None)


def tiny(kind, folder):
    torch.manual_seed(0)
    maker, settings = MODELS[kind]
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(WORDS), **settings)
    getattr(transformers, maker).from_config(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="</s>")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer.save_pretrained(folder)
    return str(folder)


def log_chances(lm, replicate):
    """Of yes, for prompts that share their beginning."""
    prompts = [f"the shop opens at nine {ending}" for ending in ("1 2", "3 the shop")]
    calls = [{"messages": [{"role": "user", "content": prompt}], "choices": ["yes", "no"]} for prompt in prompts]
    return [lm.scheduler.submit(lm.backend, call, bool, replicate).result().tokens[0][1]["yes"] for call in calls]


@pytest.mark.parametrize("kind", ["t5", "llama", "lfm2", "mistral"])
def test_a_local_lm_runs_on_the_gpu_and_agrees_with_the_cpu(kind, tmp_path):
    lm = connect(f"local/{tiny(kind, tmp_path)}", Scheduler())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*past_key_values")
        on_gpu = log_chances(lm, "gpu")
        if kind != "t5":
            call = {"messages": [{"role": "user", "content": "the shop opens"}], "max_tokens": 4}
            assert lm.scheduler.submit(lm.backend, call, bool).result().completion_tokens > 0
    assert lm.backend._model.device.type == devices.device() != "cpu"
    devices._device = "cpu"
    assert on_gpu == pytest.approx(log_chances(lm, "cpu"), abs=1e-3) and lm.backend._model.device.type == "cpu"


def test_a_bank_model_runs_on_the_gpu_and_agrees_with_the_cpu(tmp_path):
    bert = network.load(Checkpoint(tiny("bert", tmp_path), 0, "a test"))
    items = [bert.encode("the shop opens"), bert.encode("at nine")]
    on_gpu = bert.states(items)
    assert bert.model.device.type != "cpu"
    devices._device = "cpu"
    assert all(torch.allclose(*pair, atol=1e-3) for pair in zip(on_gpu, bert.states(items), strict=True))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only CUDA can be given a memory limit")
@pytest.mark.parametrize("kind", ["t5", "llama"])
def test_a_gpu_that_runs_out_of_memory_hands_over_to_the_cpu(kind, tmp_path, caplog):
    lm = connect(f"local/{tiny(kind, tmp_path)}", Scheduler())
    assert devices.device() == "cuda"
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)  # a limit of this process's own allocator
    try:
        assert all(chance < 0 for chance in log_chances(lm, 0))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert caplog.text.count("The GPU cannot be used") == 1 and lm.backend._model.device.type == "cpu"
