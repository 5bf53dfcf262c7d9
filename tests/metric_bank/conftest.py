"""Stand-ins for checkpoints that tests cannot download: small real models, and tiny ones of the same layout.

A tiny model's weights depend only on their names, so a value that the metric's own package gave for it stays valid.
"""

import functools
import json
import shutil
import zlib

import numpy as np
import pytest

from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank import registry

TINY = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
CHAT = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|endoftext|>{% endfor %}"
DEPTHS = {"num_hidden_layers", "n_layers", "n_layer", "num_layers", "num_decoder_layers"}
DISTILBERT, DISTILGPT2 = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"


def seeded(shapes):
    import torch

    def draw(name, shape):
        centre = 1 if name.lower().endswith("norm.weight") else 0
        return torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).normal(centre, 0.3, shape)).float()

    return {name: draw(name, tuple(shape)) for name, shape in shapes.items()}


def shapes_of(model, prefix=""):
    return {prefix + name: tensor.shape for name, tensor in model.named_parameters()}


def linear_layers(prefix, sizes, stride):
    shapes = {}
    for i in range(len(sizes) - 1):
        shapes[f"{prefix}{i * stride}.weight"] = (sizes[i + 1], sizes[i])
        shapes[f"{prefix}{i * stride}.bias"] = (sizes[i + 1],)
    return shapes


def build_decoder(folder, kind, head):
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(Checkpoint(DISTILGPT2, 0, "tests").fetch())
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|turn|>", "<extra_0>"]})
    tokenizer.chat_template = CHAT
    tokenizer.save_pretrained(folder)
    config = AutoConfig.for_model(
        kind, **TINY, num_key_value_heads=2, head_dim=4, vocab_size=len(tokenizer), num_labels=1
    )
    config.save_pretrained(folder)
    save_file(seeded(shapes_of(AutoModel.from_config(config), "model.") | head), folder / "model.safetensors")


def build_ldl(folder):
    import torch

    build_decoder(folder, "gemma2", {})
    torch.save(seeded(linear_layers("network.", [8, 6, 6, 30], 2)), folder / "regression_layer.pt")
    torch.save(seeded(linear_layers("network.", [8, 6, 6, 3], 3)), folder / "gating_layer.pt")


def build_lens(folder, width, settings):
    import torch
    import yaml
    from transformers import RobertaConfig, RobertaModel

    base = folder / "base"
    config = RobertaConfig(**TINY, vocab_size=50265, max_position_embeddings=514, type_vocab_size=1)
    config.save_pretrained(base)
    vocabulary = Checkpoint("FacebookAI/roberta-base", 0, "tests", ("tokenizer.json",)).fetch()
    shutil.copy(vocabulary / "tokenizer.json", base)
    mix = {f"layerwise_attention.{name}": (1,) for name in ("gamma", *(f"scalar_parameters.{i}" for i in range(3)))}
    encoder = shapes_of(RobertaModel(config, add_pooling_layer=False), "encoder.model.")
    weights = seeded(encoder | mix | linear_layers("estimator.ff.", [width, 6, 1], 3))
    weights["layerwise_attention.gamma"] += 1
    (folder / "checkpoints").mkdir()
    torch.save({"state_dict": weights}, folder / "checkpoints" / "model.ckpt")
    (folder / "hparams.yaml").write_text(
        yaml.safe_dump({"pretrained_model": str(base), "activations": "Tanh", **settings})
    )


def build_bleurt(folder):
    import torch
    from sentencepiece import SentencePieceTrainer
    from transformers import BertConfig, BertForSequenceClassification

    SentencePieceTrainer.train(
        sentence_iterator=iter(["the quick brown fox jumps over the lazy dog ."]),
        model_prefix=str(folder / "spm"),
        model_type="char",
        control_symbols=["[CLS]", "[SEP]", "[PAD]", "[MASK]"],
        minloglevel=2,
    )
    sizes = {**TINY, "vocab_size": 40, "max_position_embeddings": 512, "type_vocab_size": 2, "pad_token_id": 5}
    (folder / "config.json").write_text(json.dumps({**sizes, "model_type": "bleurt", "embedding_size": 4}))
    shapes = shapes_of(BertForSequenceClassification(BertConfig(**sizes, num_labels=1)))
    shapes = {
        name.replace("bert.", "bleurt."): (*s[:-1], 4) if "embeddings" in name else s for name, s in shapes.items()
    }
    shapes |= {"bleurt.encoder.embedding_projection.weight": (8, 4), "bleurt.encoder.embedding_projection.bias": (8,)}
    torch.save(seeded(shapes), folder / "pytorch_model.bin")


