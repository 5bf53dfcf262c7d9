"""Metrics that read a language model's probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank.models.network import Network, load
from steelyard.metric_bank.protocol import Score

NO_TEXT = Score(None, reason="there is no text to score")


def _mean_log_probabilities(logits: Any, labels: Any) -> list[float]:
    """For each sequence, over its labels other than -100."""
    return [
        -float(torch.nn.functional.cross_entropy(row.float(), ids)) for row, ids in zip(logits, labels, strict=True)
    ]


def perplexity(rows: Sequence[Row], checkpoint: Checkpoint) -> list[float | Score]:
    network = load(checkpoint, "AutoModelForCausalLM")
    tokenizer = network.tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    texts = [network.encode(row.output, limit=1024, add_special_tokens=False)["input_ids"] for row in rows]

    def step(batch: dict[str, Any]) -> list[float]:
        labels = batch.pop("labels")
        return _mean_log_probabilities(network.model(**batch, use_cache=False).logits, labels)

    means = iter(network.run([{"input_ids": [start, *ids[:-1]], "labels": ids} for ids in texts if ids], step))
    return [math.exp(-next(means)) if ids else NO_TEXT for ids in texts]


def bart_score(rows: Sequence[Row], checkpoint: Checkpoint) -> list[float]:
    """Yuan et al. (2021), in the direction that measures faithfulness: the output given the input."""
    network = load(checkpoint, "AutoModelForSeq2SeqLM")

    def ids(text: str) -> Any:
        return network.encode(text, limit=1024)["input_ids"]

    items = [{"input_ids": ids(row.input), "labels": ids(row.output)} for row in rows]
    return network.run(items, lambda batch: _mean_log_probabilities(network.model(**batch).logits, batch["labels"]))


def info_lm(rows: Sequence[Row], checkpoint: Checkpoint, temperature: float) -> list[float | Score]:
    """Colombo et al. (2022): the Fisher-Rao distance between what a masked model expects in each text."""
    network = load(checkpoint, "AutoModelForMaskedLM")
    texts = dict.fromkeys(text for row in rows for text in (row.output, *row.references))
    bags = {text: bag for text in texts if (bag := _expected_words(network, text, temperature)) is not None}

    def distance(row: Row) -> float | Score:
        if row.output not in bags or not any(text in bags for text in row.references):
            return NO_TEXT
        overlap = max(float((bags[row.output] * bags[text]).sqrt().sum()) for text in row.references if text in bags)
        return 2 * math.acos(min(1.0, overlap))

    return [distance(row) for row in rows]


def _expected_words(network: Network, text: str, temperature: float) -> Any:
    """The mean predicted distribution as each token is masked in turn, or None for no tokens."""
    mask = network.tokenizer.mask_token_id
    ids = [network.tokenizer.unk_token_id if i == mask else i for i in network.encode(text, limit=128)["input_ids"]]
    copies = [{"input_ids": [*ids[:i], mask, *ids[i + 1 :]]} for i in range(1, len(ids) - 1)]

    def step(batch: dict[str, Any]) -> Any:
        logits = network.model(**batch).logits[batch["input_ids"] == mask]
        return (logits.cpu().double() / temperature).softmax(dim=-1)  # MPS has no doubles

    return torch.stack(network.run(copies, step)).mean(dim=0) if copies else None
