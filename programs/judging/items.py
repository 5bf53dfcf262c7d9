"""A row as the text that an LM reads: only its judged fields, marked off, and shortened when it must be."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from steelyard.core.rows import Message, Row

ITEM_CHARS = 60_000
TOOL_RESULT_CHARS = 4000
_LEAST_KEPT = 60  # characters of a field that shortening always leaves

_MARKERS = re.compile(
    r"<(?=\s*/?\s*(?:item|input|output|context|reference|conversation|turn|example|rating|comment|task|criteria|think)s?\b)"
    r"|<(?=<?CUSTOM-TYPE-)|<(?=\|\w+\|>)|\[(?=\[\s*##)",
    re.IGNORECASE,
)
_BINARY = re.compile(r"data:[\w/+.-]{1,80};base64,[\w+/=-]+|(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1000,}={0,2}", re.ASCII)


@dataclass(frozen=True)
class Item:
    text: str
    shortened: bool


@dataclass(frozen=True)
class _Field:
    tag: str
    text: str
    judged: bool = False
    role: str = ""
    number: int = 0


def render(
    row: Row,
    limit: int,
    *,
    cut_output: bool = False,
    plain: bool = False,
    output_only: bool = False,
    tool_chars: int | None = TOOL_RESULT_CHARS,
    numbered: bool = False,
) -> Item:
    """`row` in about `limit` characters, got by shortening its longest fields.

    What is being judged stays whole even past the limit, unless `cut_output`. `plain` is for models that cannot
    read tags. A tool's result is cut to `tool_chars`; with None, it stays whole while the row fits. `numbered` counts
    the turns from 1, leaving out system turns, so that a judge can name one.
    """
    whole = [_Field("output", row.output, judged=True)] if output_only else _fields(row, numbered)
    fields = [replace(field, text=_without_bulk(field, tool_chars)) for field in whole]
    chars_left = limit - sum(len(field.text) for field in fields if field.judged)
    if cut_output:
        chars_left = max(chars_left, limit // 3)
    fields = _shortened(fields, chars_left, judged=False)
    if cut_output:
        fields = _shortened(fields, limit - sum(len(field.text) for field in fields if not field.judged), judged=True)
    text = "\n".join(map(_as_plain if plain else _as_tagged, fields))
    if cut_output:
        text = shorten(text, limit * 5 // 4 + 200)  # so many turns that their stubs alone are too long
    return Item(text, fields != whole)


def judged_item(row: Row, limit: int = ITEM_CHARS) -> Item:
    """What a judge reads: numbered turns, and tool results that stay whole while the row fits."""
    return render(row, limit, tool_chars=None, numbered=True)


def inert(text: str) -> str:
    """`text` with anything that could open or close a prompt's field made harmless, and still readable."""
    text = _MARKERS.sub(lambda found: "‹" if found[0] == "<" else "⟦", text)
    return text.encode("utf-8", "replace").decode()  # no provider accepts a lone surrogate


def shorten(text: str, limit: int) -> str:
    """The start and end of `text`, with the cut marked."""
    if len(text) <= limit + 30:
        return text
    head, tail = limit - limit // 2, limit // 2
    return f"{text[:head]} [… {len(text) - limit} characters cut …] {text[len(text) - tail :]}"


def without_cut_sizes(text: str) -> str:
    """For comparing what two shortened texts show."""
    return re.sub(r"\[… \d+ characters cut …\]", "[…]", text)


def _fields(row: Row, numbered: bool) -> list[_Field]:
    fields = [_Field("context", row.context)] if row.context else []
    if row.messages:
        numbers = accumulate(int(turn.role != "system") for turn in row.messages)
        for turn, number in zip(row.messages, numbers, strict=True):
            fields.append(replace(_turn(turn), number=number if numbered and turn.role != "system" else 0))
    else:
        fields += [_Field("input", row.input)] if row.input else []
        fields.append(_Field("output", row.output, judged=True))
    return fields + [_Field("reference", reference) for reference in row.references]


def _turn(message: Message) -> _Field:
    lines = ["(failed)" if message.is_error else "", message.content, *(f"calls {call}" for call in message.tool_calls)]
    return _Field("turn", "\n".join(filter(None, lines)), judged=message.role == "assistant", role=message.role)


def _without_bulk(field: _Field, tool_chars: int | None) -> str:
    # Long runs of one letter are text, however dull; encoded data uses most of the alphabet.
    text = _BINARY.sub(lambda found: "[binary data]" if len(set(found[0])) > 12 else found[0], field.text)
    return shorten(text, tool_chars) if tool_chars and field.role == "tool" else text


def _shortened(fields: Sequence[_Field], chars_left: int, *, judged: bool) -> list[_Field]:
    """Cap the judged fields, or the others, at the one length that makes them fit in `chars_left`."""
    lengths = sorted(len(field.text) for field in fields if field.judged == judged)
    for count, length in enumerate(lengths):
        cap = chars_left // (len(lengths) - count)
        if length > cap:
            cap = max(cap, _LEAST_KEPT)
            return [replace(f, text=shorten(f.text, cap)) if f.judged == judged else f for f in fields]
        chars_left -= length
    return list(fields)


def _as_tagged(field: _Field) -> str:
    role = f' role="{field.role}"' if field.role else ""
    number = f"[{field.number}] " if field.number else ""
    return f"{number}<{field.tag}{role}>\n{inert(field.text)}\n</{field.tag}>"


def _as_plain(field: _Field) -> str:
    text = re.sub(r"\b(Question|Answer|Output):", r"\1 -", inert(field.text))
    return f"{(field.role or field.tag).capitalize()}: {text}\n"
