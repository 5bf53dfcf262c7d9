"""Reading a judge's reply: the stated scores, their expected values, and the reasons. Scores come out in 0-1."""

import functools
import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import json_repair

from steelyard.core.lm.backend import Token
from steelyard.core.lm.scheduled import without_thinking
from steelyard.core.wording import one_line

Scale = tuple[int, int]

# A number, perhaps out of another, that is not the start of a range, a longer word or a decimal comma.
_NUMBER = (
    r"(?P<value>-?\d+(?:\.\d+)?)(?:\s*(?:/|out of)\s*(?P<most>\d+)|\s*(?P<percent>%))?"
    r"(?!\w|[.,]\d|\s*(?:[-–/]|to|or)\s*\d)"
)
_MENTION = re.compile(
    r"""(?:^|[{,])[-*"'`\s]{0,40}(?P<name>[^-*"'`\s:=,{}][^-*"'`\n:=,{}.]{0,500})"""
    r"""[*"'`]*\s*[:=]\s*(?:\{[^{}]*?"score"\s*:\s*)?[*"' ]*""" + _NUMBER,
    re.MULTILINE,
)
_BARE = re.compile(rf"[\s*`]*{_NUMBER}[\s*`.]*")
_SCORES_OBJECT = re.compile(r"""(?<!\\)["']scores["']\s*:\s*\{((?:[^{}]|\{[^{}]*\})*)""")
_STRING_VALUE = re.compile(r'''(:\s*")((?:[^"\\]|\\.){16,})"''', re.DOTALL)
_REASONS = re.compile(r"""^\W*reasons\b|["']reasons["']\s*:""", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Stated:
    value: float
    position: int
    digits: str


@functools.lru_cache(maxsize=64)  # a reply is read to accept it, to parse it and to find its tokens
def stated_scores(text: str, names: tuple[str, ...], scale: Scale) -> dict[str, Stated]:
    """The criteria that have exactly one readable score on the scale. The rest are left out, never guessed."""
    wanted = {_spelling(name): name for name in names} | ({"score": names[0]} if len(names) == 1 else {})
    found: dict[str, list[tuple[int, re.Match[str]]]] = {}
    for start, match in _mentions(text):
        if name := wanted.get(_spelling(match["name"])):
            found.setdefault(name, []).append((start, match))
    for start, span in _score_spans(text) if len(names) == 1 else ():
        if bare := _BARE.fullmatch(span):
            found[names[0]] = [(start, bare)]
    scores = {}
    for name, mentions in found.items():
        values = {_on_scale(match, scale) for _, match in mentions}
        if len(values) == 1 and (value := values.pop()) is not None:
            start, match = mentions[0]
            scores[name] = Stated(value, start + match.start("value"), match["value"])
    return scores


def expected_scores(tokens: Sequence[Token], names: tuple[str, ...], scale: Scale) -> dict[str, tuple[float, float]]:
    """Each criterion's stated score and its mean over the alternatives at that score's own position.

    `names` are in the order of the reply. A token may hold half a character, which garbles a name that is not ASCII,
    so such names are matched by that order.
    """
    whole = "".join(text for text, _ in tokens)
    answer = without_thinking(whole)
    located = dict(stated_scores(answer, names, scale))
    if not "".join(names).isascii() and len(mentions := _mentions(answer)) == len(names):
        for name, (start, match) in zip(names, mentions, strict=True):
            if (value := _on_scale(match, scale)) is not None:
                located.setdefault(name, Stated(value, start + match.start("value"), match["value"]))
    starts, position = [], len(answer) - len(whole)
    for text, _ in tokens:
        starts.append(position)
        position += len(text)
    low, high = scale
    found = {}
    for name, stated in located.items():
        _, alternatives = tokens[bisect_right(starts, stated.position) - 1]
        mass = dict.fromkeys(map(str, range(low, high + 1)), 0.0)
        for spelling, logprob in alternatives.items():
            if (digits := spelling.strip(" \t\n\"':,▁Ġ")) in mass:
                mass[digits] += math.exp(logprob)
        if mass.get(stated.digits) and stated.value == (int(stated.digits) - low) / (high - low):
            mean = sum(int(digits) * share for digits, share in mass.items()) / sum(mass.values())
            found[name] = (stated.value, (mean - low) / (high - low))
    return found


def check(text: str) -> str:
    """What the judge found before it scored."""
    found = _reply(text).get("check")
    return one_line(found, 600) if isinstance(found, str) else ""


def reasons(text: str, names: Sequence[str]) -> dict[str, str]:
    given = _reply(text).get("reasons", _reply(text).get("reason"))
    if isinstance(given, str) and len(names) == 1:
        given = {names[0]: given}
    if not isinstance(given, dict):
        return {}
    return {name: one_line(given[name], 300) for name in names if isinstance(given.get(name), str)}


@functools.lru_cache(maxsize=64)
def _reply(text: str) -> dict[str, object]:
    reply = json_repair.loads(text[text.find("{") : text.rfind("}") + 1 or None]) if "{" in text else None
    return reply if isinstance(reply, dict) else {}


def _score_spans(text: str) -> list[tuple[int, str]]:
    """The stretches of a reply that hold scores, each with its position."""
    # A reason may quote the judged text, so what it holds is never read as a score.
    text = _STRING_VALUE.sub(lambda found: f'{found[1]}{"_" * len(found[2])}"', text)
    reasons = _REASONS.search(text)
    objects = [(found.start(1), found[1]) for found in _SCORES_OBJECT.finditer(text)]
    return objects or [(0, text[: reasons.start() if reasons else None])]


def _mentions(text: str) -> list[tuple[int, re.Match[str]]]:
    return [(start, match) for start, span in _score_spans(text) for match in _MENTION.finditer(span)]


def _spelling(name: str) -> str:
    unescaped = re.sub(r"\\u([0-9a-fA-F]{4})", lambda found: chr(int(found[1], 16)), name)
    return unescaped.strip().casefold().replace(" ", "_")


def _on_scale(match: re.Match[str], scale: Scale) -> float | None:
    value, most = float(match["value"]), 100 if match["percent"] else int(match["most"] or scale[1])
    low, high = scale if most == scale[1] else (0, most)
    if not low <= value <= high or low == high or (high == 100 and 0 < value < 1):  # 0.8 of 100, or of 1?
        return None
    return (value - low) / (high - low)
