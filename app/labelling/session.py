"""One person's progress through the questions. The answers' file is its only memory."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.files import check_writable, write_lines
from steelyard.core.pair_file import FORMAT_VERSION, read_lines
from steelyard.core.rows import Row
from steelyard.labelling.questions import Question, choices
from steelyard.programs.learned.metric import LearnedMetric

_OTHER_SIDE = {"a": "b", "b": "a"}


def saved_answers(out: Path) -> list[dict[str, Any]]:
    """Checks `out` too, so that no other file is replaced."""
    if out.suffix.lower() != ".jsonl" or out.is_dir():
        raise InputError(f"Answers are saved as JSONL. Give --out a name such as {out.stem or 'labels'}.jsonl.")
    check_writable(out.parent)
    try:
        answers = [line for _, line in read_lines(out)] if out.exists() else []
    except InputError as error:
        if "newer" in str(error):
            raise
        answers = [{}]
    if not all("key" in answer and "scale" in answer for answer in answers):
        raise InputError(f"{out} exists and does not hold answers from `steelyard label`. Choose another --out.")
    return answers


class Session:
    def __init__(self, questions: Sequence[Question], out: Path, scale: str, metric: LearnedMetric | None) -> None:
        self.out, self.scale, self.choices, self._metric = out, scale, choices(scale), metric
        self._questions = {question.key: question for question in questions}
        self._answers = saved_answers(out)
        if other := {answer["scale"] for answer in self._answers} - {scale}:
            raise InputError(f"{out} holds answers on the scale {min(other)}, not {scale}. Choose another --out.")
        self._lock = threading.Lock()

    @property
    def labelled(self) -> int:
        return sum(not answer.get("skipped") for answer in self._answers)

    def state(self) -> dict[str, Any]:
        """All that the page is told before an answer: no score, no origin, and not whether the row was chosen."""
        with self._lock:
            answered = {answer["key"] for answer in self._answers}
            left = [key for key in self._questions if key not in answered]
            counts = {"labelled": self.labelled, "left": len(left), "can_undo": self._last() is not None}
        question = self._questions[left[0]] if left else None
        return {**counts, "choices": self.choices, "file": self.out.name, "question": question and _shown(question)}

    def answer(self, key: Any, value: Any, comment: Any) -> None:
        """A `value` of None skips the question. The file is written before this returns."""
        if key not in list(self._questions) or value not in (None, *(choice["value"] for choice in self.choices)):
            raise InputError("That question or answer is not on offer. Reload the page.")
        question, said = self._questions[key], {"label": value}
        if len(question.sides) == 2:
            side = _OTHER_SIDE.get(value, value) if question.swapped else value
            said = {"preferred": side, "vote": side}
        line = {"format_version": FORMAT_VERSION, **question.line(), **said, "comment": str(comment or "").strip()}
        line |= {"sampling": "chosen" if question.chosen else "random", "scale": self.scale, "key": key}
        with self._lock:
            self._save([*(old for old in self._answers if old["key"] != key), line | {"skipped": value is None}])

    def undo(self) -> str:
        """Take back the last answer to these questions, which is then asked again. Returns its comment."""
        with self._lock:
            if (last := self._last()) is None:
                return ""
            self._save([answer for answer in self._answers if answer is not last])
            self._questions = {last["key"]: self._questions[last["key"]], **self._questions}
            return str(last["comment"])

    def reveal(self, key: Any) -> str:
        """What was hidden about a question, once it has been answered."""
        if not any(answer["key"] == key and not answer.get("skipped") for answer in self._answers):
            return ""
        question = self._questions[key]
        names = dict(zip("ba" if question.swapped else "ab", "AB", strict=True))
        said = [question.origin.replace("{a}", names["a"]).replace("{b}", names["b"])]
        if self._metric:
            sides = question.sides[::-1] if question.swapped else question.sides
            scores = ["nothing" if r.score is None else f"{r.score:.3g}" for r in self._metric.stream(sides)]
            said.append(f"The metric gave {' and '.join(scores)}.")
        return " ".join(filter(None, said))

    def _last(self) -> dict[str, Any] | None:
        return next((answer for answer in reversed(self._answers) if answer["key"] in self._questions), None)

    def _save(self, answers: list[dict[str, Any]]) -> None:
        try:
            self.out.parent.mkdir(parents=True, exist_ok=True)
            write_lines(self.out, answers)
        except OSError as error:
            raise SteelyardError(f"Cannot write {self.out} ({error.strerror}). Fix that and answer again.") from error
        self._answers = answers


def _shown(question: Question) -> dict[str, Any]:
    first = question.sides[0]
    shared = [("Context", first.context), ("Input", "" if first.messages else first.input)]
    shared += [("Reference", reference) for reference in first.references]
    sides = question.sides[::-1] if question.swapped else question.sides
    return {
        "key": question.key,
        "criterion": question.criterion,
        "shared": [{"title": title, "text": text} for title, text in shared if text],
        "sides": list(map(_turns, sides)),
    }


def _turns(row: Row) -> list[dict[str, Any]]:
    if not row.messages:
        return [{"role": "output", "text": row.output, "calls": []}]
    return [
        {
            "role": "tool (failed)" if turn.is_error else turn.role,
            "text": turn.content,
            "calls": [{"name": call.name, "arguments": call.arguments} for call in turn.tool_calls],
        }
        for turn in row.messages
    ]
