"""LangSmith: runs, and the feedback that points to them."""

from typing import Any

from steelyard.core.reading.cells import as_text, first
from steelyard.core.reading.exports.export import Export, Fields, Rating, RatingsExport, given, has, object_at
from steelyard.core.reading.exports.payloads import traced_text


def _langsmith_text(run: Fields) -> dict[str, Any]:
    # A run's own session_id is its project, which is no group.
    thread = first(object_at(run, "extra.metadata"), "thread_id", "session_id", "conversation_id")
    return traced_text(first(run, "inputs"), first(run, "outputs")) | given(id=first(run, "id"), group=thread)


def _langsmith_rating(feedback: Fields) -> Rating:
    by_person = first(feedback, "feedback_source.type") not in ("model", "auto_eval", "evaluator")
    value, rater = first(feedback, "score", "value"), first(feedback, "feedback_source.user_id")
    return Rating(as_text(first(feedback, "key")), value, first(feedback, "comment"), by_person, rater)


LANGSMITH = Export("LangSmith", lambda run: has(run, "run_type", "inputs"), _langsmith_text)
LANGSMITH_FEEDBACK = RatingsExport(
    "LangSmith",
    lambda record: has(record, "run_id", "key") and (has(record, "score") or has(record, "value")),
    target=lambda feedback: first(feedback, "run_id"),
    rating=_langsmith_rating,
)
