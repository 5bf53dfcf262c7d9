"""Which rated rows a judge and its teacher are shown, within a budget of tokens."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np
from scipy.stats import rankdata

from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.rows import Row
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.learning.labelled import fingerprint, judged_text
from steelyard.programs.judging.items import inert, render, shorten
from steelyard.programs.judging.judges import EXAMPLE_CHARS
from steelyard.programs.judging.label_scale import LabelScale

FEWEST_EXAMPLES = 6  # long rows are shortened so that this many fit
COMMENT_CHARS = 400
SHARED_SHARE = 5  # what all rows share takes at most one part in this many of the teacher's tokens
_BANDS = 5
_FRAME_TOKENS = 20  # an example's tags and rating


def for_judge(rows: Sequence[Row], tokens: int) -> list[tuple[Row, str]]:
    """Rows across the range of labels and from as many inputs as there are, each with its text."""
    return _fitting(_spread(rows), rows, tokens)


def for_teacher(rows: Sequence[Row], plain: Mapping[str, Score], scale: LabelScale, tokens: int) -> str:
    """The rows on which the raters and the `plain` judge, by `judged_text`, differ most, and others between them.

    Rows that do not fit are given as the judge's finding alone.
    """
    shared = _shared(rows, tokens // SHARED_SHARE)
    tokens -= estimate_tokens(shared)
    scores = [plain[judged_text(row)].value for row in rows]
    apart = np.abs(rankdata([row.label for row in rows]) - rankdata([0.5 if v is None else v for v in scores]))
    differing = [rows[place] for place in np.argsort(-apart, kind="stable")]
    mixed = chain.from_iterable(zip_longest(differing[::2], differing[1::2], _spread(rows)))
    ordered = list({id(row): row for row in mixed if row}.values())
    shown = _fitting(ordered, rows, tokens * 4 // 5 if any(row.messages for row in rows) else tokens)
    texts = [_with_verdicts(row, item, plain, scale) for row, item in shown]
    left, whole = tokens // 5, {id(row) for row, _ in shown}
    for row in (row for row in ordered if id(row) not in whole and plain[judged_text(row)].reason):
        text = _with_verdicts(row, "(not shown)", plain, scale)
        if (left := left - estimate_tokens(text)) >= 0:
            texts.append(text)
    return shared + "\n".join(["An example with no input answers the same input as the one before it.", *texts])


def comment_of(row: Row) -> str:
    return inert(shorten(" ".join(row.comment.split()), COMMENT_CHARS))


def _shared(rows: Sequence[Row], tokens: int) -> str:
    """The context or system prompt that every row has, such as a policy, which the examples leave out."""
    texts = [next(iter(found)) for found in (_contexts(rows), _prompts(rows)) if len(found) == 1]
    text = shorten(inert("\n\n".join(filter(None, texts))), 4 * tokens)
    return text and f"Every example also has this context:\n<context>\n{text}\n</context>\n"


def _contexts(rows: Sequence[Row]) -> set[str]:
    return {row.context for row in rows}


def _prompts(rows: Sequence[Row]) -> set[str]:
    return {"\n".join(turn.content for turn in row.messages if turn.role == "system") for row in rows}


def _with_verdicts(row: Row, item: str, plain: Mapping[str, Score], scale: LabelScale) -> str:
    judged = plain[judged_text(row)]
    lines = [item, f"<rating>Raters: {scale.said(scale.share(row.label or 0.0))}</rating>"]
    lines += [f"<comment>{comment_of(row)}</comment>"] if row.comment else []
    if judged.value is not None:
        given = scale.said(judged.value) if scale.kind == "numeric" else f"{100 * judged.value:.0f} of 100"
        lines.append(f"Judge: {given}. {inert(judged.reason)}".rstrip())
    return "\n".join(["<example>", *lines, "</example>"])


def _spread(rows: Sequence[Row]) -> list[Row]:
    """From each band of labels in turn, and within a band from the input that has been used least."""
    ranks = rankdata([row.label for row in rows], method="min") - 1
    bands = [
        sorted(
            (row for row, rank in zip(rows, ranks, strict=True) if rank * _BANDS // len(rows) == band), key=fingerprint
        )
        for band in range(_BANDS)
    ]
    used, order = Counter[str](), []
    while any(bands):
        for band in filter(None, bands):
            order.append(row := band.pop(min(range(len(band)), key=lambda place: used[band[place].group])))
            used[row.group] += 1
    return order


def _fitting(ordered: Sequence[Row], everyone: Sequence[Row], tokens: int) -> list[tuple[Row, str]]:
    """As many as fit, in that order of preference. A pair's sides go together, and one input is written once."""
    chars = max(EXAMPLE_CHARS, 4 * tokens // FEWEST_EXAMPLES)
    one_context, one_prompt = len(_contexts(everyone)) == 1, len(_prompts(everyone)) == 1
    by_input: dict[str, list[tuple[Row, str]]] = {}
    for first in ordered:
        key = (first.pair or judged_text(first)) if first.messages else judged_text(replace(first, output=""))
        together = [row for row in everyone if row.pair == first.pair] if first.pair else [first]
        shown, added = by_input.get(key, []), list[tuple[Row, str]]()
        if any(row is first for row, _ in shown):
            continue
        for row in together:
            # The row being judged brings its own copy of whatever every row shares.
            turns = tuple(turn for turn in row.messages if turn.role != "system" or not one_prompt)
            bare = replace(row, context="" if one_context else row.context, messages=turns)
            repeat = bool(shown or added) and not row.messages
            added.append((row, render(bare, chars, cut_output=True, output_only=repeat, numbered=True).text))
        if (cost := sum(_FRAME_TOKENS + estimate_tokens(item + comment_of(row)) for row, item in added)) <= tokens:
            tokens -= cost
            by_input[key] = [*shown, *added]
    # In no order of label, which a judge might read as a trend.
    return [each for shown in sorted(by_input.values(), key=lambda shown: fingerprint(shown[0][0])) for each in shown]
