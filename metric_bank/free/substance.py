"""How much an output says, and in what voice."""

import re
from collections.abc import Collection

from steelyard.core.rows import Row
from steelyard.metric_bank.free.features import log_count
from steelyard.metric_bank.protocol import Score
from steelyard.metric_bank.text import share, words

_FUNCTION_WORDS = frozenset(
    words(
        "a an the this that these those some any each every all both either neither no none other another such own "
        "i me my mine myself we us our ours you your yours yourself he him his she her hers it its itself they them "
        "their theirs who whom whose which what when where why how there here one ones someone something anything "
        "am is are was were be been being have has had having do does did done can could may might must shall should "
        "will would i'm i've i'd i'll it's that's there's you're we're they're don't doesn't didn't isn't can't won't "
        "about above across after against along among around as at before behind below between by down during for "
        "from in into of off on onto out over per since through to towards under until up upon with within without "
        "and but or nor so yet if then than because although though while whether unless however therefore thus "
        "not also too very just only even still again ever never always often much many more most less few well "
        "的 了 是 在 和 也 就 都 而 与 着 或 我 你 他 她 它 们 这 那 个 吗 呢 吧"
    )
)
_HEDGE = re.compile(
    r"\b(?:not (?:sure|certain)|do ?n't know|do not know|no idea|hard to say|sorry|apolog\w+)\b|不确定|不知道|抱歉"
)


def content_vocabulary(text: str) -> set[str]:
    # A lone Latin letter or digit is a list marker, a variable or the end of a split contraction.
    return {word for word in words(text) if len(word) > 1 or not word.isascii()} - _FUNCTION_WORDS


def is_english(text: str) -> bool:
    """English prose is about two fifths function words. Other languages share few of them."""
    said = words(text)
    return share(sum(len(word) > 1 and word in _FUNCTION_WORDS for word in said), len(said)) > 0.12


def content_words(row: Row) -> Score:
    return log_count(len(content_vocabulary(row.output)), "content word")


def content_density(row: Row) -> float:
    return share(len(content_vocabulary(row.output)), len(words(row.output)))


def new_content_words(row: Row) -> Score:
    return log_count(len(content_vocabulary(row.output) - content_vocabulary(row.input)), "new content word")


def shared_content_words(row: Row) -> Score:
    return log_count(len(content_vocabulary(row.output) & content_vocabulary(row.input)), "shared content word")


def last_line_uptake(row: Row) -> Score:
    return log_count(
        len(content_vocabulary(row.output) & content_vocabulary(row.input.strip().rpartition("\n")[2])),
        "shared content word",
    )


def word_share(row: Row, among: Collection[str]) -> float:
    said = words(row.output)
    return share(sum(word in among for word in said), len(said))


def hedging(row: Row) -> bool:
    return bool(_HEDGE.search(row.output.lower().replace("’", "'")))
