"""Tools in which people rate outputs: Label Studio, Mechanical Turk, Argilla, Open WebUI and promptfoo."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from steelyard.core.reading.cells import as_text, first
from steelyard.core.reading.exports.export import Export, Fields, Rating, given, has, list_at, object_at


def _label_studio_ratings(task: Fields) -> Iterator[Rating]:
    for annotation in list_at(task, "annotations"):
        if first(annotation, "was_cancelled"):
            continue
        rater = first(annotation, "completed_by.id", "completed_by.email", "completed_by")
        for result in list_at(annotation, "result"):
            value = object_at(result, "value")
            typed = None if "start" in value else first(value, "text")  # a span's text is the output's, not the rater's
            rating = first(value, "rating", "choices", "number", "selected")
            yield Rating(as_text(first(result, "from_name", "type")), rating, typed, rater=rater)


LABEL_STUDIO = Export(
    "Label Studio",
    lambda task: bool(object_at(task, "data")) and isinstance(task.get("annotations"), list | str),
    lambda task: given(id=first(task, "id")) | object_at(task, "data"),
    _label_studio_ratings,
)


def _turk_columns(record: Fields, kind: str) -> dict[str, Any]:
    start = len(kind) + 1
    return {f"{kind}.{key[start:]}": cell for key, cell in record.items() if re.match(f"(?i){kind}[._ ]", key)}


def _turk_answers(assignment: Fields) -> Iterator[tuple[str, Any]]:
    """A form's radio buttons come as a true or false for each choice, in columns or in one cell of JSON."""
    answers = _turk_columns(assignment, "Answer")
    if form := object_at(answers, "Answer.taskAnswers.0"):
        answers = {f"Answer.{key}": value for key, value in form.items()}
    for name, value in answers.items():
        if name.count(".") > 1 and str(value).lower() in ("true", "false"):
            name, _, choice = name.rpartition(".")
            value = {choice: str(value).lower() == "true"}
        if isinstance(value, dict):
            yield from ((name, choice) for choice, is_on in value.items() if is_on is True)
        else:
            yield name, value


MECHANICAL_TURK = Export(
    "Mechanical Turk",
    lambda record: has(record, "HITId") and bool(_turk_columns(record, "Answer")),
    lambda record: _turk_columns(record, "Input") | {"HITId": first(record, "HITId")},
    lambda hit: [
        Rating(name, value, rater=first(assignment, "WorkerId", "workerid"))
        for assignment in hit["records"]
        if as_text(first(assignment, "AssignmentStatus", "assignmentstatus")).lower() != "rejected"
        for name, value in _turk_answers(assignment)
    ],
    item_id="HITId",
)

_ARGILLA_COLUMN = re.compile(r".+\.(responses(\.users|\.status)?|suggestion(\.score|\.agent)?)")
_UNFINISHED = ("draft", "discarded")


def _is_argilla(record: Fields) -> bool:
    is_nested = "responses" in record and bool(object_at(record, "fields"))
    return is_nested or any(map(_ARGILLA_COLUMN.fullmatch, record))


def _argilla_text(record: Fields) -> dict[str, Any]:
    flat = {key: value for key, value in record.items() if not _ARGILLA_COLUMN.fullmatch(key)}
    return given(id=first(record, "id")) | (object_at(record, "fields") or flat)


def _argilla_ratings(record: Fields) -> Iterator[Rating]:
    responses = object_at(record, "responses")
    for question in responses:
        for response in list_at(responses, question):
            if first(response, "status") not in _UNFINISHED:
                yield Rating(question, first(response, "value"), rater=first(response, "user_id"))
    for question, suggestion in object_at(record, "suggestions").items():
        yield Rating(question, first(suggestion, "value"), by_person=False)
    for column in record:
        question, _, kind = column.rpartition(".")
        if question and kind == "responses":
            answers = zip_longest(*(list_at(record, column + end) for end in ("", ".users", ".status")))
            yield from (Rating(question, value, rater=who) for value, who, state in answers if state not in _UNFINISHED)
        elif question and kind == "suggestion":
            yield Rating(question, record[column], by_person=False)


ARGILLA = Export("Argilla", _is_argilla, _argilla_text, _argilla_ratings)


def _open_webui_turns(feedback: Fields) -> list[dict[str, Any]]:
    """The rated message and its ancestors. Other branches of the chat are replies that were not rated."""
    tree = object_at(feedback, "snapshot.chat.chat.history.messages")
    turns = []
    message = tree.pop(as_text(first(feedback, "meta.message_id")), None)
    while message is not None:
        content = first(message, "content", "output.*.content.0.text")
        turns.append({"role": first(message, "role"), "content": content})
        message = tree.pop(as_text(first(message, "parentId")), None)
    return turns[::-1]


def _open_webui_ratings(feedback: Fields) -> Iterator[Rating]:
    if _open_webui_turns(feedback):  # a rating whose chat was not saved says nothing about any text
        said = (as_text(first(feedback, path)) for path in ("data.reason", "data.comment"))
        yield Rating("rating", first(feedback, "data.rating"), "\n".join(filter(None, said)))


OPEN_WEBUI = Export(
    "Open WebUI",
    lambda feedback: has(feedback, "data", "meta", "snapshot"),
    lambda feedback: (
        {"messages": _open_webui_turns(feedback)}
        | given(id=first(feedback, "id"), group=first(feedback, "meta.chat_id"))
    ),
    _open_webui_ratings,
    rates_last_reply=True,
)


def _promptfoo_text(result: Fields) -> dict[str, Any]:
    text = {"input": first(result, "prompt.raw", "vars"), "output": first(result, "response.output")}
    return text | given(id=first(result, "id"), group=first(result, "testIdx"))


def _promptfoo_ratings(result: Fields) -> Iterator[Rating]:
    for graded in list_at(result, "gradingResult.componentResults"):
        if first(graded, "assertion.type") == "human":
            comment = first(graded, "comment") or first(result, "gradingResult.comment")
            yield Rating("human", first(graded, "score", "pass"), comment)
        else:
            name = as_text(first(graded, "assertion.metric", "assertion.type"))
            yield Rating(name, first(graded, "score"), by_person=False)


PROMPTFOO = Export(
    "promptfoo",
    lambda result: has(result, "gradingResult") or has(result, "testCase", "promptIdx"),
    _promptfoo_text,
    _promptfoo_ratings,
)
