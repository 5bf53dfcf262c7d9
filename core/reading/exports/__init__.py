"""Exports of tracing, labelling and benchmark tools, each recognised by its first record."""

from steelyard.core.reading.exports.benchmarks import INSPECT, TAU2_BENCH, TAU_BENCH
from steelyard.core.reading.exports.export import Export, Fields, Rating, RatingsExport
from steelyard.core.reading.exports.labelling import ARGILLA, LABEL_STUDIO, MECHANICAL_TURK, OPEN_WEBUI, PROMPTFOO
from steelyard.core.reading.exports.langfuse import LANGFUSE, LANGFUSE_SCORES
from steelyard.core.reading.exports.langsmith import LANGSMITH, LANGSMITH_FEEDBACK
from steelyard.core.reading.exports.mlflow import MLFLOW
from steelyard.core.reading.exports.spans import OPENTELEMETRY, PHOENIX, PHOENIX_ANNOTATIONS

__all__ = ["Export", "Rating", "ratings_export", "text_export"]

_TEXT = (
    *(MLFLOW, LANGSMITH, OPENTELEMETRY, PHOENIX, LANGFUSE),
    *(LABEL_STUDIO, MECHANICAL_TURK, ARGILLA, OPEN_WEBUI, PROMPTFOO, TAU_BENCH, TAU2_BENCH, INSPECT),
)
_RATINGS = (LANGFUSE_SCORES, LANGSMITH_FEEDBACK, PHOENIX_ANNOTATIONS)


def text_export(record: Fields | None) -> Export | None:
    return next((export for export in _TEXT if record and export.matches(record)), None)


def ratings_export(record: Fields | None) -> RatingsExport | None:
    """The tool whose file of ratings alone this record is from. One that also has an output is ordinary data."""
    if not record or "output" in record:
        return None
    return next((export for export in _RATINGS if export.matches(record)), None)
