"""Agent benchmarks. Only the conversation is offered as text, since the rest of a result holds the answers."""

from collections.abc import Iterator
from typing import Any

from steelyard.core.reading.cells import as_key, first
from steelyard.core.reading.exports.export import Export, Fields, Rating, given, has, object_at

TAU_BENCH = Export(
    "τ-bench",
    lambda run: has(run, "traj", "reward", "task_id"),
    lambda run: {"traj": first(run, "traj"), "task_id": first(run, "task_id")},
    lambda run: [Rating("reward", first(run, "reward"))],
)
TAU2_BENCH = Export(
    "τ²-bench",
    lambda run: has(run, "messages", "reward_info", "task_id"),
    lambda run: {"messages": first(run, "messages"), "task_id": first(run, "task_id")} | given(id=first(run, "id")),
    lambda run: [Rating("reward", first(run, "reward_info.reward"))],
)
_INSPECT_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}  # correct, partly correct, incorrect, no answer


def _inspect_ratings(sample: Fields) -> Iterator[Rating]:
    """A score is a person's if its last edit has an author."""
    for name, score in object_at(sample, "scores").items():
        author = first(score, "history.-1.provenance.author")
        parts = {f"{name}.{part}": value for part, value in object_at(score, "value").items()}
        for part, value in (parts or {name: first(score, "value")}).items():
            yield Rating(
                part, _INSPECT_GRADES.get(str(value), value), first(score, "explanation"), bool(author), author
            )


def _inspect_text(sample: Fields) -> dict[str, Any]:
    task, epoch = as_key(first(sample, "id")), as_key(first(sample, "epoch"))
    return {"messages": first(sample, "messages"), "group": task, "id": task if epoch == "1" else f"{task}:{epoch}"}


INSPECT = Export(
    "Inspect", lambda sample: sample.keys() >= {"id", "epoch", "messages", "target"}, _inspect_text, _inspect_ratings
)
