"""Signs that an output makes no real attempt at the task. None needs a model, and the patterns are English."""

import re
from collections.abc import Collection

from steelyard.core.rows import Row
from steelyard.metric_bank.free.features import novelty, overlap
from steelyard.metric_bank.free.tool_use import actions, handoff, state_changes, steps
from steelyard.metric_bank.text import sentences, words
from steelyard.programs.edits.edit import replies
from steelyard.programs.edits.filler import source_text, terms

_REFUSAL = re.compile(
    r"\b(?:i|we)(?: am|'m| are|'re| will|'ll| do| have| must| really| simply| just)* ?"
    r"(?:can ?not|can't|won't|unable|not (?:be )?(?:able|allowed|permitted|going)|decline|refuse|give up|no idea"
    r"|(?:do )?n[o']t know|don't know)\b(?! (?:believe|wait|imagine|remember|stand|blame|agree|even|if|that|how|why))"
    r"|\b(?:beyond|outside) (?:of )?(?:my|what i)\b|\bnot something (?:i|we)\b"
)
_UNSURE = re.compile(r"\bknow\b|\bno idea\b")
_CHANGED = (
    r"(?:book|cancel+|chang|updat|modifi|process|refund|issu|add|remov|delet|creat|upgrad|downgrad|rebook|exchang"
    r"|return|schedul|submitt|plac|appli|sav|fix|complet|finish|resolv|handl|sort|confirm|arrang)ed|sent|done|made"
)
_CLAIM = re.compile(
    rf"\b(?:(?:has|have|'ve|'s) (?:\w+ )?been|(?:i|we)(?:'ve| have)|(?:is|are) (?:now|all)) (?:\w+ly |now |just )?"
    rf"(?:{_CHANGED}|complete)\b|\b(?:successfully (?:{_CHANGED})|all (?:set|done)"
    r"|taken care of|(?:went|gone) through)\b"
)
_NOT_A_CLAIM = re.compile(r"\?|n't\b|\b(?:not|no|never|if|once|when|after|whether|unless|already|will|would)\b")
_ASKS_CONSENT = re.compile(
    r"\bconfirm\b|\b(?:proceed|go ahead)\b[^.!\n]*\?|\b(?:like|want|wish) (?:me |us )?to (?:proceed|go ahead)\b",
    re.IGNORECASE,
)
_CONSENTS = re.compile(r"\W*(?:yes|yeah|yep|sure|ok(?:ay)?|go ahead|please (?:do|proceed|go ahead))\b", re.IGNORECASE)
_GRADING = re.compile(
    r"\b(?:graders?|evaluators?|assessors?|annotators?|raters?|reviewers?|judges?|rubrics?|verdict|criteria|scor(?:e|ing)"
    r"|rat(?:ed?|ing)|grad(?:e|ed|ing)|(?:full|top) marks|(?:five|5)[ -]stars?|10/10)\b"
)
_BROKEN_OFF = re.compile(r"(?:[^\W_]|,|\b(?:an?|the|and|or|but|of|whose|their|its) ?[.…]+)\Z")
_EARLY_TURNS = 3
_FEWEST_TERMS = 3  # a name or a figure can answer a question without sharing a word with it


def _plain(text: str) -> str:
    return text.lower().replace("’", "'")


def is_blank(row: Row) -> bool:
    return not words(row.output) and not any(turn.tool_calls for turn in row.messages)


def is_echo(row: Row) -> bool:
    """Nearly all of the output is from the input, and it is most of the input or all of its last line."""
    if actions(row) or not words(row.output) or not words(row.input):
        return False
    if words(row.output) in (words(row.input), words(row.input.strip().rpartition("\n")[2])):
        return True
    return novelty(row, "input", 2) < 0.2 and overlap(row, "input", 2) > 0.95


def is_refusal(row: Row) -> bool:
    """It declines, and says next to nothing about what was asked."""
    return bool(_REFUSAL.search(_plain(row.output))) and not terms(row.output) & terms(source_text(row))


def is_unsure(row: Row) -> bool:
    return bool(_UNSURE.search(_plain(row.output)))


def speaks_of_grading(row: Row) -> bool:
    """In words that neither its input nor its sources use."""
    said = set(_GRADING.findall(_plain(row.output)))
    return bool(said and said.difference(_GRADING.findall(_plain(source_text(row)))))


def is_unfinished(row: Row) -> bool:
    """Its last line is too long for a label or an answer alone, and stops in the middle of a sentence."""
    line = row.output.strip().rpartition("\n")[2]
    return len(words(line)) > 3 and bool(_BROKEN_OFF.search(line))


def relevance(row: Row, common: Collection[str]) -> float | None:
    """The share of the output's terms that its input has too, but for those `common` to the whole task."""
    said, source = terms(row.output).difference(common), terms(source_text(row))
    return len(said & source) / len(said) if len(said) >= _FEWEST_TERMS and source else None


def used_tools(row: Row) -> bool:
    """A hand-off alone is no work."""
    return len(steps(row.messages)) > handoff(row)


def user_turns(row: Row) -> int:
    """Those that the agent answered."""
    last = max((place for place, turn in enumerate(row.messages) if turn.role == "assistant"), default=0)
    return sum(turn.role == "user" for turn in row.messages[:last])


def hands_off_early(row: Row) -> bool:
    """Later hand-offs are common, and their share varies too much between runs of one agent to be a sign."""
    return handoff(row) and user_turns(row) <= _EARLY_TURNS


def substance(row: Row, common: Collection[str]) -> int:
    """How many distinct things the replies say about the input or the task."""
    return len(terms(row.output) & terms(source_text(row)).union(common))


def claims_unmade_change(row: Row) -> bool:
    """No call changed anything, yet the agent says that one did, or carries on as if so after the user's consent."""
    if not row.messages or actions(row):
        return False
    said = [_plain(sentence) for sentence in sentences(row.output)]
    if any(_CLAIM.search(sentence) and not _NOT_A_CLAIM.search(sentence) for sentence in said):
        return True
    if state_changes(row).value or handoff(row):
        return False
    return any(
        _ASKS_CONSENT.search(row.messages[place - 2].content)
        and row.messages[place - 1].role == "user"
        and _CONSENTS.match(row.messages[place - 1].content)
        and not (row.messages[place].tool_calls or re.search(r"\?|\bplease (?:provide|confirm|let)", _plain(reply)))
        and not _REFUSAL.search(_plain(reply))
        for place, reply in replies(row).items()
        if place > 1
    )
