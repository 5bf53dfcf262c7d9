"""`steelyard inspect`: how a file is read."""

import textwrap
from typing import TYPE_CHECKING

import click

from steelyard.cli.data_options import data_options
from steelyard.cli.output import emit, json_option, printable
from steelyard.core.wording import several

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions
    from steelyard.inspection import Summary


@click.command()
@click.argument("data")
@data_options
@json_option
def inspect(data: str, read_options: "ReadOptions", as_json: bool) -> None:
    """Show how DATA is read: its columns, labels and groups. No model is used.

    The first row is shown as a judge will see it. DATA is a CSV, TSV, Excel, JSON, JSONL or Parquet file, an Inspect
    log, a folder of them, or - for standard input.
    """
    from steelyard.inspection import summarise

    summary = summarise(data, read_options)
    columns = textwrap.indent(summary.source.describe(), "  ")
    emit(summary.to_dict(), f"{_counts(summary)}\n\nColumns\n{columns}", as_json)
    if not as_json:
        click.echo(printable(_first_row(summary).expandtabs()))  # not through `emit`, which rewrites names as flags
        if notes := summary.source.notes:
            emit({}, "".join(f"\nNote: {note}" for note in notes), as_json)


def _counts(summary: "Summary") -> str:
    unit = "pair" if summary.source.holds_pairs else "transcript" if summary.transcripts == summary.rows else "row"
    counts = f"{summary.source.name}: {several(summary.rows, unit)} in {several(len(summary.groups), 'group')}."
    if summary.preferred:
        sides = ", ".join(f"{side} {count:,}" for side, count in sorted(summary.preferred.items()))
        return f"{counts}\n{summary.preferred.total():,} labelled: {sides}."
    if not summary.labels:
        return f"{counts}\nNone is labelled. If there are labels, name their column with --label."
    if summary.source.label_kind == "thumbs":
        return f"{counts}\n{summary.labels.total():,} labelled with thumbs, {summary.label_mean:.0%} up."
    spread = f"from {min(summary.labels):.4g} to {max(summary.labels):.4g}, mean {summary.label_mean:.4g}"
    return f"{counts}\n{summary.labels.total():,} labelled, {spread}."


def _first_row(summary: "Summary") -> str:
    from steelyard.programs.judging.items import judged_item

    first = summary.first[0]
    titles = ("Side a of the first pair", "Side b") if summary.source.holds_pairs else ("The first row",)
    shown = [
        f"\n{title}, as a judge sees it\n{judged_item(row).text}"
        for title, row in zip(titles, summary.first, strict=True)
    ]
    label = "" if first.label is None else f"{first.label:.4g}"
    rest = {
        "id": first.id.removesuffix(":a"),
        "label": label,
        "raters": ", ".join(first.raters),
        "comment": first.comment,
    }
    return "\n".join(
        [*shown, "\nNot shown as part of the row", *(f"  {name:<7}  {text}" for name, text in rest.items() if text)]
    )
