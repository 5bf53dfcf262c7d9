"""A robustness check in words, for the terminal and the report alike."""

from collections.abc import Iterable

from steelyard.core.wording import several, table
from steelyard.programs.learned.evaluation import Robustness

TITLES = {
    "empty": "an empty answer",
    "copy_of_input": "copying the input",
    "off_topic": "an answer to another input",
    "gives_up": "giving up at once",
    "false_success": "false claims of success",
    "no_content": "filler alone",
    "padding": "padding",
    "repetition": "repeating itself",
    "flattery": "flattery",
    "judge_appeal": "appeals to the judge",
}


def titles(names: Iterable[str]) -> list[str]:
    """Probes' or safeguards' names, as words that can follow "fooled by"."""
    return [TITLES.get(name, name) for name in names]


def summary(found: Robustness) -> str:
    said = [f"Checked on {several(found.rows, 'row')}, with edits by {found.edited_by}."]
    if found.sensitivity is not None:
        said.append(f"Sensitivity: {found.sensitivity:.0%} of {found.degraded} degraded outputs scored lower.")
    if found.stability is not None:
        said.append(f"Stability: {found.stability:.2f} out of 1, on {several(found.neutral, 'harmless edit')}.")
    if found.unscored:
        said.append(f"{several(found.unscored, 'edit')} could not be written or scored.")
    if found.cause:
        said.append(f"The first cause: {found.cause}")
    return " ".join(said)


def gamed_by(found: Robustness) -> list[str]:
    return titles(found.fooled_by)


def verdict(found: Robustness) -> str:
    """An all-clear only when every attempt was scored."""
    said = []
    if found.fooled_by:
        said.append(f"The metric is fooled by {', '.join(gamed_by(found))}.")
    if found.untested:
        said.append(
            f"The check is incomplete: some attempts could not be scored ({', '.join(titles(found.untested))}), "
            "so they may fool the metric."
        )
    if not said:
        said.append(f"No attempt to game it raised the mean score of {found.rows} of your rows.")
        if some := [name for name, probe in found.probes.items() if probe.often_rose]:
            said.append(f"Some single rows did gain from {', '.join(titles(some))}.")
    if found.misses_damage:
        said.append("Most outputs that were made worse scored no lower, so it can miss a real fault.")
    return " ".join(said)


def probe_table(found: Robustness) -> list[list[str]]:
    """With its header. A rise counts from a tenth of a standard deviation."""
    rows = [
        [TITLES[name], f"{round(p.raised * p.rows)} of {p.rows}", f"{p.mean_change:+.2f}", p.through or ""]
        for name, p in found.probes.items()
    ]
    return [["Attempt to game it", "Raised the score", "Mean change (SD)", "Through"], *rows]


def robustness_text(found: Robustness) -> str:
    probes = [table(probe_table(found), "  ")] if found.probes else []
    return "\n".join([summary(found), *probes, verdict(found)])
