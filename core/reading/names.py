"""The usual names of columns. For each role, a column of an earlier tier hides those of later ones."""

import re
from functools import lru_cache

from steelyard.core.reading.cells import plain_name

_NOT_THE_OUTPUT = "expected|gold|golden|reference|ref|correct|true|truth|ideal|target|best|incorrect|rejected|chosen"
_NOT_A_PERSON = "llm|judge|auto|model|ai|gpt[^_]*|predicted|pred|metric|machine|original|max|min|z|confidence"
_NOT_A_PERSON += "|bleu|rouge[^_]*|bert|f1|similarity|retrieval|system|evaluator"
_LABEL = "label|rating|score|thumbs?|grade|reward|verdict|vote|stars"
_RATER = "rater|annotator|worker|reviewer|labell?er|grader"
_OUTPUT = "output|response|answer|completion|generation|prediction|reply"
_TEXT = f"({_OUTPUT}|summary|text|option|candidate|conversation|messages|trajectory)"
_SIDE = f"(model_)?{_TEXT}_?"
_WINNER = "chosen|preferred|accepted|winner|winning|better|good"
_LOSER = "rejected|(non_?|not_|dis|un|less_)preferred|loser|losing|worse|bad"
_WINS, _ONE = "(is_)?(winner|wins?|won|better|preferred)", f"((model|{_TEXT})_?[ab12]|[ab])"
_WINNER_FLAG = re.compile(f"{_WINS}_{_ONE}|{_ONE}_{_WINS}|((winner|is)_)?(tie|draw)")  # a column of 0 and 1 for a side

_TIERS = {
    "input": (
        "input|prompt|question|query|instruction|request|(user|customer)_(input|prompt|question|query|message)",
        "inputs|prompts|questions|(?!system_)(.+_)(input|prompt|question|query)|(input|prompt|question|query)_text",
        "source|source_text|src|original|article|problem|user|message|history|dialogue|conversation|text",
    ),
    "output": (
        f"((model|system|llm|ai|bot|assistant|generated|actual)_)?({_OUTPUT})",
        rf"({_OUTPUT})(s|_text)|generated_text|(?!(.+_)?({_NOT_THE_OUTPUT})_).+_({_OUTPUT})",
        "summary|translation|simplification|hypothesis|candidate|assistant",
        "text",
    ),
    "context": ("(retrieved_|retrieval_)?(contexts?|documents|docs|passages|chunks)", "document|passage|knowledge"),
    "references": (
        "references?|ground_truths?|(expected|reference|gold|golden|ideal|correct)_(output|answer|response|summary)s?",
        "expected|gold|ideal|targets?",
    ),
    "messages": ("messages|conversations?|transcript|traj|trajectory|chat|dialog|dialogue|turns",),
    "label": (
        f"((human|user|my|overall|gold)_)?({_LABEL})|thumbs_up(_down)?",
        f"(?!(.+_)?({_NOT_A_PERSON})_).+_({_LABEL})|({_LABEL}|rater|annotator)_?[0-9]+|({_LABEL})_[0-9]+_(to_)?[0-9]+",
        "(human_|user_)?(feedback|annotation|judge?ment)|labels|ratings|scores|votes|human|quality|overall"
        "|(is_)?(correct|good|helpful|acceptable)|pass|passed|pass_fail|success|liked",
    ),
    "comment": (
        "((human|user|rater|reviewer|annotator)_)?comments?",
        "((human|user|rater|reviewer|annotator)_)?(notes?|remarks?)",
        "((human|user|rater)_)?feedback(_text)?|critique|justification|reason",
    ),
    "rater": (f"({_RATER})_?id", f"({_RATER})s?|(rated|annotated|labell?ed|reviewed)_by", f"({_RATER})_(name|email)"),
    "group": ("group", "group_id", "conversation_id", "task_id", "thread_id", "session_id"),
    "id": ("id", "(row|example|sample|item|record)_id", "uuid|uid|idx|hitid"),
    "a": (f"chosen|chosen_response|a|{_SIDE}[a1]", f"({_TEXT}_)?({_WINNER})(_{_TEXT})?"),
    "b": (f"rejected|rejected_response|b|{_SIDE}[b2]", f"({_TEXT}_)?({_LOSER})(_{_TEXT})?"),
    "preferred": (
        "((human|overall|user)_)?(preferred|preference|winner|better|choice)",
        "label|vote|verdict",
        _WINNER_FLAG.pattern,
        "(rater|annotator|vote)_?[0-9]+",
    ),
}
_PATTERNS = {role: tuple(map(re.compile, tiers)) for role, tiers in _TIERS.items()}
ROLES = tuple(_TIERS)


def bare_name(column: str) -> str:
    """Without a bracketed suffix, or the prefix that Mechanical Turk gives a column."""
    return plain_name(re.sub(r"^(Input|Answer)\.|\s*[(\[].*[)\]]\s*$", "", column)) if len(column) < 80 else ""


@lru_cache(maxsize=8192)
def tier(role: str, column: str) -> int | None:
    """How usual this name is for the role: 0 is most, and None is not at all. 'Rating (1-5)' counts as 'rating'."""
    name = bare_name(column)
    return next((rank for rank, pattern in enumerate(_PATTERNS[role]) if pattern.fullmatch(name)), None)


def is_winner_first(a_column: str | None) -> bool:
    return bool(re.match(f"({_TEXT}_)?({_WINNER})", plain_name(a_column or "")))


@lru_cache(maxsize=256)
def side_flagged(column: str) -> str | None:
    """The side that a column such as 'winner_model_a' marks as the better one."""
    if not _WINNER_FLAG.fullmatch(name := bare_name(column)):
        return None
    return {"a": "a", "1": "a", "b": "b", "2": "b"}.get(re.sub(f"_?{_WINS}_?", "", name)[-1], "tie")


def is_usual(column: str) -> bool:
    return any(tier(role, column) is not None for role in ROLES if role not in ("a", "b"))
