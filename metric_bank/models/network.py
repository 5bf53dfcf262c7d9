"""A loaded transformer with its tokenizer, run in batches of similar length."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers

from steelyard.core.lm.devices import device, on_device
from steelyard.core.lm.downloads import Checkpoint, weight_files
from steelyard.metric_bank.models.pool import shared
from steelyard.metric_bank.models.quiet import quiet_transformers

T = TypeVar("T")
Encoded = Mapping[str, list[int]]  # one unpadded sequence: input_ids and whatever else the model takes

_HALF_PRECISION_MB = 5000  # larger models keep the precision they were saved in


@dataclass(frozen=True, slots=True)
class Network:
    model: Any
    tokenizer: Any

    def encode(self, text: str, pair: str | None = None, limit: int = 512, **options: Any) -> Any:
        """Tokens for one text or pair, cut to `limit` or to what the model can take."""
        limit = min(
            limit, self.tokenizer.model_max_length, getattr(self.model.config, "max_position_embeddings", limit)
        )
        texts = [part.encode(errors="replace").decode() for part in (text, pair) if part is not None]
        # As a batch of one, because a bare empty string is read as no pair at all.
        encoded = self.tokenizer(*([part] for part in texts), truncation=True, max_length=limit, **options)
        return {key: values[0] for key, values in encoded.items()}

    def run(self, items: Sequence[Encoded], step: Callable[[dict[str, Any]], Sequence[T]]) -> list[T]:
        """`step`'s result for each item, in order. It gets tensors padded on the right."""
        results: dict[int, T] = {}

        def run_batch(indices: list[int], place: str) -> None:
            with torch.inference_mode():
                results.update(zip(indices, step(self._padded([items[i] for i in indices], place)), strict=True))

        for indices in self._batches(items):
            on_device(self.model, partial(run_batch, indices))
        return [results[i] for i in range(len(items))]

    def states(self, items: Sequence[Encoded]) -> list[Any]:
        """The last layer's vector for each token of each item."""

        def step(batch: dict[str, Any]) -> list[Any]:
            return unpadded(self.model(**batch).last_hidden_state, batch)

        return self.run(items, step)

    def _batches(self, items: Sequence[Encoded]) -> Iterator[list[int]]:
        budget = 1024 if device() == "cpu" else 8192  # tokens, padding included
        sizes = [len(item["input_ids"]) + len(item.get("labels", ())) for item in items]
        waiting = sorted(range(len(items)), key=lambda i: -sizes[i])
        while waiting:
            count = max(1, budget // sizes[waiting[0]])
            yield waiting[:count]
            del waiting[:count]

    def _padded(self, items: Sequence[Encoded], place: str) -> dict[str, Any]:
        fillers = {
            "input_ids": getattr(self.model.config, "pad_token_id", None) or 0,
            "token_type_ids": 0,
            "labels": -100,
        }
        columns = {key: [item[key] for item in items] for key in fillers if key in items[0]}
        columns["attention_mask"] = [[1] * len(item["input_ids"]) for item in items]
        return {
            key: torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(ids) for ids in column], batch_first=True, padding_value=fillers.get(key, 0)
            ).to(place)
            for key, column in columns.items()
        }


def unpadded(values: Any, batch: Mapping[str, Any]) -> list[Any]:
    lengths = batch["attention_mask"].sum(dim=1).tolist()
    return [row[:length].float().cpu() for row, length in zip(values, lengths, strict=True)]


def load(checkpoint: Checkpoint, kind: str = "AutoModel", layers: int | None = None) -> Network:
    """The checkpoint as the transformers class `kind`, with at most its first `layers` layers."""
    folder = checkpoint.fetch()

    def build() -> Network:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if layers:
            config.num_hidden_layers = min(layers, config.num_hidden_layers)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return Network(pretrained(getattr(transformers, kind), folder, config), tokenizer)

    with checkpoint.loading(), quiet_transformers():
        return shared((folder, kind, layers), size_mb(weight_files(folder)), build)


def pretrained(kind: Any, folder: Path, config: Any, **options: Any) -> Any:
    size = size_mb(weight_files(folder))
    model, report = kind.from_pretrained(
        folder,
        config=config,
        dtype="auto" if size > _HALF_PRECISION_MB else torch.float32,
        trust_remote_code=False,
        output_loading_info=True,
        **options,
    )
    # transformers fills missing weights at random, which would give scores that look real. A bare encoder's
    # pooler is the exception, as nothing here reads it.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"it has no weights for {missing[0]}")
    return model.eval()


def size_mb(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files) // 1_000_000


def feed_forward(weights: Mapping[str, Any], prefix: str, activation: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The linear layers saved under `prefix`, applied in order with `activation` between them."""
    names = [key.removesuffix("weight") for key in weights if key.startswith(prefix) and key.endswith("weight")]
    if not names:
        raise ValueError(f"it has no weights for {prefix}*")
    names.sort(key=lambda name: (len(name), name))
    layers = [(weights[f"{name}weight"].float(), weights.get(f"{name}bias", torch.zeros(1)).float()) for name in names]

    def apply(values: Any) -> Any:
        for i, (weight, bias) in enumerate(layers):
            values = (activation(values) if i else values) @ weight.T + bias
        return values

    return apply
