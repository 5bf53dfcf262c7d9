"""Encoders trained on human ratings, whose checkpoints transformers cannot load as they are: BLEURT and LENS."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
import yaml
from sentencepiece import SentencePieceProcessor

from steelyard.core.lm.downloads import Checkpoint, weight_files
from steelyard.core.rows import Row
from steelyard.metric_bank.models.network import Encoded, Network, feed_forward, pretrained, size_mb, unpadded
from steelyard.metric_bank.models.pool import shared
from steelyard.metric_bank.models.quiet import quiet_transformers

_ENCODER_FILES = ("config.json", "tokenizer.json")


def bleurt(rows: Sequence[Row], checkpoint: Checkpoint) -> list[float]:
    folder = checkpoint.fetch()
    with checkpoint.loading(), quiet_transformers():
        network = shared((folder, "bleurt"), size_mb(weight_files(folder)), lambda: _load_bleurt(folder))
    start, separator = network.tokenizer.piece_to_id(["[CLS]", "[SEP]"])
    limit = network.model.config.max_position_embeddings - 3

    def encode(reference: str, output: str) -> Encoded:
        first, second = (
            network.tokenizer.encode(text.encode(errors="replace"))[:limit] for text in (reference, output)
        )
        while len(first) + len(second) > limit:
            (first if len(first) > len(second) else second).pop()
        return {
            "input_ids": [start, *first, separator, *second, separator],
            "token_type_ids": [0] * (len(first) + 2) + [1] * (len(second) + 1),
        }

    items = [encode(text, row.output) for row in rows for text in row.references]
    found = iter(network.run(items, lambda batch: network.model(**batch).logits[:, 0].tolist()))
    return [max(next(found) for _ in row.references) for row in rows]


def _load_bleurt(folder: Path) -> Network:
    """BLEURT-20 is RemBERT with a one-output classifier, saved under other names."""
    saved = json.loads((folder / "config.json").read_text("utf-8"))
    shared_keys = saved.keys() & transformers.RemBertConfig().to_dict().keys() - {"model_type", "id2label", "label2id"}
    config = transformers.RemBertConfig(
        **{key: saved[key] for key in shared_keys}, input_embedding_size=saved["embedding_size"], num_labels=1
    )
    renames = {r"^bleurt\.": "rembert.", r"embedding_projection": "embedding_hidden_mapping_in"}
    model = pretrained(transformers.RemBertForSequenceClassification, folder, config, key_mapping=renames)
    return Network(model, SentencePieceProcessor(model_file=str(folder / "spm.model")))


@dataclass(frozen=True, slots=True)
class _Estimator:
    """A model in COMET's layout: an encoder, a learned mix of its layers, and a feed-forward head."""

    network: Network
    mix: Any  # a weight for the embeddings and for each layer
    head: Callable[[Any], Any]

    def token_states(self, items: Sequence[Encoded], pool: Callable[[Any], Any]) -> list[Any]:
        def step(batch: dict[str, Any]) -> list[Any]:
            layers = torch.stack(self.network.model(**batch, output_hidden_states=True).hidden_states, dim=2)
            return [pool(self._mixed(states)) for states in unpadded(layers, batch)]

        return self.network.run(items, step)

    def _mixed(self, states: Any) -> Any:
        """Each layer is normalised over all of the text's tokens before it is weighed."""
        variance, mean = torch.var_mean(states, dim=(0, 2), correction=0, keepdim=True)
        return torch.einsum("tld,l->td", (states - mean) / (variance + 1e-12).sqrt(), self.mix)


def lens(rows: Sequence[Row], checkpoint: Checkpoint) -> list[float]:
    """Maddela et al. (2023), rescaled to 0-100 by the normal distribution, against the best reference."""
    estimator = _estimator(checkpoint)
    texts = list(dict.fromkeys(text for row in rows for text in (row.input, row.output, *row.references)))
    items = [estimator.network.encode(text.lower(), limit=510) for text in texts]
    vectors = dict(zip(texts, estimator.token_states(items, lambda states: states.mean(dim=0)), strict=True))

    def score(s: Any, o: Any, r: Any) -> float:
        features = torch.cat([s, o, r, o * r, (o - r).abs(), o * s, (o - s).abs()])
        return 100 * float(torch.special.ndtr(estimator.head(features)))

    return [
        max(score(vectors[row.input], vectors[row.output], vectors[text]) for text in row.references) for row in rows
    ]


def lens_salsa(rows: Sequence[Row], checkpoint: Checkpoint) -> list[float]:
    """Heineman et al. (2023): the sentence-level score, from the output and input read together."""
    estimator = _estimator(checkpoint)
    items = [estimator.network.encode(row.output.lower(), row.input.lower(), limit=510) for row in rows]
    return [100 * float(estimator.head(first)) for first in estimator.token_states(items, lambda states: states[0])]


def _estimator(checkpoint: Checkpoint) -> _Estimator:
    settings_file, weights_file = (checkpoint.fetch() / name for name in checkpoint.files)

    def build() -> _Estimator:
        settings = yaml.safe_load(settings_file.read_text("utf-8"))
        weights = torch.load(weights_file, map_location="cpu", weights_only=True, mmap=True)["state_dict"]
        network = _encoder(Checkpoint(settings["pretrained_model"], 2, checkpoint.purpose, _ENCODER_FILES), weights)
        count = network.model.config.num_hidden_layers + 1
        logits = torch.cat([weights[f"layerwise_attention.scalar_parameters.{i}"] for i in range(count)]).float()
        # Always softmax: the lens package ignores the layer_transformation that its settings name.
        mix = weights["layerwise_attention.gamma"] * logits.softmax(dim=0)
        layers = feed_forward(weights, "estimator.ff.", _activation(settings["activations"]))
        last = _activation(settings.get("final_activation") or "Identity")
        return _Estimator(network, mix, lambda features: last(layers(features)))

    with checkpoint.loading(), quiet_transformers():
        return shared(weights_file, size_mb([weights_file]), build)


def _encoder(base: Checkpoint, weights: Mapping[str, Any]) -> Network:
    """The fine-tuned encoder. Only its configuration and vocabulary come from the base model."""
    folder, prefix = base.fetch(), "encoder.model."
    own = {key.removeprefix(prefix): tensor for key, tensor in weights.items() if key.startswith(prefix)}
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.vocab_size = len(own["embeddings.word_embeddings.weight"])
    model = transformers.AutoModel.from_config(config, add_pooling_layer=False)
    if missing := model.load_state_dict(own, strict=False).missing_keys:
        raise ValueError(f"it has no weights for {missing[0]}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return Network(model.eval(), tokenizer)


def _activation(name: str) -> Any:
    return {"Tanh": torch.tanh, "Sigmoid": torch.sigmoid, "Relu": torch.relu, "Identity": torch.clone}[name.title()]
