"""Single values: finding one in a record, and reading it as text, a list or an id."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.reading import limits

ABSENT: Any = object()
_LITERAL_SIZE = 8 * limits.MB  # Python's parser takes about a hundred times the text's size in memory
_DATA_URI = re.compile(r"data:(\w+)/[\w.+-]+;base64,[A-Za-z0-9+/=]{64,}")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")
_PADDING = " \xa0"
_PASSAGE_KEYS = ("page_content", "text", "content")


class CellError(InputError):
    """A value that cannot be used. Whoever knows the file and line adds them."""


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """A column's name without case, spacing or punctuation: 'Model Response ' is 'model_response'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "_", spaced.casefold()).strip("_") or name.strip()


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float):
        return value != value
    return value is None or value is ABSENT or type(value).__name__ in ("NAType", "NaTType")


def is_prose(value: Any) -> bool:
    """Text that cannot be JSON or a conversation. Most cells are, and this spares them the search."""
    return isinstance(value, str) and value[:1].isalnum()


def native(value: Any) -> Any:
    """NumPy values and SDK objects as the lists, numbers and dicts that they hold."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return value.model_dump() if hasattr(value, "model_dump") else value


def unquoted(value: Any) -> Any:
    """The text that a cell holds as a JSON string; anything else as it is."""
    if isinstance(value, str) and value.startswith('"'):
        with suppress(ValueError):
            return json.loads(value)
    return value


def decoded(value: Any) -> Any:
    """The list or object that a cell holds as JSON, even twice over, or as a Python literal; else the cell."""
    if not isinstance(value, str):
        return native(value)
    text = unquoted(value.strip())
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return value
    try:
        found = json.loads(text, strict=False)
    except RecursionError:
        return value
    except ValueError:
        found = _python_literal(text)
    return found if isinstance(found, list | dict) and not limits.is_too_deep(found) else value


def _python_literal(text: str) -> Any:
    if len(text) > _LITERAL_SIZE:
        return None
    # NumPy prints its arrays of objects one a line with no commas, and pandas saves that to CSV.
    text = re.sub(r"(?<=[}'\"])\r?\n (?=[{'\"])", ", ", text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def lookup(record: Any, path: str) -> Any:
    """The value at a name or dotted path, or ABSENT. Names may hold dots, and a path may go into a JSON cell."""
    if isinstance(record, dict) and path in record:
        return record[path]
    record = decoded(record)
    if isinstance(record, list | tuple):
        head, _, rest = path.partition(".")
        if head == "*":
            found = [lookup(item, rest) if rest else item for item in record]
            return [item for item in found if item is not ABSENT] or ABSENT
        if not re.fullmatch(r"-?\d{1,9}", head) or not -len(record) <= int(head) < len(record):
            return ABSENT
        return lookup(record[int(head)], rest) if rest else record[int(head)]
    if not isinstance(record, Mapping):
        return ABSENT
    if path in record:
        return record[path]
    for dot in (match.start() for match in re.finditer(r"\.", path)):
        if path[:dot] in record and (value := lookup(record[path[:dot]], path[dot + 1 :])) is not ABSENT:
            return value
    wanted = plain_name(path)
    return next((value for key, value in record.items() if plain_name(str(key)) == wanted), ABSENT)


def first(record: Any, *paths: str) -> Any:
    """The first value that is not blank among several paths, or None."""
    return next((value for path in paths if not is_blank(value := lookup(record, path))), None)


def clean(text: str) -> str:
    """Text as it is on any system: one kind of line end, composed accents, and no padding but indentation."""
    if len(text) > limits.ROW_SIZE:
        raise CellError(f"a value is over the limit of {limits.ROW_SIZE // limits.MB} MB. Shorten it.")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text.isascii():
        text = unicodedata.normalize("NFC", _HALF_CHARACTER.sub("\ufffd", text))
    if ";base64," in text:
        text = _DATA_URI.sub(r"[\1]", text)
    return text.rstrip(_PADDING) if text.startswith("  ") else text.strip(_PADDING)


def as_text(value: Any) -> str:
    """Any value as the text that a judge reads. Nothing in it is left out."""
    if isinstance(value, str):
        return clean(value)
    value = native(value)
    if is_blank(value):
        return ""
    if isinstance(value, bytes):
        return clean(value.decode("utf-8", "replace"))
    if not isinstance(value, Mapping | list | tuple):
        return clean(str(value))
    if limits.is_too_deep(value):
        raise CellError(f"values are nested over {limits.NESTING} deep, which is the limit. Flatten them.")
    if isinstance(value, Mapping):
        filled = {key: item for key, item in value.items() if not is_blank(item)}
        if len(filled) == 1 and isinstance(only := next(iter(filled.values())), str):
            return clean(only)
        return "\n".join(f"{key}: {_inline(item)}" for key, item in filled.items())
    return "\n\n".join(map(clean, value)) if all(isinstance(item, str) for item in value) else _inline(value)


def _inline(value: Any) -> str:
    if isinstance(value, str):
        return clean(value)
    return clean(json.dumps(value, ensure_ascii=False, skipkeys=True, default=_jsonable))


def _jsonable(value: Any) -> Any:
    plain = native(value)
    return str(value) if plain is value else plain


def as_passages(value: Any) -> list[str]:
    """A cell of references or retrieved documents, which may be one text or a list."""
    items = decoded(value)
    if not isinstance(items, list | tuple) or not all(isinstance(item, str | Mapping) for item in items):
        items = [value]
    passages = (first(item, *_PASSAGE_KEYS) or item if isinstance(item, Mapping) else item for item in items)
    return [text for text in map(as_text, passages) if text.strip()]


def as_key(value: Any) -> str:
    """An id or a group. 12, 12.0 and '12.0' are one key, since a gap turns a column of integers into floats."""
    text = as_text(value).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text
