"""Writing scores beside the user's own columns, so that a failure loses nothing."""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.files import replacing
from steelyard.core.writing.formats import DelimitedWriter, JsonLinesWriter, save_excel, save_parquet
from steelyard.core.writing.records import Layout

__all__ = ["open_results", "partial_path"]

Write = Callable[[Mapping[str, Any], Mapping[str, Any]], None]
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SAVERS = {".xlsx": save_excel, ".parquet": save_parquet}
_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".parquet")


def partial_path(path: str | os.PathLike[str]) -> Path:
    """Where rows go until the last is written. Half a workbook or Parquet file cannot be opened, so theirs is JSONL."""
    target = Path(path).expanduser()
    if target.suffix.lower() in _SAVERS:
        return target.with_name(f"{target.name}.partial.jsonl")
    return target.with_name(f"{target.stem}.partial{target.suffix}")


@contextmanager
def open_results(path: str | os.PathLike[str], source_path: str | os.PathLike[str] | None = None) -> Iterator[Write]:
    """Give `write(fields, result)`, where `result` has id, score, parts, reason, error and any other columns.

    `path` is replaced only if the block succeeds. Otherwise the rows written so far stay at `partial_path(path)`.
    """
    target = Path(path).expanduser()
    _check_target(target, source_path)
    suffix, partial = target.suffix.lower(), partial_path(target)
    layout = Layout(nested=suffix == ".jsonl")
    with ExitStack() as stack:
        try:
            # A table's columns and types are known only after its last row, so rows also wait here to be laid out.
            waiting = stack.enter_context(tempfile.TemporaryFile(dir=target.parent))
            file = stack.enter_context(partial.open("ab"))
        except OSError as error:
            raise InputError(f"Cannot write in {target.parent}: {error.strerror}. Choose another `out`.") from error
        writer = DelimitedWriter(file, _SEPARATORS[suffix], layout) if suffix in _SEPARATORS else JsonLinesWriter(file)

        def write(fields: Mapping[str, Any], result: Mapping[str, Any]) -> None:
            with _reporting_failure(target):
                if not layout.rows:
                    file.truncate(0)  # what an earlier run left is kept until there is something to replace it
                record = layout.record(fields, result)
                writer.write(record)
                file.flush()
                if not layout.nested:
                    pickle.dump(record, waiting)

        try:
            yield write
            with _reporting_failure(target):
                if not layout.rows:
                    file.truncate(0)
                file.close()
                _finish(target, partial, layout, lambda: _waiting_records(waiting))
        finally:
            for stream in (file, waiting):
                with suppress(OSError):  # a full disk fails again on closing, and has been reported
                    stream.close()
            if partial.exists() and not partial.stat().st_size:
                partial.unlink()


def _finish(target: Path, partial: Path, layout: Layout, records: Callable[[], Iterator[dict[str, Any]]]) -> None:
    suffix = target.suffix.lower()
    if layout.nested or (suffix in _SEPARATORS and layout.rows and not layout.grew):
        partial.replace(target)
        return
    with replacing(target) as draft:
        if suffix in _SAVERS:
            _SAVERS[suffix](draft, layout.columns, records)
        else:
            with draft.open("wb") as file:
                writer = DelimitedWriter(file, _SEPARATORS[suffix], layout)
                writer.write_header()
                for record in records():
                    writer.write(record)
    partial.unlink()


def _waiting_records(waiting: IO[bytes]) -> Iterator[dict[str, Any]]:
    end = waiting.seek(0, os.SEEK_END)
    waiting.seek(0)
    while waiting.tell() < end:
        yield pickle.load(waiting)  # our own nameless file, written in this process


@contextmanager
def _reporting_failure(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SteelyardError(
            f"Cannot write {target}: {error.strerror or error}. The rows so far are in {partial_path(target)}. "
            "Free some space, or close the file if another program has it open, and run the command again."
        ) from error


def _check_target(target: Path, source_path: str | os.PathLike[str] | None) -> None:
    if target.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot write results to {target}. End its name in one of {', '.join(_SUFFIXES)}.")
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give `out` the name of a file.")
    if not target.parent.is_dir():
        raise InputError(f"The folder {target.parent} does not exist. Create it, or choose another `out`.")
    source = Path(source_path).expanduser() if source_path not in (None, "-") else None
    if source is None or not source.exists():
        return
    if any(path.exists() and path.samefile(source) for path in (target, partial_path(target))):
        raise InputError(f"Writing {target} would overwrite the data being scored. Choose another `out`.")
    if source.resolve() in target.resolve().parents:
        raise InputError(f"{target} is in the folder being scored and would be read as data. Choose another `out`.")
