"""Writing files so that a failure never leaves half of one."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to write. It takes the place of `target` only if the block succeeds."""
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def write_lines(target: Path, records: Iterable[Mapping[str, Any]]) -> None:
    """As JSONL, and on the disk itself before this returns."""
    with replacing(target) as draft, draft.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        file.flush()
        os.fsync(file.fileno())


def check_writable(folder: Path) -> None:
    """Refuse now an output folder that would fail after the money is spent."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file. Give `out` a folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write to {existing}. Give `out` another folder.")
