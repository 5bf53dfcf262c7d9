"""One person's progress through the questions. The answers' file is its only memory."""

import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.files import check_writable, write_lines
from steelyard.core.journal import read_lines
from steelyard.labelling.display import displayed
from steelyard.labelling.questions import Question
from steelyard.labelling.scales import choices, is_on_scale, open_range
from steelyard.programs.learned.metric import LearnedMetric

FORMAT_VERSION = 1
_OTHER_SIDE = {"a": "b", "b": "a"}
# At the start of a sentence, A is the article unless what follows it could follow a name.
_AFTER_A_NAME = (
    r"\w+(?<![sui])s|\w+ed|is|did\w*|does\w*|\w+n't|can|could|should|got|gave|said|and|or|but|vs|just|only|never"
)
_SIDE_NAME = re.compile(rf"((?:^|[.!?]\s+)A (?!(?:{_AFTER_A_NAME})\b)(?=\w))|\b([ABb]|a(?= (?:is|was|has)\b|[.,]|$))\b")
_POSITION = re.compile(r"\b(left|right|first|second|former|latter)\b", re.IGNORECASE)


class StalePageError(InputError):
    """The answers changed since the page that sent this was drawn."""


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
    """`out` may also hold other raters' answers, and answers to other questions. Those are left as they are."""

    def __init__(
        self, questions: Sequence[Question], out: Path, scale: str, metric: LearnedMetric | None, rater: str = ""
    ) -> None:
        self.out, self.scale, self.choices, self._metric, self.rater = out, scale, choices(scale), metric, rater
        self._questions = {question.key: question for question in questions}
        self._answers = saved_answers(out)
        if other := {answer["scale"] for answer in self._answers} - {scale}:
            raise InputError(f"{out} holds answers on the scale {min(other)}, not {scale}. Choose another --out.")
        self._undone: dict[str, str] = {}  # the comment of each answer that was taken back
        self._lock = threading.Lock()

    @property
    def labelled(self) -> int:
        return sum(not answer.get("skipped") for answer in self._answers if answer.get("rater", "") == self.rater)

    def state(self) -> dict[str, Any]:
        """All that the page is told before an answer: no score, no origin, and not whether the row was chosen."""
        with self._lock:
            given = self._given()
            unseen = [key for key in self._questions if key not in given]
            skipped = [key for key, answer in given.items() if answer.get("skipped")]
            key = next(iter(unseen or skipped), None)
            return {
                "labelled": self.labelled,
                "left": len(unseen),
                "skipped": len(skipped),
                "can_undo": bool(given),
                "last": next(reversed(given), None),
                "choices": self.choices,
                "range": open_range(self.scale),
                "file": self.out.name,
                "rater": self.rater,
                "question": key and displayed(self._questions[key]),
                "comment": _typed_comment(given[key]) if key in given else self._undone.get(key or "", ""),
            }

    def answer(self, key: Any, value: Any, comment: Any) -> None:
        """A `value` of None skips the question until the others are done. The file is written before this returns."""
        if not (isinstance(key, str) and key in self._questions and (value is None or is_on_scale(value, self.scale))):
            raise InputError("That question or answer is not on offer. Reload the page.")
        with self._lock:
            old = self._given().get(key)
            typed = str(comment or "").strip() or (_typed_comment(old) if old else "")
            line = self._line(self._questions[key], value, typed)
            if old and not old.get("skipped") and line != old:  # an equal one is a request sent again
                raise StalePageError("That one was already rated, in another tab. Its rating and comment are kept.")
            self._save([*(answer for answer in self._answers if answer is not old), line])

    def undo(self, expected: Any = None) -> str:
        """Take back the last answer, if it is to the `expected` question, and ask that again. Returns its comment."""
        with self._lock:
            if (last := next(reversed(self._given().values()), None)) is None:
                return ""
            key = last["key"]
            if expected not in (None, key):
                raise StalePageError("The answers were changed in another tab, so nothing was undone.")
            self._save([answer for answer in self._answers if answer is not last])
            self._questions = {key: self._questions[key], **self._questions}
            self._undone[key] = _typed_comment(last)
            return self._undone[key]

    def reveal(self, key: Any) -> str:
        """What was hidden about a question, once it has been answered."""
        if not any(answer["key"] == key and not answer.get("skipped") for answer in self._given().values()):
            return ""
        question = self._questions[key]
        names = dict(zip("ba" if question.swapped else "ab", "AB", strict=True))
        said = [question.origin.replace("{a}", names["a"]).replace("{b}", names["b"])]
        if self._metric:
            sides = question.sides[::-1] if question.swapped else question.sides
            scores = ["nothing" if r.score is None else f"{r.score:.3g}" for r in self._metric.stream(sides)]
            said.append(f"The metric gave {' and '.join(scores)}.")
        return " ".join(filter(None, said))

    def _given(self) -> dict[str, dict[str, Any]]:
        """This rater's answers to these questions, oldest first."""
        own = (answer for answer in self._answers if answer.get("rater", "") == self.rater)
        return {answer["key"]: answer for answer in own if answer["key"] in self._questions}

    def _line(self, question: Question, value: Any, comment: str) -> dict[str, Any]:
        said = {"label": value, "comment": comment}
        if len(question.sides) == 2:
            side = _OTHER_SIDE.get(value, value) if question.swapped else value
            said = {"preferred": side, "vote": side, "comment": comment, "shown_first": "ab"[question.swapped]}
            if question.swapped and comment:
                said |= {"comment": _in_file_order(comment), "comment_as_typed": comment}
        return {
            "format_version": FORMAT_VERSION,
            **question.line(),
            **said,
            **({"rater": self.rater} if self.rater else {}),
            "sampling": "chosen" if question.chosen else "random",
            "scale": self.scale,
            "key": question.key,
            "skipped": value is None,
        }

    def _save(self, answers: list[dict[str, Any]]) -> None:
        try:
            self.out.parent.mkdir(parents=True, exist_ok=True)
            write_lines(self.out, answers)
        except OSError as error:
            raise SteelyardError(f"Cannot write {self.out} ({error.strerror}). Fix that and answer again.") from error
        self._answers = answers


def _typed_comment(answer: dict[str, Any]) -> str:
    return str(answer.get("comment_as_typed") or answer.get("comment") or "")


def _in_file_order(comment: str) -> str:
    """A comment on a pair that was shown swapped, with A and B as the file has them."""
    renamed = _SIDE_NAME.sub(lambda found: found[1] or _OTHER_SIDE[found[2].lower()].upper(), comment)
    return f"{renamed} (B was shown first, on the left.)" if _POSITION.search(comment) else renamed
