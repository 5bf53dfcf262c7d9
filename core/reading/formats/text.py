"""A file as text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet

from steelyard.core.errors import InputError
from steelyard.core.reading.limits import MB
from steelyard.core.reading.notes import Notes

_LOOK = 64 * MB
# What spreadsheets and editors save in, by region. Rarer encodings would only be wrong guesses.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "big5"),
)


class TextFile:
    HEAD = 2**17  # characters kept in `head`, from which the layout is worked out

    def __init__(self, name: str, path: Path, encoding: str | None, notes: Notes) -> None:
        self.name = name
        self._path = path
        with path.open("rb") as file:
            found = (
                encoding or chardet.detect(file.read(_LOOK), max_bytes=_LOOK, include_encodings=_ENCODINGS)["encoding"]
            )
        self._encoding = found
        with self.open() as text:
            self.head = text.read(self.HEAD)
        if found and not encoding and not found.lower().startswith(("ascii", "utf")):
            notes.add(f"{name} is not UTF-8 and is read as {found}. If letters look wrong, give `encoding`.")

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding=self._encoding, newline="") as file:
                yield file
        except UnicodeError as error:
            raise InputError(
                f"{self.name} is not valid {self._encoding} text ({getattr(error, 'reason', error)}). "
                "Name its encoding with `encoding`, such as utf-8 or cp1252, or save it as UTF-8."
            ) from None


def read_text(path: str | Path) -> str:
    """A whole file of prose, such as a task or a prompt."""
    with TextFile(str(path), Path(path).expanduser(), None, Notes()).open() as file:
        return file.read().replace("\r\n", "\n")
