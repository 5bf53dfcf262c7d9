"""Metrics that put questions to a model: UniEval's yes/no questions and SummaQA's cloze questions."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import torch

from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.metric_bank.models.network import load
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import sentences, share, spread, words

# The input format that the UniEval checkpoints were trained on: the question, the output's label, the other fields,
# and how the answers for separate sentences combine (None: the output is asked about whole).
_DIMENSIONS: Mapping[str, tuple[str, str, Mapping[str, str], Any]] = {
    "fluency": ("Is this a fluent paragraph?", "paragraph", {}, fmean),
    "coherence": ("Is this a coherent summary to the document?", "summary", {"document": "input"}, None),
    "consistency": ("Is this claim consistent with the document?", "claim", {"document": "input"}, fmean),
    "relevance": ("Is this summary relevant to the reference?", "summary", {"reference": "reference"}, None),
    "naturalness": ("Is this a natural response in the dialogue?", "response", {}, None),
    "understandability": ("Is this an understandable response in the dialogue?", "response", {}, None),
    "dialogue coherence": (
        "Is this a coherent response given the dialogue history?",
        "response",
        {"dialogue history": "input"},
        None,
    ),
    "engagingness": (
        "Is this an engaging and informative response according to the dialogue history and fact?",
        "response",
        {"dialogue history": "input", "fact": "context"},
        sum,
    ),
    "groundedness": ("Is this response consistent with knowledge in the fact?", "response", {"fact": "context"}, None),
}
_MAX_SENTENCES, _MAX_QUESTIONS = 20, 20
_ENTITY = re.compile(r"(?<=\s)[A-Z]\w+(?: [A-Z]\w+)*|^[A-Z]\w+(?: [A-Z]\w+)+|\b\d+(?:[.,]\d+)*")


def unieval(rows: Sequence[Row], checkpoint: Checkpoint, dimensions: Sequence[str]) -> list[Score]:
    """Zhong et al. (2022): the mean over dimensions of P(Yes) / (P(Yes) + P(No))."""
    asked = [{name: _prompts(row, name) for name in dimensions} for row in rows]
    prompts = list(dict.fromkeys(prompt for row in asked for group in row.values() for prompt in group))
    answers = dict(zip(prompts, _probabilities_of_yes(prompts, checkpoint), strict=True))
    scores = []
    for row in asked:
        parts = {name: (_DIMENSIONS[name][3] or fmean)([answers[prompt] for prompt in row[name]]) for name in row}
        scores.append(Score(fmean(parts.values()), ", ".join(f"{name} {value:.2f}" for name, value in parts.items())))
    return scores


def _prompts(row: Row, dimension: str) -> list[str]:
    question, label, others, combine = _DIMENSIONS[dimension]
    fields = {"input": row.input, "context": row.context, "reference": "".join(row.references[:1])}
    rest = [f"{name}: {fields[field]}" for name, field in others.items()]
    parts = (combine and spread(sentences(row.output), _MAX_SENTENCES)) or [row.output]
    # The separator is removed from the row's text, which could otherwise close its own field.
    return [
        " </s> ".join(piece.replace("</s>", " ") for piece in (f"question: {question}", f"{label}: {part}", *rest))
        for part in parts
    ]


def _probabilities_of_yes(prompts: Sequence[str], checkpoint: Checkpoint) -> list[float]:
    network = load(checkpoint, "AutoModelForSeq2SeqLM")
    choices = [network.encode(word, add_special_tokens=False)["input_ids"][0] for word in ("Yes", "No")]

    def step(batch: dict[str, Any]) -> Any:
        start = torch.full_like(batch["input_ids"][:, :1], network.model.config.decoder_start_token_id)
        logits = network.model(**batch, decoder_input_ids=start).logits[:, 0, choices]
        return logits.float().softmax(dim=-1)[:, 0].tolist()

    return network.run([network.encode(prompt, limit=1024) for prompt in prompts], step)


def summa_qa(rows: Sequence[Row], checkpoint: Checkpoint) -> list[Score]:
    """Scialom et al. (2019): how well the output answers questions made by masking the input's entities."""
    network = load(checkpoint, "AutoModelForQuestionAnswering")

    def step(batch: dict[str, Any]) -> list[tuple[Any, Any]]:
        found = network.model(**batch)
        return list(zip(found.start_logits.cpu(), found.end_logits.cpu(), strict=True))

    def score(row: Row) -> Score:
        clozes = _cloze_questions(row.input)
        if not clozes:
            return Score(None, reason="the input has no name or number to ask about")
        options = {"return_offsets_mapping": True, "return_special_tokens_mask": True}
        items = [network.encode(question, row.output, limit=384, **options) for question, _ in clozes]
        answers = [
            _answer(row.output, item, *found) for item, found in zip(items, network.run(items, step), strict=True)
        ]
        overlaps = [_answer_f1(answer, expected) for answer, (_, expected) in zip(answers, clozes, strict=True)]
        return Score(fmean(overlaps), reason=f"{sum(map(bool, overlaps))} of {len(overlaps)} questions answered")

    return [score(row) for row in rows]


def _cloze_questions(source: str) -> list[tuple[str, str]]:
    masked = [(sentence, found) for sentence in sentences(source) for found in _ENTITY.finditer(sentence)]
    return [
        (f"{sentence[: found.start()]}MASKED{sentence[found.end() :]}", found.group())
        for sentence, found in spread(masked, _MAX_QUESTIONS)
    ]


def _answer(passage: str, item: Mapping[str, Any], start_logits: Any, end_logits: Any) -> str:
    """The likeliest span of at most 30 of the passage's tokens, which are the last run of ordinary ones."""
    special = item["special_tokens_mask"]
    last = len(special) - 1
    first = max(i for i in range(last) if special[i]) + 1
    if first == last:
        return ""
    spans = start_logits[first:last, None] + end_logits[None, first:last]
    allowed = torch.ones_like(spans, dtype=torch.bool).triu().tril(29)
    start, end = divmod(int(spans.masked_fill(~allowed, -torch.inf).argmax()), last - first)
    return passage[item["offset_mapping"][first + start][0] : item["offset_mapping"][first + end][1]]


def _answer_f1(answer: str, expected: str) -> float:
    ours, theirs = (
        Counter(word for word in words(text) if word not in ("a", "an", "the")) for text in (answer, expected)
    )
    return share(2 * (ours & theirs).total(), ours.total() + theirs.total())
