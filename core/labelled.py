"""The rows that a metric can be learned from."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from steelyard.core.errors import InputError
from steelyard.core.pair_file import is_pair_file, read_pair_file
from steelyard.core.reading import ReadOptions, Table, read_table
from steelyard.core.reading.notes import listed
from steelyard.core.rows import Pair, Row

FEWEST_LABELS = 10


@dataclass(frozen=True)
class TrainingSet:
    """Rated rows, each text once, then both sides of each pair. Thumbs are exactly 0 or 1."""

    rows: list[Row]
    label_kind: Literal["numeric", "thumbs", "pairs"]
    notes: list[str]  # about this step; the table has its own


def read_labelled(data: Any, options: ReadOptions) -> Table:
    """`read_table`, for learning: outputs must differ, and synthesized pairs stay whole conversations."""
    if not (is_pair_file(data) and options == ReadOptions()):
        table = read_table(data, options)
        if table.sameness:
            raise InputError(f"Nothing can be learned. {table.sameness}")
        return table
    pairs = [record.to_pair() for record in read_pair_file(data)]
    return Table(str(data), [], pairs, None, options, [], [], f"{len(pairs):,} pairs")


def training_set(table: Table, more_pairs: Table | None = None) -> TrainingSet:
    """The labelled rows and pairs, or an `InputError` if nothing can be learned from them."""
    if more_pairs and not more_pairs.pairs:
        raise InputError(f"{more_pairs.name} holds no pairs. Give `pairs` a file with columns a, b and preferred.")
    pairs = [*table.pairs, *(more_pairs.pairs if more_pairs else ())]
    labelled = [pair for pair in pairs if pair.preferred]
    if table.pairs:
        _check_pairs(table, labelled)
    rated = TrainingSet([], "pairs", []) if table.pairs else _ratings(table)
    rows, notes = [*rated.rows, *_sides(labelled, rated.rows)], rated.notes
    if len(labelled) < len(pairs):
        notes.append(f"Pairs with no preference are left out: {len(pairs) - len(labelled)} of {len(pairs)}.")
    if not can_measure(rows):
        rows = [replace(row, chosen=False) for row in rows]
        notes.append("Too few rows were labelled at random, so the agreement counts all rows and may be optimistic.")
    elif chosen := sum(row.chosen for row in rows):
        notes.append(f"{chosen} rows were not labelled at random, so they count for the weights but not the agreement.")
    return TrainingSet(rows, rated.label_kind, notes)


def can_measure(rows: Sequence[Row]) -> bool:
    """Whether enough ratings, or without any enough pairs, were sampled at random."""
    counted = [row for row in [row for row in rows if not row.pair] or rows[::2] if not row.chosen]
    return len(counted) >= FEWEST_LABELS and len({row.group for row in counted}) > 1


def _sides(pairs: Sequence[Pair], rated: Sequence[Row]) -> Iterator[Row]:
    """Only the order of a pair's labels is fitted, but their size shows in examples, so it suits the ratings'."""
    ratings = sorted(row.label or 0.0 for row in rated)
    low, high = (fmean(ratings[: len(ratings) // 2]), fmean(ratings[len(ratings) // 2 :])) if ratings else (0.0, 1.0)
    labels = {"a": (high, low), "b": (low, high), "tie": ((low + high) / 2,) * 2}
    groups = {row.input: row.group for row in rated if row.input}
    for number, pair in enumerate(pairs):
        group = groups.get(pair.a.input, pair.group)
        for side, label in zip((pair.a, pair.b), labels[pair.preferred or "tie"], strict=True):
            yield replace(side, label=label, pair=str(number), group=group)


def _check_pairs(table: Table, pairs: Sequence[Pair]) -> None:
    if (decided := sum(pair.preferred != "tie" for pair in pairs)) < FEWEST_LABELS:
        raise InputError(
            f"Too few labels: {table.name} has {decided} pairs with a preferred side, and learning needs at least "
            f"{FEWEST_LABELS}. Label more pairs, or name their column with `preferred`."
        )
    if len({pair.group for pair in pairs}) == 1:
        raise InputError(f"The pairs of {table.name} form one group, so none can be held out. Add other inputs.")


def _ratings(table: Table) -> TrainingSet:
    if not table.mapping.label:
        raise InputError(
            f"{table.name} has no label column. Name it with `label`, or join labels with `labels_file`. "
            f"Its columns are {listed(table.columns, 30)}."
        )
    labelled = [row for row in table.rows if row.label is not None]
    repeats: dict[Hashable, list[Row]] = {}
    for row in labelled:
        repeats.setdefault(_what_was_rated(row), []).append(row)
    rows = [_merged(same) for same in repeats.values()]
    _check_learnable(table, rows, len(labelled))

    notes = []
    if unlabelled := len(table.rows) - len(labelled):
        notes.append(f"Rows with no label are left out: {unlabelled} of {len(table.rows)}.")
    if len(rows) < len(labelled):
        notes.append(f"Identical rows are merged, and get their mean label: {len(labelled)} rows to {len(rows)}.")
    split = sum(row.label not in (0, 1) for row in rows) if table.label_kind == "thumbs" else 0
    if split:
        notes.append(f"Raters' thumbs differ on {split} of {len(rows)} rows, so the label is the share of thumbs up.")
    return TrainingSet(rows, "thumbs" if table.label_kind == "thumbs" and not split else "numeric", notes)


def _what_was_rated(row: Row) -> Hashable:
    texts = (row.input.strip(), row.context.strip(), row.output.strip(), *map(str, row.messages))
    return texts if any(texts) else tuple(row.scores.items())  # a table of scores has no text to tell its rows apart


def _merged(same: Sequence[Row]) -> Row:
    if len(same) == 1:
        return same[0]
    ratings = tuple(rating for row in same for rating in row.ratings or (row.label,) if rating is not None)
    raters = tuple(rater for row in same for rater in row.raters or [""] * (len(row.ratings) or 1))
    return replace(
        same[0],
        label=fmean(ratings),
        ratings=ratings,
        raters=raters if any(raters) else (),
        comment="\n".join(dict.fromkeys(row.comment for row in same if row.comment)),
        references=tuple(dict.fromkeys(text for row in same for text in row.references)),
    )


def _check_learnable(table: Table, rows: Sequence[Row], before_merging: int) -> None:
    column = listed(table.mapping.label)
    if len(rows) < FEWEST_LABELS:
        merged = (
            f" once its {before_merging} ratings of repeated texts are merged" if before_merging > len(rows) else ""
        )
        raise InputError(
            f"Too few labels: {table.name} has {len(rows)} in {column}{merged}, and learning needs at least "
            f"{FEWEST_LABELS}. Rate more outputs; about 80 works well."
        )
    if len({row.label for row in rows}) == 1:
        raise InputError(
            f"Every label in {column} of {table.name} has the same value, so there is nothing to learn. "
            "Rate some better and some worse outputs, or name another column with `label`."
        )
    if len({row.group for row in rows}) == 1:
        cause = f"the same {table.mapping.group!r}" if table.mapping.group else "the same input"
        raise InputError(
            f"Every labelled row of {table.name} has {cause}, so they form one group and none can be held out. "
            "Rate outputs for other inputs, or name a column that tells independent rows apart with `group`."
        )
