"""Rated rows as the text that a proposer reads."""

from collections.abc import Sequence

from steelyard.core.rows import Row
from steelyard.programs.judging.items import inert, render, shorten
from steelyard.programs.judging.judges import EXAMPLE_CHARS

SHOWN_PER_END = 5
MOST_CONTRASTS = 3
UNRATED_SHOWN = 6
_COMMENT_CHARS = 500


def best_and_worst(rows: Sequence[Row], chars: int = EXAMPLE_CHARS, per_end: int = SHOWN_PER_END) -> str:
    """The rows at each end of the label range, with their labels and the raters' comments."""
    ranked = sorted(rows, key=lambda row: (-_label(row), not row.comment))
    count = max(1, min(per_end, len(ranked) // 2))
    best = ranked[:count]
    worst = sorted(ranked[count:], key=lambda row: (row.label, not row.comment))[:count]
    # With few thumbs of one kind, an end is not filled up with the other kind.
    if best[0].label != (lowest := ranked[-1].label):
        best, worst = [r for r in best if r.label != lowest], [r for r in worst if r.label != ranked[0].label]
    ends = (("among the best", best), ("among the worst", worst))
    return "\n".join(example(row, end, chars) for end, examples in ends for row in examples)


def contrasts_and_ends(rows: Sequence[Row], chars: int = EXAMPLE_CHARS) -> str:
    """Better and worse outputs for one input, which differ only in what raters saw, then the ends of the rest."""
    alike: dict[str, list[Row]] = {}
    for row in rows:
        alike.setdefault(row.pair or (row.group if row.messages else f"{row.context}\0{row.input}"), []).append(row)
    extremes = [(max(same, key=_label), min(same, key=_label)) for same in alike.values()]
    differing = [(better, worse) for better, worse in extremes if better.label != worse.label and better.input]
    differing.sort(key=lambda two: (_label(two[1]) - _label(two[0]), not (two[0].comment or two[1].comment)))
    contrasts = differing[: SHOWN_PER_END if all(row.pair for row in rows) else MOST_CONTRASTS]
    shown = []
    for better, worse in contrasts:
        shown.append(example(better, "the better of two outputs for one input", chars))
        shown.append(example(worse, "the worse one for the input above", chars, output_only=not worse.messages))
    rest = [row for row in rows if not row.pair and not any(row is side for two in contrasts for side in two)]
    if len({row.label for row in rest}) > 1 or not shown:
        shown.append(best_and_worst(rest or rows, chars, SHOWN_PER_END - len(contrasts)))
    return "\n".join(shown)


def examples_text(rows: Sequence[Row], chars: int = EXAMPLE_CHARS) -> str:
    """The rated rows among `rows`, or if there are none, the first few as they are."""
    rated = [row for row in rows if row.label is not None]
    return contrasts_and_ends(rated, chars) if rated else unrated(rows, chars)


def unrated(rows: Sequence[Row], chars: int = EXAMPLE_CHARS) -> str:
    """The first few rows, without their labels and comments."""
    shown = (render(row, chars, cut_output=True).text for row in rows[:UNRATED_SHOWN])
    return "\n".join(f"<example>\n{item}\n</example>" for item in shown)


def example(row: Row, remark: str, chars: int, *, output_only: bool = False) -> str:
    item = render(row, chars, cut_output=True, output_only=output_only).text
    rating = remark if row.pair else f"People gave it {row.label:.3g}: {remark}"
    comment = f"\n<comment>{inert(shorten(row.comment, _COMMENT_CHARS))}</comment>" if row.comment else ""
    return f"<example>\n{item}\n<rating>{rating}</rating>{comment}\n</example>"


def _label(row: Row) -> float:
    return row.label or 0.0
