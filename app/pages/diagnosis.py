"""A diagnosis in words: for the terminal, and as a page."""

from steelyard.core.wording import paragraphs, prefixed, several, table
from steelyard.optimizers.evaluation.diagnosis import CountedMode, Diagnosis
from steelyard.optimizers.evaluation.slices import Slice, Trend
from steelyard.pages.plots import Plot, Point, series
from steelyard.pages.rendering import render_page
from steelyard.programs.judging.items import shorten
from steelyard.programs.learned.evaluation import UNCHECKED

MOST_SLICES_PRINTED = 12


def headline(found: Diagnosis) -> str:
    if not found.modes:
        return "No failure recurs among the low-scoring rows." if found.low_rows else "No row scores low."
    first = found.modes[0]
    return (
        f"Fix “{first.name}” first: it is behind {first.share:.0%} of the low-scoring rows, "
        f"and fixing it would raise the mean by about {first.regain:.2g}."
    )


def overview(found: Diagnosis) -> str:
    said = [
        f"{several(found.rows - found.unscored, 'row')} scored {found.mean:.4g} on average. "
        f"{found.low_rows:,} are low: below the pass mark of {found.threshold:.3g}, or breaking a must-pass check."
    ]
    if found.method == "lm":
        sampled = ", drawn at random, so counts are estimates" if found.read < found.low_rows else ""
        said.append(f"An LM read the reasons for {found.read:,} of them{sampled}.")
    elif found.low_rows:
        said.append("No chat model read their reasons, so they are grouped by the part of the metric that lost most.")
    return " ".join(said if found.checked else [*said, UNCHECKED])


def figures(mode: CountedMode) -> str:
    return (
        f"{several(mode.count, 'row')}, {mode.share:.0%} of the low ones (95% interval {mode.low:.0%} to "
        f"{mode.high:.0%}). Fixing it would raise the mean by {mode.regain:.2g}."
    )


def on_slices(found: Diagnosis) -> str:
    worse = [f"{one.column} = {one.value}" for one in found.slices if one.verdict == "worse"]
    tested = several(sum(one.against_rest is not None for one in found.slices), "slice")
    said = f"Scores are lower where {'; '.join(worse)}." if worse else "No slice is clearly worse than the rest."
    return f"{said} The test is corrected for {tested}."


def slice_cells(one: Slice) -> list[str]:
    gap = one.against_rest
    return [
        f"{one.column} = {shorten(one.value, 80)}",
        f"{one.n:,}" + (f" (+{one.unscored:,} unscored)" if one.unscored else ""),
        f"{one.mean:.3g} ({one.low:.3g} to {one.high:.3g})",
        f"{gap.value:+.2g} ({gap.low:+.2g} to {gap.high:+.2g})" if gap else "too few inputs",
        one.verdict,
    ]


def on_trend(trend: Trend) -> str:
    said = ["Scores show no clear change over time."]
    if trend.changed_at and trend.change:
        moved = "fell" if trend.verdict == "worse" else "rose"
        said = [f"Scores {moved} from about {trend.changed_at} on, by {trend.change}."]
    if trend.like_labelled:
        said.append("The newest rows still look to the metric like the labelled ones.")
    elif trend.drifted:
        parts = ", ".join(f"{name} {distance:+.1f}" for name, distance in trend.drifted.items())
        said.append(
            f"The newest rows are unlike the labelled ones ({parts}, in standard deviations). Label some, and refit."
        )
    said += [f"{several(trend.undated, 'row')} had no time."] if trend.undated else []
    return " ".join(said)


def all_modes(found: Diagnosis) -> list[tuple[str, CountedMode]]:
    """With their titles, and last the rows that fit none."""
    return [*((mode.name, mode) for mode in found.modes), *([("other", found.unassigned)] if found.unassigned else [])]


SLICE_HEADER = ["Slice", "Rows", "Mean", "Against the rest", "Verdict"]


def as_text(found: Diagnosis) -> str:
    sections = [f"{headline(found)}\n{overview(found)}"]
    for title, mode in all_modes(found):
        quoted = (f"  {one.id}: {' '.join(shorten(one.reason, 200).split())}" for one in mode.examples[:2])
        sections.append("\n".join([f"{title}: {figures(mode)}", f"  {mode.description}", *quoted]))
    if found.slices:
        shown = found.slices[:MOST_SLICES_PRINTED]
        more = f"\n  and {len(found.slices) - len(shown)} more" if len(shown) < len(found.slices) else ""
        sections.append(f"{on_slices(found)}\n{table([SLICE_HEADER, *map(slice_cells, shown)], '  ')}{more}")
    if found.trend:
        periods = [
            [one.start, f"{one.n:,}", f"{one.mean:.3g} ({one.low:.3g} to {one.high:.3g})"]
            for one in found.trend.periods
        ]
        sections.append(f"{on_trend(found.trend)}\n{table([['From', 'Rows', 'Mean'], *periods], '  ')}")
    sections.append(prefixed("Warning", found.warnings))
    return paragraphs(*sections)


def as_page(found: Diagnosis, task: str) -> str:
    return render_page(
        "diagnosis.html",
        found=found,
        task=task,
        headline=headline(found),
        overview=overview(found),
        modes=[(title, mode, figures(mode)) for title, mode in all_modes(found)],
        on_slices=on_slices(found),
        slices=[SLICE_HEADER, *map(slice_cells, found.slices)],
        on_trend=found.trend and on_trend(found.trend),
        trend=found.trend and _plot(found.trend),
    )


def _plot(trend: Trend) -> Plot:
    points = [
        Point(n, one.mean, f"{one.start}: {one.mean:.3g} on {several(one.n, 'row')}", (one.low, one.high))
        for n, one in enumerate(trend.periods)
    ]
    return series(points, [one.start for one in trend.periods], trend.column, "Mean score")
