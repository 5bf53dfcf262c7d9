"""The card of the judge that checks an answer claim by claim, and which rows call for such a check."""

import re
from collections.abc import Sequence
from statistics import median
from typing import Literal

from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import Criterion
from steelyard.metric_bank.free.substance import content_vocabulary
from steelyard.metric_bank.text import share

FAITHFULNESS = Criterion(
    name="Faithfulness",
    kind="library",
    question="Taking the output's claims one by one, does the context support each of them?",
    description="The share of the output's claims that its context supports, quoting those that it does not.",
    intended_use="Groundedness and hallucination in retrieval-augmented generation (RAG), summaries and agents' "
    "reports: the answer should state only what its passages, tool results or source document support.",
    limitations="One LM call a row. Says nothing of whether the answer is useful or complete, and has no value "
    "for an answer that makes no claim.",
)

# The share of a typical output's content words that come from its input, from which it counts as a restatement.
_RESTATES, _RESTATES_IF_ASKED_TO = 0.7, 0.35
_ASKS_TO_RESTATE = re.compile(
    r"summar|condens|abstract|paraphras|rewrit|rephras|simplif|faithful|hallucinat|grounded|"
    r"(?:source|document|article|passage|text)s? (?:does not |do not |doesn't )?support",
    re.IGNORECASE,
)


def source_field(task: str, rows: Sequence[Row]) -> Literal["context", "input"] | None:
    """The field that these outputs should be faithful to, if any.

    That is their context, or else their input when they restate it, as summaries do, and do not just answer it.
    """
    if rows and all(row.context for row in rows):
        return "context"
    if not rows or not all(row.input and not row.messages for row in rows):
        return None
    vocabularies = [(content_vocabulary(row.output), content_vocabulary(row.input)) for row in rows]
    taken = median(share(len(output & given), len(output)) for output, given in vocabularies)
    return "input" if taken >= (_RESTATES_IF_ASKED_TO if _ASKS_TO_RESTATE.search(task) else _RESTATES) else None
