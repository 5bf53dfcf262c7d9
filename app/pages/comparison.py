"""A comparison in words: for the terminal, and as Markdown for a pull request."""

import re

from steelyard.optimizers.evaluation.comparison import Comparison
from steelyard.pages.rendering import render_page
from steelyard.programs.judging.items import shorten

PARTS_SHOWN = 5


def headline(found: Comparison) -> str:
    if found.verdict is None:
        return f"No verdict: the metric is no better than chance. Its scores differ by {found.by_metric}."
    beyond = f" by more than {found.margin:g}" if found.margin else ""
    said = f"B is {found.verdict} than A{beyond}"
    if found.verdict == "inconclusive":
        said = f"Inconclusive: B is not clearly better or worse than A{beyond}"
    return f"{said}. The difference is {found.interval}."


def facts(found: Comparison) -> list[str]:
    how = f"paired by {found.paired_by}" if found.paired_by else "unpaired"
    a, b = (f"{mean:.4g} on {rows:,} rows" for mean, rows in zip(found.means, found.rows, strict=True))
    said = [f"A scores {a} and B {b}, {how}."]
    for title, (of_a, of_b) in (("Unscored", found.unscored), ("With no match, and left out", found.unmatched)):
        said += [f"{title}: {of_a:,} of A and {of_b:,} of B."] if of_a or of_b else []
    if corrected := found.corrected:
        worth = (
            f" With the metric they are worth about {corrected.worth}." if corrected.worth > corrected.labels else ""
        )
        said += [
            f"{corrected.labels} labels correct the metric's bias.{worth}",
            f"The labels alone give {corrected.labels_only}, and the metric alone {found.by_metric}.",
        ]
    return said


def moved(found: Comparison) -> list[tuple[str, str]]:
    return [(f"{change:+.3g}", name) for name, change in list(found.parts.items())[:PARTS_SHOWN] if change]


def worst(found: Comparison) -> tuple[str, list[tuple[str, str, str, str]]]:
    """A title, and each row's figure, id, output and reason."""
    rows = [
        (
            f"{row.score:.3g}" if row.change is None else f"{row.change:+.3g}",
            row.id,
            shorten(row.output, 160),
            row.reason,
        )
        for row in found.worst
    ]
    return "The rows that got most worse" if found.paired_by else "B's lowest rows", rows


def as_text(found: Comparison) -> str:
    title, rows = worst(found)
    lines = [
        f"  {figure}  {' '.join(f'{name}: {output}'.split())}\n      {reason}" for figure, name, output, reason in rows
    ]
    sections = [
        "\n".join([headline(found), *facts(found)]),
        "\n".join(["The parts that moved", *(f"  {change}  {name}" for change, name in moved(found))])
        if moved(found)
        else "",
        "\n".join([title, *lines]) if lines else "",
        "\n".join(f"Warning: {warning}" for warning in found.warnings),
    ]
    return "\n\n".join(filter(None, sections))


def as_markdown(found: Comparison) -> str:
    words = {"headline": headline(found), "facts": facts(found), "moved": moved(found), "worst": worst(found)}
    return render_page("comparison.md", **words, warnings=found.warnings, code=_as_code)


def _as_code(text: str) -> str:
    """Inside a code span, judged text cannot become a link, an image or a mention."""
    return f"`{plain}`" if (plain := re.sub(r"[`|]", "'", " ".join(text.split()))) else ""
