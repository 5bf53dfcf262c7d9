"""Small pieces of English and of layout that messages share."""

from collections.abc import Iterable, Sequence


def several(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(text: object, most_characters: int) -> str:
    """With single spaces, and an ellipsis where it is cut."""
    line = " ".join(str(text).split())
    return line if len(line) <= most_characters else f"{line[: most_characters - 1]}…"


def table(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    """Rows of cells as aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def paragraphs(*texts: str) -> str:
    """Those that are not empty, with a blank line between them."""
    return "\n\n".join(filter(None, texts))


def prefixed(prefix: str, lines: Iterable[str]) -> str:
    return "\n".join(f"{prefix}: {line}" for line in lines)
