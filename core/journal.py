"""Versioned JSONL files that only grow, so that a run which is killed loses no finished line."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.home import cache_folder
from steelyard.core.reading.building import digest

FORMAT_VERSION = 1

_FIRST_BYTES = b'{"format_version"'


class Journal:
    """Results of the user's own code, which the store of LM replies cannot replay. Any thread may use it.

    Each line holds an `id` and, under `field`, a JSON value. With no `path`, results are kept only in memory.
    """

    def __init__(self, path: Path | None, field: str) -> None:
        self._path, self._field = path, field
        self._values = {line["id"]: line[field] for _, line in read_lines(path)} if path and path.exists() else {}
        self._making: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._opening = threading.Lock()
        self._file: LineAppender | None = None

    def once(self, key: str, make: Callable[[], Any]) -> Any:
        """The value recorded for `key`, or else what `make` returns. Nothing is recorded if it raises."""
        with self._making[key]:
            if key not in self._values:
                self._values[key] = make()
                self._record(key)
        return self._values[key]

    def _record(self, key: str) -> None:
        if self._path:
            with self._opening:
                self._file = self._file or LineAppender(self._path)
            self._file.append([{"id": key, self._field: self._values[key]}])


class LineAppender:
    """Adds whole lines to a versioned JSONL file, from any thread, after those that an earlier run left."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._lock = threading.Lock()
        # Reading comes first, so that a file of some other kind is refused untouched.
        self.ids = {str(line.get("id")) for _, line in read_lines(self.path)} if self.path.exists() else set()
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()
            self._finish_last_line()
        except OSError as error:
            raise InputError(f"Cannot write {self.path} ({error.strerror}). Choose another `out`.") from error

    def append(self, lines: Sequence[Mapping[str, Any]]) -> None:
        """Write the lines whose `id` the file does not hold yet."""
        with self._lock:
            fresh = [{"format_version": FORMAT_VERSION, **line} for line in lines if line["id"] not in self.ids]
            text = "".join(json.dumps(line, ensure_ascii=False, default=str) + "\n" for line in fresh)
            try:
                with self.path.open("ab") as file:
                    file.write(text.encode("utf-8", "replace"))
            except OSError as error:
                raise SteelyardError(
                    f"Cannot write {self.path} ({error.strerror}). Free some space and run the same command again."
                ) from error
            self.ids.update(line["id"] for line in fresh)

    def _finish_last_line(self) -> None:
        with self.path.open("rb+") as file:
            last = b""
            for last in file:  # noqa: B007
                pass
            if last.endswith(b"\n") or not last.strip():
                return
            if _parsed(last, str(self.path)) is None:
                file.truncate(file.seek(-len(last), os.SEEK_END))
            else:
                file.write(b"\n")


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    lock = FileLock(cache_folder("locks") / digest(str(out.resolve())), timeout=0)
    try:
        held = lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing {out}. Stop it or wait for it, or choose another `out`.") from None
    with held:
        yield


def first_line(data: Any) -> dict[str, Any]:
    """If `data` is the path of a JSONL file of ours, its first line; else nothing."""
    if not isinstance(data, str | os.PathLike) or not Path(data).is_file() or not os.access(data, os.R_OK):
        return {}
    with Path(data).open("rb") as file:
        ours = file.read(len(_FIRST_BYTES)) == _FIRST_BYTES
    return next((line for _, line in read_lines(Path(data))), {}) if ours else {}


def read_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The numbered objects of a versioned JSONL file of ours."""
    try:
        with path.open("rb") as lines:
            for number, text in enumerate(lines, 1):
                if text.strip() and (line := _parsed(text, f"{path}, line {number},")) is not None:
                    yield number, line
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}).") from error


def _parsed(text: bytes, where: str) -> dict[str, Any] | None:
    try:
        line = json.loads(text)
    except ValueError:
        if not text.endswith(b"\n") and _FIRST_BYTES.startswith(text[: len(_FIRST_BYTES)]):
            return None
        line = None
    if not isinstance(line, dict) or not isinstance(line.get("format_version"), int):
        raise InputError(f"{where} was not written by Steelyard. Name another file.")
    if line["format_version"] > FORMAT_VERSION:
        raise InputError(f"{where} was written by a newer Steelyard. Upgrade to read it.")
    return line
