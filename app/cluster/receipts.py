"""The workers' replies, kept in the driver's store so that a rerun pays for none again, whichever worker it gets."""

import hashlib
from collections.abc import Mapping, Sequence

from steelyard.core.lm.backend import Reply
from steelyard.core.lm.store import Store
from steelyard.core.rows import Row


class Receipts:
    """Only a worker builds prompts and so knows a reply's key. The driver therefore also stores, for each chunk,
    the keys that it needed. That list is a mere hint: a worker uses a reply only if it asks for that very key."""

    def __init__(self, judges: str) -> None:
        self._judges = judges
        self._store = Store()

    def replies(self, rows: Sequence[Row]) -> dict[str, Reply]:
        found = {key: self._store.get(key) for key in self._keys(_chunk_key(rows, self._judges))}
        return {key: reply for key, reply in found.items() if reply}

    def keep(self, rows: Sequence[Row], replies: Mapping[str, Reply]) -> None:
        if not replies:
            return
        for key, reply in replies.items():
            self._store.put(key, reply)
        chunk = _chunk_key(rows, self._judges)
        self._store.put(chunk, Reply(" ".join({*self._keys(chunk), *replies})))

    def close(self) -> None:
        self._store.close()

    def _keys(self, chunk: str) -> list[str]:
        listed = self._store.get(chunk)
        return listed.text.split() if listed else []


def _chunk_key(rows: Sequence[Row], judges: str) -> str:
    judged = [(row.input, row.output, row.context, row.references, row.messages) for row in rows]
    return "chunk-" + hashlib.sha256(ascii([judges, judged]).encode()).hexdigest()
