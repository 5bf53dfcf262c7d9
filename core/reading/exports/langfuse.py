"""Langfuse: observations or traces, and the scores that point to them."""

import re
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any

from steelyard.core.reading.cells import as_text, first, unquoted
from steelyard.core.reading.exports.export import Export, Fields, Rating, RatingsExport, given, has, list_at
from steelyard.core.reading.exports.payloads import traced_text

_NOT_A_SCORE = re.compile("input|output|metadata|scores|observations|comments|.*[tT]ags|tool[A-Z].*|.*Ids")


def _is_langfuse(record: Fields) -> bool:
    is_observation = has(record, "traceId", "type") and (has(record, "startTime") or has(record, "parentObservationId"))
    is_trace = has(record, "timestamp") and (
        has(record, "htmlPath") or has(record, "bookmarked") or has(record, "userId", "sessionId", "release")
    )
    return has(record, "id") and (is_observation or is_trace) and not has(record, "run_type")


def _is_score(record: Fields) -> bool:
    has_source = has(record, "name") and first(record, "source") in ("ANNOTATION", "API", "EVAL")
    return has_source and any(has(record, key) for key in ("traceId", "subject", "dataType"))


def _langfuse_text(record: Fields) -> dict[str, Any]:
    text = traced_text(unquoted(first(record, "input")), unquoted(first(record, "output")))
    return text | given(id=first(record, "id"), group=first(record, "sessionId"))


def _langfuse_rating(score: Fields) -> Rating:
    name, kind = as_text(first(score, "name")), first(score, "dataType")
    by_person = first(score, "source") == "ANNOTATION"
    if kind in ("TEXT", "CORRECTION"):
        return Rating(name, None, first(score, "stringValue", "value") if kind == "TEXT" else None, by_person)
    # A category's number is 0 unless the score has a config that maps it.
    is_unmapped = kind == "CATEGORICAL" and not first(score, "configId")
    value = first(score, "stringValue", "value") if is_unmapped else first(score, "value", "stringValue")
    return Rating(name, value, first(score, "comment"), by_person, first(score, "authorUserId", "authorUserName"))


def _langfuse_ratings(record: Fields) -> Iterator[Rating]:
    """The API nests scores. The web page's export gives each a column of lists, and does not say who gave it."""
    yield from (_langfuse_rating(score) for score in list_at(record, "scores") if isinstance(score, dict))
    for name in filterfalse(_NOT_A_SCORE.fullmatch, record):
        yield from (Rating(name, value, by_person=None) for value in list_at(record, name))


LANGFUSE = Export(
    "Langfuse",
    _is_langfuse,
    _langfuse_text,
    ratings=_langfuse_ratings,
    trace=lambda record: (first(record, "traceId"), not first(record, "parentObservationId")),
)
LANGFUSE_SCORES = RatingsExport(
    "Langfuse",
    _is_score,
    target=lambda score: first(score, "subject.id", "observationId", "traceId", "sessionId"),
    rating=_langfuse_rating,
)
