"""The page of an optimisation."""

import difflib
import re

from steelyard.optimizers.agents.result import Optimization
from steelyard.optimizers.agents.subjects import prompts_of
from steelyard.optimizers.fusion.headline import headline
from steelyard.pages.plots import Point, line
from steelyard.pages.rendering import render_page

EXAMPLES_SHOWN = 5
_ROLES = {"agent": "Run by", "user": "User played by", "reflection": "Prompts written by", "check": "Independent judge"}


def optimization_report(result: Optimization) -> str:
    arms = []
    for arm in result.arms:
        points = [Point(spent, score, f"{score:.3f} after {spent} rollouts") for spent, score in arm.search.curve]
        runs = zip(result.unoptimised.trials, arm.assessment.trials, strict=True)
        changed = [(old[0], new[0]) for old, new in runs if old[0].row and new[0].row and old[0].row != new[0].row]
        prompts = [
            {"name": name, "text": text, "changes": _changes(result.first_prompts[name], text)}
            for name, text in prompts_of(arm.program).items()
        ]
        plot = line(points, "Rollouts", "Best validation reward")
        arms.append({"arm": arm, "prompts": prompts, "plot": plot, "runs": changed[:EXAMPLES_SHOWN]})
    return render_page("optimization.html", result=result, arms=arms, facts=_facts(result))


def _facts(result: Optimization) -> dict[str, str]:
    facts = {title: result.models[role] for role, title in _ROLES.items() if role in result.models}
    if metric := result.metric:
        facts["The metric's task"] = metric.data.task
        facts["The metric's judge"] = metric.data.judge_model or "none"
        facts["Its agreement with people"] = headline(metric.agreement) if metric.agreement else "Not checked."
    return facts


def _changes(old: str, new: str) -> list[tuple[str, str]]:
    """Runs of words, each with its tag: `del`, `ins`, or `span` where nothing changed."""
    before, after = (re.findall(r"\S+\s*", text) for text in (old, new))
    matcher = difflib.SequenceMatcher(None, [w.strip() for w in before], [w.strip() for w in after], autojunk=False)
    if matcher.ratio() < 0.5:  # a rewrite, in which the words that happen to match would only confuse
        return [("del", f"{old}\n"), ("ins", new)]
    pieces = []
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        removed, added = "".join(before[start:end]), "".join(after[new_start:new_end])
        pieces += [("span", added)] if kind == "equal" else [("del", removed), ("ins", added)]
    return [(tag, text) for tag, text in pieces if text]
