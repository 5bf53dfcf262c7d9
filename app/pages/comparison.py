"""A comparison or a ranking in words: for the terminal, and as Markdown for a pull request."""

import re
from itertools import pairwise

from steelyard.core.wording import paragraphs, prefixed, several, table
from steelyard.optimizers.evaluation.comparison import Comparison
from steelyard.optimizers.evaluation.ranking import Ranking
from steelyard.pages.rendering import render_page
from steelyard.programs.judging.items import shorten
from steelyard.programs.learned.evaluation import UNCHECKED

PARTS_SHOWN = 5


def headline(found: Comparison) -> str:
    beyond = f" by more than {found.margin:g}" if found.margin else ""
    if found.verdict is None:
        said = f"No verdict. {' '.join(found.doubts)} The scores differ by {found.interval}."
    elif found.verdict == "inconclusive":
        said = f"Inconclusive: B is not clearly better or worse than A{beyond}. The difference is {found.interval}."
    else:
        said = f"B is {found.verdict} than A{beyond}. The difference is {found.interval}."
    if broken := [check.name for check in found.checks if check.worse]:
        said = f"B fails: it breaks must-pass checks clearly more often than A ({', '.join(broken)}). By score: {said}"
    return said if found.checked else f"{said} {UNCHECKED}"


def facts(found: Comparison) -> list[str]:
    how = f"paired by {found.paired_by}" if found.paired_by else "unpaired"
    a, b = (f"{mean:.4g} on {rows:,} rows" for mean, rows in zip(found.means, found.rows, strict=True))
    said = [f"A scores {a} and B {b}, {how}."]
    for title, (of_a, of_b) in (("Unscored", found.unscored), ("With no match, and left out", found.unmatched)):
        said += [f"{title}: {of_a:,} of A and {of_b:,} of B."] if of_a or of_b else []
    if found.error:
        said.append(f"The first unscored row failed with {_as_code(shorten(found.error, 200))}.")
    if found.bounded:
        said.append(f"On the scored rows alone, the metric gives {found.by_metric}.")
    said += [f"Broke {check.name}: {check.rows[0]:,} of A and {check.rows[1]:,} of B." for check in found.checks]
    if corrected := found.corrected:
        said.append(f"{corrected.labels} labels correct the metric's bias.")
        if corrected.worth > corrected.labels:
            said.append(f"With the metric's help, they are as precise as about {corrected.worth} labels alone.")
        said.append(f"The labels alone give {corrected.labels_only}, and the metric alone {found.by_metric}.")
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
    return "The rows whose scores fell most" if found.paired_by else "B's lowest rows", rows


def as_text(found: Comparison) -> str:
    title, rows = worst(found)
    lines = [
        f"  {figure}  {' '.join(f'{name}: {output}'.split())}\n      {reason}" for figure, name, output, reason in rows
    ]
    return paragraphs(
        "\n".join([headline(found), *facts(found)]),
        f"The parts that moved\n{table(moved(found), '  ')}" if moved(found) else "",
        "\n".join([title, *lines]) if lines else "",
        prefixed("Warning", found.warnings),
    )


def as_markdown(found: Comparison) -> str:
    words = {"headline": headline(found), "facts": facts(found), "moved": moved(found), "worst": worst(found)}
    return render_page("comparison.md", **words, warnings=found.warnings, code=_as_code)


def ranking_as_text(found: Ranking) -> str:
    leaders = [system.name for system in found.systems if system.rank_low == 1 and not system.doubts]
    said = [f"{found.best} is the best." if found.best else "No system is clearly the best."]
    said += [f"It could be any of {', '.join(leaders)}."] if len(leaders) > 1 else []
    said += [f"{found.labels:,} labels correct the metric's bias."] if found.labels else []
    said += [] if found.checked else [UNCHECKED]
    ranks = [["Rank", "System", "Mean", "95% interval", "Rows", ""]]
    for one in found.systems:
        place = str(one.rank_low) if one.rank_low == one.rank_high else f"{one.rank_low}-{one.rank_high}"
        remarks = {"not believed": one.doubts, f"{one.unscored:,} unscored": one.unscored}
        remarks[f"{one.failed:,} broke a must-pass check"] = one.failed
        remark = ", ".join(words for words, applies in remarks.items() if applies)
        ranks.append([place, one.name, f"{one.mean:.4g}", f"{one.low:.4g} to {one.high:.4g}", f"{one.rows:,}", remark])
    neighbours = {(lower.name, higher.name) for higher, lower in pairwise(found.systems)}
    gaps = [
        [
            f"{pair.b} minus {pair.a}",
            f"{pair.difference:+.3g}",
            f"{pair.low:+.3g} to {pair.high:+.3g}",
            pair.verdict or "no verdict",
        ]
        for pair in found.pairs
        if (pair.a, pair.b) in neighbours
    ]
    on_gaps = f"Each system against the next. The intervals are corrected for {several(len(found.pairs), 'pair')}."
    return paragraphs(
        " ".join(said),
        table(ranks, "  "),
        f"{on_gaps}\n{table(gaps, '  ')}" if gaps else "",
        prefixed("Warning", found.warnings),
    )


def _as_code(text: str) -> str:
    """Inside a code span, judged text cannot become a link, an image or a mention."""
    return f"`{plain}`" if (plain := re.sub(r"[`|]", "'", " ".join(text.split()))) else ""
