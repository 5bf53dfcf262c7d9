"""A user's record and our result as one record, with nothing of either lost."""

import base64
import datetime
import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from decimal import Decimal
from typing import Any

from steelyard.core.reading.cells import as_key, is_blank, native

_OURS = ("id", "score", "reason", "error")
_PART = "part."


class Layout:
    """The columns met so far: the user's in their order, then ours, then one for each part unless `nested`."""

    def __init__(self, nested: bool) -> None:
        self.nested = nested
        self.rows = 0
        self.grew = False  # a column first appeared after the first row
        self.in_order_met: dict[str, None] = {}
        self._theirs: dict[str, None] = {}

    @property
    def columns(self) -> list[str]:
        parts = [name for name in self.in_order_met if name not in self._theirs and name not in _OURS]
        return list(dict.fromkeys([*self._theirs, *_OURS, *parts]))

    def record(self, fields: Mapping[str, Any], result: Mapping[str, Any]) -> dict[str, Any]:
        ours = {name: plain(result.get(name)) for name in (*_OURS, *result) if name != "parts"}
        parts = plain(result.get("parts") or {})
        if self.nested:
            ours = {"id": ours["id"], "score": ours["score"], "parts": parts} | ours
        else:
            ours |= {f"{_PART}{name}": value for name, value in parts.items()}
        record = {}
        for name, value in fields.items():
            if name == "id" and (is_blank(value) or as_key(value) == as_key(ours["id"])):
                record["id"] = ours["id"] = ours["id"] if is_blank(value) else plain(value)
                continue
            if name in ours or (not self.nested and name.startswith(_PART)):
                while name in fields:
                    name = f"original_{name}"
            record[name] = plain(value)
        if not self.nested:
            self._theirs.update(dict.fromkeys(record))
            known = len(self.in_order_met)
            self.in_order_met.update(dict.fromkeys([*record, *ours]))
            self.grew |= self.rows > 0 and len(self.in_order_met) > known
        self.rows += 1
        return record | ours


def plain(value: Any) -> Any:
    """A value in Python's own types, with None for whatever is missing."""
    if isinstance(value, str | int) or value is None:
        return value
    value = asdict(value) if is_dataclass(value) and not isinstance(value, type) else native(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if is_blank(value):
        return None
    is_kept = isinstance(value, str | int | bytes | Decimal | datetime.date | datetime.time | datetime.timedelta)
    return value if is_kept else str(value)


def as_json_text(value: Any) -> str:
    """The text of a value that JSON has no type for."""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
