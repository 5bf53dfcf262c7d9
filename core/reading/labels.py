"""Labels as people write them, turned into numbers where higher is better."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from steelyard.core.errors import InputError
from steelyard.core.reading.cells import CellError, decoded, is_blank, is_prose
from steelyard.core.reading.notes import listed
from steelyard.core.reading.options import ReadOptions
from steelyard.core.rows import LabelKind

Written = str | float  # a label before its scale is known

_NO_LABEL = re.compile(r"|n/?a|n\.a\.?|nan|null|none|nil|<na>|[-–—?.]+|skip|skipped|tbd|todo|unrated|#[a-z/0 ]+[!?]?")
_DOWN = "👎|no|n|false|f|fail|failed|bad|down|thumbs down|thumb down|thumbsdown|dislike|disliked|negative|incorrect"
_DOWN += "|wrong|reject|rejected|unhelpful|not helpful|unacceptable|not ok|failure|❌|✗|✘|nein|non|falsch|faux|否"
_UP = "👍|yes|y|true|t|pass|passed|good|up|thumbs up|thumb up|thumbsup|like|liked|positive|correct|right|accept"
_UP += "|accepted|approve|approved|helpful|acceptable|success|✅|✓|✔|ja|oui|sí|wahr|vrai|是"
_MIDDLE = "neutral|ok|okay|fair|average|mixed|meh"
# Each scale lists its levels, worst first. The first scale that has every word of the data is used.
_SCALES = (
    (_DOWN, _UP),
    ("fail|failed|not ok|nok|ko", "ok|okay"),
    ("strongly disagree", "disagree", "neutral|neither agree nor disagree|undecided", "agree", "strongly agree"),
    (
        *("strongly disagree", "disagree", "somewhat disagree|slightly disagree", "neutral|neither agree nor disagree"),
        *("somewhat agree|slightly agree", "agree", "strongly agree"),
    ),
    (_DOWN, f"{_MIDDLE}|partial|partly|partially|partially correct|somewhat|maybe", _UP),
    ("very poor|very bad|terrible|awful", "poor|bad", f"{_MIDDLE}|acceptable", "good", "excellent|great"),
    ("very poor|very bad|terrible|awful", "poor|bad", f"{_MIDDLE}|acceptable", "good", "very good"),
    ("poor|bad", _MIDDLE, "good", "very good", "excellent"),
    ("very dissatisfied", "dissatisfied", "neutral", "satisfied", "very satisfied"),
    ("low", "medium", "high"),
)
_DIGITS = r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d{1,3})?"
_NUMBER = re.compile(
    rf"(?P<value>{_DIGITS}) ?(?:(?P<percent>%)|(?:/|out of|of) ?(?P<top>\d+(?:\.\d+)?))?"
    r"(?: ?(?:stars?|points?|pts)| ?[-–:=] ?[^\W\d][\D]*| ?\(\D+\))?"
)
_MONEY = re.compile(r"(us)?[$€£¥₹] ?[\d.,]+|[\d.,]+ ?([$€£¥₹]|usd|eur|gbp)")
_STARS = re.compile("([★⭐]*)☆*")
_EMOJI_MODIFIERS = dict.fromkeys([0xFE0F, 0x200B, 0xFEFF, *range(0x1F3FB, 0x1F400)])


class _Number(NamedTuple):
    value: float
    top: float | None = None  # the 5 of 4/5
    is_percent: bool = False


def written_labels(cell: Any) -> dict[int, Written]:
    """The labels in a cell, by position: none, one, or a list with one for each rater."""
    if is_prose(cell) or type(cell) is int:
        return {0: _written(cell)}
    value = decoded(cell)
    items = value if isinstance(value, list | tuple) else [value]
    return {at: _written(item) for at, item in enumerate(items) if not is_blank(item)}


def _written(value: Any) -> Written:
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= {"rating", "number"}:
        (value,) = value.values()  # as Label Studio's CSV has it
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return float(value) if value.bit_length() < 1000 else math.inf
    if isinstance(value, float | Decimal):
        return float(value)
    if hasattr(value, "isoformat"):
        raise CellError(
            f"the label is the date {value}. A spreadsheet turns 4/5 into one: format the column as text and retype it."
        )
    raise CellError(f"the label {listed([value])} is not a number or a word. Give the path to one with `label`.")


def plain_word(label: Written) -> str:
    if not isinstance(label, str):
        return repr(label).removesuffix(".0")
    text = unicodedata.normalize("NFKC", label).translate(_EMOJI_MODIFIERS).replace("−", "-").casefold()
    return " ".join(re.sub(r"(?<=[a-z])[_-](?=[a-z])", " ", text).removeprefix("'").split())


def means_unlabelled(label: Written) -> bool:
    return bool(_NO_LABEL.fullmatch(plain_word(label)))


def could_be_label(cell: Any) -> bool:
    try:
        words = [plain_word(label) for label in written_labels(cell).values()]
    except CellError:
        return False
    return all(_NO_LABEL.fullmatch(word) or _number(word) or _scale_of([word]) for word in words)


def read_score(cell: Any) -> float | None:
    """A number from a column of scores, or None where it is missing."""
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    labels = list(written_labels(cell).values())
    if not labels or means_unlabelled(labels[0]):
        return None
    word = plain_word(labels[0])
    number = _number({"true": "1", "false": "0"}.get(word, word))
    if number is None or len(labels) > 1:
        raise CellError(f"the score {listed([cell])} is not a number. Correct it or leave it blank.")
    return number.value / number.top if number.top else number.value


def _number(word: str) -> _Number | None:
    if stars := _STARS.fullmatch(word):
        return _Number(len(stars[1]))
    match = _NUMBER.fullmatch(word)
    if match is None or not math.isfinite(value := float(match["value"].replace(",", "."))):
        return None
    top = 100.0 if match["percent"] else float(match["top"]) if match["top"] else None
    return None if top == 0 else _Number(value, top, bool(match["percent"]))


def _scale_of(words: Sequence[str]) -> dict[str, float] | None:
    for levels in _SCALES:
        scale = _ranked([level.split("|") for level in levels])
        if all(word in scale for word in words):
            return scale
    return None


def _ranked(levels: Sequence[Sequence[str]]) -> dict[str, float]:
    """Two levels are thumbs, 0 and 1. More count from 1, as a rating scale does."""
    return {word: float(rank) for rank, words in enumerate(levels, 0 if len(levels) == 2 else 1) for word in words}


@dataclass(frozen=True)
class Scale:
    """The number for each label of one data set. A label that means 'not rated' has none."""

    values: Mapping[Written, float]
    kind: LabelKind | None

    @classmethod
    def fit(cls, places: Mapping[Written, str], options: ReadOptions) -> "Scale":
        """`places` has each distinct label, and where it first appears."""
        order = [plain_word(name) for name in options.label_order]
        words = {label: plain_word(label) for label in places}
        words = {label: word for label, word in words.items() if word in order or not _NO_LABEL.fullmatch(word)}
        if money := [label for label, word in words.items() if not order and _MONEY.fullmatch(word)]:
            raise InputError(
                f"{places[money[0]]}: the label {money[0]!r} is money. Name the ratings' column with `label`."
            )
        if options.skip_bad_labels:
            words = _readable(words, order)
        values = _in_given_order(words, order, places) if order else _on_usual_scale(words, places, options.decimal)
        distinct = set(values.values())
        if not distinct:
            return cls({}, None)
        if distinct <= {0, 1} or distinct <= {-1, 1}:
            up = {label: (value == 1) != options.lower_is_better for label, value in values.items()}
            return cls({label: float(is_up) for label, is_up in up.items()}, "thumbs")
        return cls({label: 0 - v if options.lower_is_better else v for label, v in values.items()}, "numeric")


def _readable(words: Mapping[Written, str], order: Sequence[str]) -> dict[Written, str]:
    """The labels of the scale that holds most of them."""
    numbers = {word for word in words.values() if _number(word)}
    usual = [_ranked([level.split("|") for level in levels]).keys() for levels in _SCALES]
    scales = [order] if order else [numbers, usual[0] | (numbers & {"-1", "0", "1"}), *usual]
    return max(({label: word for label, word in words.items() if word in scale} for scale in scales), key=len) or dict(
        words
    )


def _in_given_order(
    words: Mapping[Written, str], order: Sequence[str], places: Mapping[Written, str]
) -> dict[Written, float]:
    if len(order) < 2 or len(set(order)) < len(order):
        raise InputError("`label_order` needs two or more different labels, worst first, such as 'bad,fine,great'.")
    ranks = _ranked([[word] for word in order])
    if unknown := [label for label, word in words.items() if word not in ranks]:
        raise InputError(f"{places[unknown[0]]}: `label_order` lacks {listed(unknown)}. List them all, worst first.")
    return {label: ranks[word] for label, word in words.items()}


def _on_usual_scale(
    words: Mapping[Written, str], places: Mapping[Written, str], decimal: str | None
) -> dict[Written, float]:
    words = _without_thousands(words, places, decimal)
    numbers = {label: number for label, word in words.items() if (number := _number(word))}
    named = {label: word for label, word in words.items() if label not in numbers}
    values = _on_one_scale(numbers, places)
    if not named:
        return values
    scale = _scale_of(list(named.values()))
    if scale is not None and (not values or (set(scale.values()) == {0, 1} and set(values.values()) <= {-1, 0, 1})):
        return {label: float(v == 1) for label, v in values.items()} | {label: scale[w] for label, w in named.items()}
    if values:
        raise InputError(
            f"{places[next(iter(named))]}: the labels are numbers, except {listed(named)}. Correct those, or leave "
            "their rows unlabelled with `skip_bad_labels`."
        )
    odd = next((label for label, word in named.items() if not _scale_of([word])), next(iter(named)))
    raise InputError(
        f"{places[odd]}: the order of the labels {listed(dict.fromkeys(named.values()))} is not known. List them, "
        "worst first, with `label_order`, leave out stray ones with `skip_bad_labels`, or give another `label`."
    )


def _without_thousands(
    words: Mapping[Written, str], places: Mapping[Written, str], decimal: str | None
) -> Mapping[Written, str]:
    if decimal is not None:
        grouping = "," if decimal == "." else r"\."
        between_digits = re.compile(rf"(?<=\d){grouping}(?=\d{{3}}\b)")
        return {label: between_digits.sub("", w) if isinstance(label, str) else w for label, w in words.items()}
    with_comma = [label for label, word in words.items() if re.match(r"[+-]?\d*,\d", word)]
    if with_comma and all(re.match(r"[+-]?[1-9]\d{0,2},\d{3}\b", words[label]) for label in with_comma):
        raise InputError(
            f"{places[with_comma[0]]}: the comma in the label {with_comma[0]!r} could mark decimals or thousands. "
            "Give `decimal` the decimal mark: ',' or '.'."
        )
    return words


def _on_one_scale(numbers: Mapping[Written, _Number], places: Mapping[Written, str]) -> dict[Written, float]:
    """4/5 is 4 among other labels out of 5, and 80% is 0.8 as in a spreadsheet; with mixed tops, all are shares."""
    tops = {number.top for number in numbers.values() if number.top}
    above_one = [label for label, number in numbers.items() if number.top is None and number.value > 1]
    if len(tops) > 1 and above_one:
        raise InputError(
            f"{places[above_one[0]]}: the label {above_one[0]!r} could be out of {listed(map(plain_word, tops))}, "
            "as the others are. Write every label on one scale."
        )
    has_share = any(number.is_percent or (number.top is None and 0 < number.value < 1) for number in numbers.values())
    as_shares = len(tops) > 1 or (has_share and not above_one)
    return {label: n.value / n.top if as_shares and n.top else float(n.value) for label, n in numbers.items()}
