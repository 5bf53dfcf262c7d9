"""The store: every valid reply, on disk as soon as it arrives, and the batches that are still out."""

import hashlib
import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from steelyard.core.home import cache_folder
from steelyard.core.lm.backend import Call, ModelInfo, Reply
from steelyard.core.lm.failures import RunStopped

FORMAT_VERSION = 2
_TABLES = (
    "replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)",
    # `id` is the provider's, and is null from just before a batch is submitted until the provider has answered.
    "batches (label TEXT PRIMARY KEY, model TEXT NOT NULL, id TEXT, created REAL NOT NULL, size INTEGER NOT NULL)",
    "batched_calls (key TEXT PRIMARY KEY, label TEXT NOT NULL)",
    # What judges have been billed for, from which dry runs estimate.
    "billing (model TEXT PRIMARY KEY, calls INTEGER, reasoning_tokens INTEGER, cacheable INTEGER, cached INTEGER)",
)

_in_use = threading.RLock()
_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


def call_key(model: ModelInfo, call: Call, replicate: int | str) -> str:
    """Part of the stored format: changing it would make users pay for their replies again."""
    identity = [model.endpoint, model.name, model.settings, call, replicate]
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()


class Store:
    """Safe for several threads and processes."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or cache_folder() / "store.sqlite"
        self._db: sqlite3.Connection | None = None
        with self._connected():
            _stores.add(self)

    def get(self, key: str) -> Reply | None:
        """None for a damaged reply too, so that it is asked for again and replaced."""
        found = self.run("SELECT CAST(reply AS BLOB) FROM replies WHERE key = ?", key)
        try:
            return Reply.from_dict(json.loads(found[0][0])) if found else None
        except ValueError:
            return None

    def put(self, key: str, reply: Reply) -> Reply | None:
        """Returns the reply that this one replaces, if there was one."""
        text = json.dumps(reply.to_dict())
        with self._connected() as db:
            if db.execute("INSERT OR IGNORE INTO replies VALUES (?, ?)", (key, text)).rowcount:
                return None
        earlier = self.get(key)
        self.run("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, text)
        return earlier

    def run(self, statement: str, *values: Any) -> list[Any]:
        with self._connected() as db:
            return db.execute(statement, values).fetchall()

    def run_for_each(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """In one transaction."""
        with self._connected() as db, db:
            db.execute("BEGIN IMMEDIATE")
            db.executemany(statement, rows)

    def close(self) -> None:
        """The next use opens it again."""
        with _in_use:
            if self._db:
                self._db.close()
            self._db = None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            with _in_use:
                self._db = self._db or self._open()
                yield self._db
        except (sqlite3.Error, OSError) as error:
            raise RunStopped(
                f"The store {self.path} cannot be used ({error}). "
                "Free some disk space, move the file away if it is damaged, or set STEELYARD_HOME to another folder."
            ) from error

    def _open(self) -> sqlite3.Connection:
        # SQLite does not wait for its own lock while it switches to WAL, so first openings take turns.
        with FileLock(f"{self.path}.lock"):
            db = sqlite3.connect(self.path, timeout=60, isolation_level=None, check_same_thread=False)
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise RunStopped(f"{self.path} was written by a newer Steelyard. Upgrade, or move STEELYARD_HOME.")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            if version < FORMAT_VERSION:
                for table in _TABLES:
                    db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            return db


def _close_all() -> None:
    """A SQLite connection that crosses a fork can corrupt its file."""
    _in_use.acquire()
    for store in _stores:
        store.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all, after_in_parent=_in_use.release, after_in_child=_in_use.release)
