"""MLflow traces, which hold their own assessments."""

from collections.abc import Iterator
from typing import Any

from steelyard.core.reading.cells import as_text, first, unquoted
from steelyard.core.reading.exports.export import Export, Fields, Rating, given, has, list_at, object_at
from steelyard.core.reading.exports.payloads import traced_text


def _mlflow_trace(record: Fields) -> Fields:
    return object_at(record, "trace") or record  # `search_traces` gives a table with the trace in one column


def _mlflow_assessments(trace: Fields) -> Iterator[Fields]:
    for assessment in list_at(trace, "info.assessments", "assessments"):
        if first(assessment, "valid") is not False:
            yield assessment


def _mlflow_text(record: Fields) -> dict[str, Any]:
    trace = _mlflow_trace(record)
    spans = list_at(trace, "data.spans", "spans")
    root: Any = next((span for span in spans if not first(span, "parent_span_id", "parent_id")), {})
    asked = first(root, "attributes.mlflow.spanInputs") or first(trace, "request", "info.request_preview")
    replied = first(root, "attributes.mlflow.spanOutputs") or first(trace, "response", "info.response_preview")
    expected = [a for a in _mlflow_assessments(trace) if first(a, "assessment_name", "name") == "expected_response"]
    return traced_text(unquoted(asked), unquoted(replied)) | given(
        id=first(trace, "info.trace_id", "trace_id"),
        group=first(trace, "info.trace_metadata.mlflow.trace.session", "trace_metadata.mlflow.trace.session"),
        references=first(expected, "*.expectation.value"),
    )


def _mlflow_ratings(record: Fields) -> Iterator[Rating]:
    for assessment in _mlflow_assessments(_mlflow_trace(record)):
        if (value := first(assessment, "feedback.value")) is not None:
            by_person = first(assessment, "source.source_type") == "HUMAN"
            name = as_text(first(assessment, "assessment_name", "name"))
            yield Rating(name, value, first(assessment, "rationale"), by_person, first(assessment, "source.source_id"))


def _is_mlflow(record: Fields) -> bool:
    trace = _mlflow_trace(record)
    is_whole = has(trace, "info.trace_id") and (has(trace, "data.spans") or has(trace, "info.assessments"))
    return is_whole or has(record, "trace_id", "assessments")


MLFLOW = Export("MLflow", _is_mlflow, _mlflow_text, _mlflow_ratings)
