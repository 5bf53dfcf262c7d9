"""Spans: Phoenix's with their annotations, and those that follow OpenTelemetry's GenAI conventions."""

from typing import Any

from steelyard.core.reading import limits
from steelyard.core.reading.cells import as_text, decoded, first, is_blank
from steelyard.core.reading.exports.export import Export, Fields, Rating, RatingsExport, given, has, list_at, object_at
from steelyard.core.reading.exports.payloads import traced_text


def _attributes(span: Fields) -> dict[str, Any]:
    """A span's attributes as nested objects, whether they came nested, with dotted keys, or as a table's columns."""
    columns = {key.removeprefix("attributes."): cell for key, cell in span.items() if key.startswith("attributes.")}
    columns |= {key: decoded(cell) for key, cell in columns.items() if key.endswith("messages")}
    attributes = object_at(span, "attributes") | columns
    return dict(_nested({key: value for key, value in attributes.items() if not is_blank(value)}))


def _nested(value: Any, depth: int = 0) -> Any:
    value = value if isinstance(value, str) else decoded(value)
    if depth > limits.NESTING or not isinstance(value, list | dict):
        return value
    if isinstance(value, list):
        return [_nested(item, depth + 1) for item in value]
    branches: dict[str, dict[str, Any]] = {}
    leaves = {}
    for key, item in value.items():
        head, dot, rest = str(key).partition(".")
        if dot:
            branches.setdefault(head, {})[rest] = item
        else:
            leaves[head] = item
    children = {key: _nested(item, depth + 1) for key, item in (leaves | branches).items()}
    if depth and children and all(key.isdecimal() and len(key) < 9 for key in children):
        return [children[key] for key in sorted(children, key=int)]
    return children


def _openinference_messages(attributes: Fields, path: str) -> list[dict[str, Any]]:
    return [
        {
            "role": first(message, "role"),
            "content": first(message, "content", "contents.*.message_content"),
            "tool_calls": first(message, "tool_calls.*.tool_call"),
            "tool_call_id": first(message, "tool_call_id"),
        }
        for message in list_at(attributes, f"{path}.*.message")
    ]


def _phoenix_text(span: Fields) -> dict[str, Any]:
    attributes = _attributes(span)
    text = traced_text(
        _openinference_messages(attributes, "llm.input_messages") or first(attributes, "input.value"),
        _openinference_messages(attributes, "llm.output_messages") or first(attributes, "output.value"),
    )
    return text | given(id=first(span, "context.span_id", "span_id"), group=first(attributes, "session.id"))


def _phoenix_rating(annotation: Fields) -> Rating:
    return Rating(
        as_text(first(annotation, "annotation_name", "name")),
        first(annotation, "result.score", "result.label"),
        first(annotation, "result.explanation"),
        by_person=first(annotation, "annotator_kind") == "HUMAN",
        rater=first(annotation, "user_id"),
    )


def _phoenix_ratings(span: Fields) -> list[Rating]:
    joined = [span] if has(span, "annotator_kind") else []  # a table of spans merged with their annotations
    return [_phoenix_rating(annotation) for annotation in joined + list_at(span, "annotations", "span_annotations")]


def _is_phoenix(span: Fields) -> bool:
    attributes = _attributes(span)
    is_span = has(span, "context.span_id") or has(span, "span_id")
    paths = ("input.value", "output.value", "llm.input_messages", "openinference.span.kind")
    return is_span and (has(span, "span_kind") or any(has(attributes, path) for path in paths))


PHOENIX = Export(
    "Phoenix",
    _is_phoenix,
    _phoenix_text,
    ratings=_phoenix_ratings,
    trace=lambda span: (first(span, "context.trace_id", "trace_id"), not first(span, "parent_id")),
)
PHOENIX_ANNOTATIONS = RatingsExport(
    "Phoenix",
    lambda record: has(record, "annotator_kind") and not _is_phoenix(record),
    target=lambda annotation: first(annotation, "span_id", "context.span_id", "trace_id"),
    rating=_phoenix_rating,
)


def _genai_attributes(span: Fields) -> Fields:
    return object_at(span, "attributes") or span


def _genai_text(span: Fields) -> dict[str, Any]:
    attributes = _genai_attributes(span)
    instructions = list_at(attributes, "gen_ai.system_instructions")
    system = [{"role": "system", "parts": instructions}] if instructions else []
    turns = list_at(attributes, "gen_ai.input.messages") + list_at(attributes, "gen_ai.output.messages")[:1]
    conversation = first(attributes, "gen_ai.conversation.id")
    return {"messages": system + turns} | given(id=first(span, "context.span_id", "span_id", "id"), group=conversation)


OPENTELEMETRY = Export("OpenTelemetry GenAI", lambda s: has(_genai_attributes(s), "gen_ai.input.messages"), _genai_text)
