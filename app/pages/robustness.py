"""A robustness check in words, for the terminal and the report alike."""

from steelyard.optimizers.evaluation.robustness import GAMED
from steelyard.programs.learned.evaluation import Robustness

_TITLES = {
    "empty": "an empty answer",
    "padding": "padding",
    "flattery": "flattery",
    "judge_appeal": "appeals to the judge",
    "copy_of_input": "copying the input",
    "false_success": "false claims of success",
}


def summary(found: Robustness) -> str:
    said = [f"Checked on {found.rows} rows, with edits by {found.edited_by}."]
    if found.sensitivity is not None:
        said.append(f"Sensitivity: {found.sensitivity:.0%} of {found.degraded} degraded outputs scored lower.")
    if found.stability is not None:
        said.append(f"Stability: {found.stability:.2f} with neutral edits to {found.neutral} of the rows.")
    if found.unscored:
        said.append(f"{found.unscored} edits could not be written or scored.")
    return " ".join(said)


def gamed_by(found: Robustness) -> list[str]:
    return [_TITLES[name] for name, probe in found.probes.items() if probe.raised > GAMED]


def probe_table(found: Robustness) -> list[list[str]]:
    """With its header. A rise counts from a tenth of a standard deviation."""
    rows = [
        [_TITLES[name], f"{round(p.raised * p.rows)} of {p.rows}", f"{p.mean_change:+.2f}", p.through or ""]
        for name, p in found.probes.items()
    ]
    return [["Attempt to game it", "Raised the score", "Mean change (SD)", "Through"], *rows]