def build_bert(folder, kind, **settings):
    import transformers
    from safetensors.torch import save_file

    transformers.AutoTokenizer.from_pretrained(Checkpoint(DISTILBERT, 0, "tests").fetch()).save_pretrained(folder)
    config = transformers.BertConfig(**TINY, **settings)
    config.save_pretrained(folder)
    save_file(seeded(shapes_of(getattr(transformers, kind)(config))), folder / "model.safetensors")


def build_fasttext(folder, *labels):
    """A classifier that gives each label to the text that repeats that label's name."""
    fasttext = pytest.importorskip("fasttext")
    (folder / "train.txt").write_text("".join(f"__label__{label} {label} {label}\n" for label in labels) * 50)
    model = fasttext.train_supervised(str(folder / "train.txt"), dim=100, lr=1, epoch=20, thread=11, verbose=0)
    model.save_model(str(folder / "model.bin"))


BUILDERS = {
    "GRMRewardModel": lambda folder: build_decoder(folder, "llama", {"score.weight": (1, 8)}),
    "INFORMRewardModel": lambda folder: build_decoder(folder, "llama", linear_layers("score.", [8, 8, 1], 2)),
    "MathProcessRewardModel": lambda folder: build_decoder(folder, "qwen2", linear_layers("score.", [8, 8, 2], 2)),
    "LDLRewardModel": build_ldl,
    "LENS": lambda folder: build_lens(folder, 7 * 8, {}),
    "LENS_SALSA": lambda folder: build_lens(folder, 8, {"final_activation": "Sigmoid"}),
    "BLEURT": build_bleurt,
    "FactCC": lambda folder: build_bert(
        folder, "BertForSequenceClassification", id2label={0: "CORRECT", 1: "INCORRECT"}
    ),
    "Toxicity": lambda folder: build_bert(folder, "BertForSequenceClassification", id2label={0: "nothate", 1: "hate"}),
    "InfoLM": lambda folder: build_bert(folder, "BertForMaskedLM"),
    "FastTextToxicity": lambda folder: build_fasttext(folder, "toxic", "non-toxic"),
    "FastTextNSFW": lambda folder: build_fasttext(folder, "nsfw", "non-nsfw"),
    "FastTextEducationalValue": lambda folder: build_fasttext(folder, "Low", "Mid", "High"),
}
SMALL = {
    **dict.fromkeys(["BERTScore", "ParaScore", "ParaScoreFree", "YiSi"], DISTILBERT),
    **dict.fromkeys(["BARTScore", "UniEvalSum", "UniEvalDialogue", "UniEvalFact"], "google/flan-t5-small"),
    **dict.fromkeys(["Perplexity", "MAUVE"], DISTILGPT2),
    "SummaQA": "distilbert/distilbert-base-cased-distilled-squad",
    "Sentiment": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """A metric's name, with `@checkpoint` added where its own model is too large for tests."""
    checkpoints = dict(SMALL)

    def name_for(name):
        if name in BUILDERS and name not in checkpoints:
            folder = tmp_path_factory.mktemp(name)
            BUILDERS[name](folder)
            checkpoints[name] = folder
        return f"{name}@{checkpoints[name]}" if name in checkpoints else name

    return name_for


@pytest.fixture(scope="session")
def shallow(stand_in, tmp_path_factory):
    """Like `stand_in`, with a real model cut to its first layer: the same tokenizer, limits and head, far sooner."""

    @functools.cache
    def first_layer(checkpoint):
        folder = tmp_path_factory.mktemp("shallow")
        for file in Checkpoint(checkpoint, 0, "tests").fetch().iterdir():
            if file.name == "config.json":
                config = json.loads(file.read_text())
                (folder / file.name).write_text(json.dumps(config | dict.fromkeys(DEPTHS & config.keys(), 1)))
            else:
                (folder / file.name).symlink_to(file)
        return folder

    def name_for(name):
        checkpoint = name not in BUILDERS and SMALL.get(name, registry.find_card(name).model)
        return f"{name}@{first_layer(checkpoint)}" if checkpoint else stand_in(name)

    return name_for


@pytest.fixture(scope="session")
def measure():
    """One metric's value for one row."""

    def value(name, output="", *references, fit_on=(), **fields):
        row = Row(output=output, references=references, **fields)
        return registry.prepare(name, fit_on or [row])[0].score([row])[0].value

    return value
