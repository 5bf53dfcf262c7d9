"""Finding a user's function or program from its name on the command line."""

import functools
import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError


def import_object(name: str, argument: str) -> Any:
    """What `package.module:attribute` or `folder/file.py:attribute` names. Errors blame `argument`."""
    where, _, attribute = name.rpartition(":")
    if not (where and attribute):
        raise InputError(f"{argument} takes FILE.py:FUNCTION or MODULE:FUNCTION, not {name!r}.")
    path = Path(where).expanduser().resolve() if where.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"There is no file {where}. Give {argument} FILE.py:FUNCTION.")
    folder = str(path.parent if path else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)  # as Python does for a script, so that the file's own imports work
    try:
        names = _names_in(path, path.stat().st_mtime_ns) if path else vars(importlib.import_module(where))
    except Exception as error:
        raise InputError(
            f"Cannot import {where} ({type(error).__name__}: {error}). Correct it or {argument}."
        ) from error
    if attribute not in names:
        raise InputError(f"{where} defines no {attribute!r}. Check {argument}.")
    return names[attribute]


@functools.cache
def _names_in(path: Path, changed: int) -> dict[str, Any]:
    """A file runs once however many arguments name it, and apart from any loaded module of the same name."""
    return runpy.run_path(str(path))
