"""Metrics that match the contextual token vectors of two texts."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import torch
from rapidfuzz.distance import Levenshtein

from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank.models.network import load
from steelyard.metric_bank.text import f_measure, share, word_spans, words

# The layers that BERTScore's authors found best. Any other model is read at its last layer.
_BEST_LAYER = {"roberta-large": 17, "roberta-base": 10, "bert-base-uncased": 9, "bert-base-multilingual-cased": 9}


@dataclass(frozen=True, slots=True)
class Embedded:
    text: str
    vectors: Any  # one unit vector for each token
    starts: list[int]  # where each token starts in the text
    content: Any  # False at [CLS] and [SEP]


def _embed(texts: Iterable[str], checkpoint: Checkpoint) -> dict[str, Embedded]:
    network = load(checkpoint, layers=_BEST_LAYER.get(PurePath(checkpoint.name).name))
    # RoBERTa marks a word's start by the space before it, which the first word needs too.
    lead = " " if network.model.config.model_type == "roberta" else ""
    prepared = {text: lead + text.strip() if text.strip() else "" for text in texts}
    options: dict[str, Any] = {"return_offsets_mapping": True, "return_special_tokens_mask": True}
    items = [network.encode(text, **options) for text in prepared.values()]
    return {
        text: Embedded(
            prepared[text],
            torch.nn.functional.normalize(states, dim=-1),
            [start for start, _ in item["offset_mapping"]],
            torch.tensor(item["special_tokens_mask"]) == 0,
        )
        for text, item, states in zip(prepared, items, network.states(items), strict=True)
    }


def _best_over_references(
    rows: Sequence[Row], checkpoint: Checkpoint, compare: Callable[[Embedded, Embedded], float]
) -> list[float]:
    found = _embed((text for row in rows for text in (row.output, *row.references)), checkpoint)
    return [max(compare(found[row.output], found[text]) for text in row.references) for row in rows]


def _greedy(output: Embedded, reference: Embedded, weigh: Callable[[Embedded], Any]) -> tuple[float, float]:
    """Precision and recall: the weighted mean of each token's best cosine in the other text."""
    if not (output.content.any() and reference.content.any()):
        return 0.0, 0.0
    cosines = (output.vectors @ reference.vectors.T).clamp(max=1)
    ours, theirs = weigh(output), weigh(reference)
    precision = share(float((cosines.amax(dim=1) * ours).sum()), float(ours.sum()))
    return precision, share(float((cosines.amax(dim=0) * theirs).sum()), float(theirs.sum()))


def _f1(output: Embedded, reference: Embedded) -> float:
    return f_measure(*_greedy(output, reference, lambda text: text.content.float()))


def bert_score(rows: Sequence[Row], checkpoint: Checkpoint) -> list[float]:
    return _best_over_references(rows, checkpoint, _f1)


def para_score(rows: Sequence[Row], checkpoint: Checkpoint, use_references: bool) -> list[float]:
    """Shen et al. (2022): similarity, plus a bonus for differing from the input that stops at 35% of characters."""
    targets = [
        Row(output=row.output, references=(row.input, *(row.references if use_references else ()))) for row in rows
    ]
    changes = (Levenshtein.normalized_distance(row.output, row.input) for row in rows)
    return [
        similarity + 0.05 * min(0.35, change * 1.35 / 0.35 - 1)
        for similarity, change in zip(bert_score(targets, checkpoint), changes, strict=True)
    ]


def _rarity(text: Embedded, statistics: Mapping[str, Any], whole_words: bool) -> Any:
    """The IDF ratio of each token's word; 0 for punctuation, and with `whole_words` for all but its first piece."""
    spans = word_spans(text.text)
    ratios = []
    for start, is_content in zip(text.starts, text.content.tolist(), strict=True):
        first, last = spans[bisect_right(spans, (start, math.inf)) - 1] if spans else (0, 0)
        counts = is_content and first <= start < last and (start == first or not whole_words)
        frequency = statistics["frequencies"].get("".join(words(text.text[first:last])), 1)
        ratios.append((statistics["documents"] + 1) / (frequency + 1) if counts else 0.0)
    return torch.tensor(ratios, dtype=torch.float64)


def yisi(rows: Sequence[Row], checkpoint: Checkpoint, statistics: Mapping[str, Any], alpha: float) -> list[float]:
    """YiSi-1 of Lo (2019), without semantic roles. `alpha` is the weight of recall."""

    def compare(output: Embedded, reference: Embedded) -> float:
        precision, recall = _greedy(output, reference, lambda text: _rarity(text, statistics, False).log1p())
        return share(precision * recall, alpha * precision + (1 - alpha) * recall)

    return _best_over_references(rows, checkpoint, compare)


def mover_score(rows: Sequence[Row], checkpoint: Checkpoint, statistics: Mapping[str, Any]) -> list[float]:
    """Zhao et al. (2019): one minus the cost of moving one text's IDF mass onto the other's."""
    from ot import emd2

    def mass(text: Embedded) -> Any:
        rarity = _rarity(text, statistics, True)
        idf = rarity.clamp(min=1).log()
        return idf if idf.any() else rarity.sign()  # uniform when every word is in every reference

    def compare(output: Embedded, reference: Embedded) -> float:
        ours, theirs = mass(output), mass(reference)
        if not (ours.any() and theirs.any()):
            return 1 - math.sqrt(2)  # as for unrelated, orthogonal vectors
        costs = torch.cdist(output.vectors.double(), reference.vectors.double()).numpy()
        return 1 - float(emd2((ours / ours.sum()).numpy(), (theirs / theirs.sum()).numpy(), costs))

    return _best_over_references(rows, checkpoint, compare)


def pooled(texts: Iterable[str], checkpoint: Checkpoint) -> dict[str, Any]:
    """The mean of each distinct text's token vectors."""
    network, distinct = load(checkpoint), list(dict.fromkeys(texts))
    states = network.states([network.encode(text, limit=256) for text in distinct])
    return {text: vectors.mean(dim=0) for text, vectors in zip(distinct, states, strict=True)}


def sentence_similarity(rows: Sequence[Row], checkpoint: Checkpoint, against: str) -> list[float]:
    """The cosine between mean-pooled embeddings of the output and another field, or its closest reference."""
    others = [row.references if against == "references" else (getattr(row, against),) for row in rows]
    found = pooled((text for row, texts in zip(rows, others, strict=True) for text in (row.output, *texts)), checkpoint)
    return [
        max(float(torch.cosine_similarity(found[row.output], found[text], dim=0).clamp(-1, 1)) for text in texts)
        for row, texts in zip(rows, others, strict=True)
    ]
