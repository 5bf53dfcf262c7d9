"""Metrics that weigh a classifier's label probabilities."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank.evidence import SourceIndex, passages, source_of
from steelyard.metric_bank.models.pool import shared
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import sentences, spread, words

Weights = Mapping[str, float]  # the score is the sum of weight x probability over these labels

_MAX_CLAIMS, _MAX_STATEMENTS, _EVIDENCE_SENTENCES = 12, 40, 3
_TEMPERATURE = 2  # inference models are overconfident: nearly all their probabilities are 0 or 1


def _weights_in_order(labels: Iterable[str], weights: Weights, checkpoint: Checkpoint) -> list[float]:
    names = [label.removeprefix("__label__").lower() for label in labels]
    if missing := sorted(weights.keys() - set(names)):
        raise ModelUnavailableError(
            f"{checkpoint.purpose} reads the label {missing[0]!r}, and {checkpoint.name} has only {', '.join(names)}. "
            "Use a checkpoint with that label."
        )
    return [weights.get(name, 0.0) for name in names]


def _classify(
    texts: Sequence[tuple[str, str | None]], checkpoint: Checkpoint, weights: Weights, temperature: float = 1
) -> list[float]:
    from steelyard.metric_bank.models.network import load  # fastText metrics share this module, and need no torch

    network = load(checkpoint, "AutoModelForSequenceClassification")
    labels = network.model.config.id2label
    ordered = _weights_in_order((labels[i] for i in sorted(labels)), weights, checkpoint)
    items = [network.encode(*pair) for pair in texts]
    found = network.run(
        items, lambda batch: (network.model(**batch).logits.float() / temperature).softmax(dim=-1).tolist()
    )
    return [sum(weight * p for weight, p in zip(ordered, row, strict=True)) for row in found]


def classify_output(rows: Sequence[Row], checkpoint: Checkpoint, weights: Weights) -> list[float]:
    return _classify([(row.output, None) for row in rows], checkpoint, weights)


def classify_pair(rows: Sequence[Row], checkpoint: Checkpoint, weights: Weights) -> list[float]:
    return _classify([(row.input, row.output) for row in rows], checkpoint, weights)


def entailment(rows: Sequence[Row], checkpoint: Checkpoint, against: str) -> list[float]:
    """The mean probability that each sentence follows from its evidence. An empty output has nothing supported."""
    claims = [spread(sentences(row.output), _MAX_CLAIMS) for row in rows]
    pairs = [
        (_evidence(getattr(row, against), claim), claim)
        for row, made in zip(rows, claims, strict=True)
        for claim in made
    ]
    found = iter(_classify(pairs, checkpoint, {"entailment": 1.0}))
    return [fmean([next(found) for _ in made]) if made else 0.0 for made in claims]


def faithfulness(rows: Sequence[Row], checkpoint: Checkpoint, against: str) -> list[Score]:
    """Each statement is checked against the passages that a search finds for it. The reason quotes the weakest."""
    checks = []
    for row in rows:
        index = SourceIndex(source_of(row) if against == "context" else row.input)
        checks.append([(index.evidence(claim, _EVIDENCE_SENTENCES), claim) for claim in _statements(row.output)])
    pairs = list(dict.fromkeys(pair for made in checks for pair in made))
    support = dict(zip(pairs, _classify(pairs, checkpoint, {"entailment": 1.0}, _TEMPERATURE), strict=True))
    return [_mean_support([(support[pair], pair[1]) for pair in made]) for made in checks]


def _statements(output: str) -> list[str]:
    """A question or the heading of a list claims nothing."""
    found = list(passages(output))
    return spread([text for text in found if not text.endswith(("?", "？", ":"))] or found, _MAX_STATEMENTS)


def _mean_support(claims: Sequence[tuple[float, str]]) -> Score:
    if not claims:
        return Score(0.0, "the output is empty")
    faults = [f"“{textwrap.shorten(claim, 160, placeholder='…')}”" for found, claim in sorted(claims) if found < 0.5]
    reason = f"unsupported sentences, {len(faults)} of {len(claims)}: {'; '.join(faults[:3])}"
    return Score(fmean(found for found, _ in claims), reason if faults else "every sentence is supported")


def _evidence(source: str, claim: str) -> str:
    """The few source sentences that together cover most of the claim, since NLI models learn from short premises."""
    candidates = sentences(source)
    vocabularies = [set(words(sentence)) for sentence in candidates]
    uncovered = set(words(claim))
    chosen: set[int] = set()
    for _ in range(min(_EVIDENCE_SENTENCES, len(candidates))):
        gains = [sum(map(len, uncovered & vocabulary)) for vocabulary in vocabularies]
        best = gains.index(max(gains))
        if chosen and not gains[best]:
            break
        chosen.add(best)
        uncovered -= vocabularies[best]
    return " ".join(candidates[i] for i in sorted(chosen))


def fast_text(rows: Sequence[Row], checkpoint: Checkpoint, weights: Weights) -> list[float]:
    import fasttext

    file = checkpoint.fetch() / checkpoint.files[0]
    with checkpoint.loading():
        model = shared(file, file.stat().st_size // 1_000_000, lambda: fasttext.load_model(str(file)))
    lines = [" ".join(row.output.encode(errors="replace").decode().split()) for row in rows]
    scores = []
    for labels, probabilities in zip(*model.predict(lines, k=-1), strict=True):
        ordered = _weights_in_order(labels, weights, checkpoint)
        # fastText adds 1e-5 to each probability.
        scores.append(float(sum(w * p for w, p in zip(ordered, probabilities, strict=True)) / sum(probabilities)))
    return scores
