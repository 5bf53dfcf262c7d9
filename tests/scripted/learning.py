"""Replies to the prompts of `steelyard learn`."""

import json
import re

from scripted.exchange import chance

GOOD_WORDS = ("please", "sorry", "thanks", "because", "will")
BAD_WORDS = ("whatever", "stupid", "never", "nothing")
QUALITIES = (
    *("meaning kept", "easy words", "natural flow", "direct answer", "polite tone", "no invention", "right length"),
    *(
        "clear structure",
        "useful detail",
        "correct grammar",
        "key facts",
        "next steps",
        "reader fit",
        "focus",
        "polish",
    ),
)
GUIDELINES = (
    "Raters reward an apology and a promise of what will happen next, by about one point each.",
    "They take two points off any reply that is dismissive or insulting, however correct it is.",
    "They forgive a reply that leaves out details, as long as it answers what was asked.",
    "A typical reply gets the middle of the scale, and only a flawless one gets the top.",
)


def between(tag, text):
    """The last field of that name."""
    return (re.findall(rf"<{tag}>\n(.*?)\n</{tag}>", text, re.DOTALL) or [""])[-1]


def criteria_in(asked):
    return re.findall(r"^- (\w+): ", between("criteria", asked.text), re.MULTILINE)


def judged_text(asked):
    item = between("item", asked.text)
    return "\n".join(re.findall(r'<(?:output|turn role="assistant")>\n(.*?)\n</(?:output|turn)>', item, re.DOTALL))


def quality(text, criterion):
    """From 0 to 1: the scripted judge likes some words and dislikes others, and each criterion adds its own noise."""
    words = re.findall(r"\w+", text.lower())
    liking = sum(word in words for word in GOOD_WORDS) - sum(word in words for word in BAD_WORDS)
    return min(1.0, max(0.0, 0.45 + 0.15 * liking + 0.5 * (chance(text, criterion) - 0.5)))


def verdicts(asked, rate=quality):
    """The reply to a judge's prompt as a dict, for tests to damage."""
    low, high = map(int, re.search(r"from (\d+) \(worst.*? to (\d+) \(best", asked.text).groups())
    names, text = criteria_in(asked), judged_text(asked)
    scores = {name: round(low + (high - low) * rate(text, name)) for name in names}
    if '"check"' in asked.text:
        check = "Scripted remark: the output answers the question, but its wording is rough in places (guideline 2)."
        faults = [name for name in names[1:] if scores[name] < low + 0.3 * (high - low)][:2]
        return {"check": check, "scores": scores, "reasons": dict.fromkeys(faults, "Scripted remark on a fault.")}
    if most := re.search(r"each of the (\d+) that matter", asked.text):
        names = sorted(names, key=scores.get)[: int(most[1])]
    return {
        "scores": scores,
        "reasons": {name: f"Scripted remark on how the output handles {name.split('_')[0]}." for name in names},
    }


def is_judging(asked):
    return "<item>" in asked.text and bool(criteria_in(asked)) and "(worst" in asked.text


def judge(asked):
    return json.dumps(verdicts(asked), ensure_ascii=False) if is_judging(asked) else None


def is_teaching(asked):
    return 'nothing else: {"guidelines": [' in asked.text


def teach(asked):
    return json.dumps({"guidelines": GUIDELINES}) if is_teaching(asked) else None


def propose(asked):
    if 'nothing else: {"criteria": [' not in asked.text:
        return None
    count, rubrics = int(between("count", asked.text)), '"levels"' in asked.text
    criteria = []
    for name in (QUALITIES[::-1] if rubrics else QUALITIES)[:count]:
        criterion = {
            "name": name,
            "question": f"Does the output do well on {name} for this task?",
            "why": f"The raters gave their best marks to outputs that showed {name}.",
            "limitation": f"It looks only at {name}, and misses everything else.",
        }
        levels = [f"The output shows {degree} sign of {name}." for degree in ("no", "little", "some", "much", "every")]
        criteria.append({**criterion, "levels": levels} if rubrics else criterion)
    return json.dumps({"criteria": criteria})


def select(asked):
    if 'nothing else: {"names": [' not in asked.text:
        return None
    names = [card.partition(": ")[0] for card in between("cards", asked.text).split("\n\n")]
    return json.dumps({"names": names[: int(between("count", asked.text))]})
