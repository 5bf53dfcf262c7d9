"""An agreement, in plain words."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from steelyard.core.stats.arrays import Floats
from steelyard.programs.learned.evaluation import UNCHECKED, Agreement, CurvePoint, Evaluation

BASELINE_TITLES = {
    "length": "length alone",
    "plain_judge": "one plain LM judge",
    "best_single": "the best single candidate",
    "no_judges": "the same recipe without LM judges",
}
SCARCE = 20  # fewer thumbs of one kind than this, and they limit what can be learned
FEW_GROUPS = 8
WORTH_A_DOUBLING = 0.02
ENOUGH_TO_TRUST, USEFUL_TAU = 30, 0.1  # labels, and the least that the interval of τ may allow

Trust = Literal["trusted", "caution", "untrusted", "unchecked"]


def trust(evaluation: Evaluation) -> tuple[Trust, str]:
    """How far a metric can be relied on, and why in a sentence."""
    agreement, gaming = evaluation.agreement, evaluation.robustness
    if agreement is None:
        return "unchecked", "Not checked against people."
    if not agreement.significant:
        return "untrusted", "Do not rely on it: it is no better than chance."
    if gaming and gaming.fooled_by:
        return "caution", "It agrees with your labels, but it can be gamed. Do not optimise against it."
    if agreement.n < ENOUGH_TO_TRUST:
        return "caution", f"It looks promising, but {agreement.n} labels are too few to be sure. About 80 work well."
    if agreement.low < USEFUL_TAU:
        return "caution", "It beats chance, but its agreement may be too weak to be useful. Add labels."
    if gaming is None or gaming.untested:
        return "caution", "It agrees with your labels, but it has not been fully tested against gaming."
    if gaming.misses_damage:
        return "caution", "It agrees with your labels, but most outputs that were made worse scored no lower."
    return "trusted", "You can rely on it for averages and comparisons."


def against_plain_judge(agreement: Agreement) -> str:
    """What the labels bought, beside asking the same model once."""
    if (plain := agreement.baselines.get("plain_judge")) is None:
        return ""
    lead = f"{plain.lead:+.2f} (95% interval {plain.lead_low:+.2f} to {plain.lead_high:+.2f})"
    if plain.lead < 0.005:
        finding = "Your labels added nothing to it."
    else:
        finding = "That lead is clear." if plain.lead_low > 0 else "That lead could be chance."
    return f"The same judge with no labels gets τ {plain.tau:.2f}, so the metric's lead is {lead}. {finding}"


def headline(agreement: Agreement | None) -> str:
    if agreement is None:
        return UNCHECKED
    tau = f"Kendall τ {agreement.tau:.2f} (95% interval {agreement.low:.2f} to {agreement.high:.2f})"
    figures = tau if agreement.auc is None else f"AUC {agreement.auc:.2f}, {tau}"
    if pairs := agreement.pairs:
        longer = "" if pairs.longer_wins is None else f", where the longer one wins {pairs.longer_wins:.0%}"
        picks = f"the preferred side of {pairs.accuracy:.0%} ({pairs.low:.0%} to {pairs.high:.0%}) of {pairs.n} pairs"
    claim = "agrees with your labels" if agreement.significant else "is no better than chance"
    verdict = f"On {agreement.n} held-out {agreement.unit} the metric {claim}: {figures}, p = {agreement.p_value:.3f}."
    return " ".join(
        filter(None, [verdict, f"It picks {picks}{longer}." if pairs else "", against_plain_judge(agreement)])
    )


def on_more_labels(curve: Sequence[CurvePoint], rater_tau: float | None, tau: float) -> str:
    """Whether more labels would help, from what the last doubling gained."""
    if rater_tau is not None and tau >= rater_tau:
        return (
            f"The metric already agrees with the labels as well as one rater does with the others (τ {rater_tau:.2f})."
        )
    half, whole = curve[-2:]
    gain = f"Going from {half.count} labels to {whole.count} took τ from {half.tau:.2f} to {whole.tau:.2f}"
    if whole.tau - half.tau >= WORTH_A_DOUBLING:
        return f"{gain}, so more labels are likely to help."
    return f"{gain}, so more labels would narrow the interval, but a stronger judge is likelier to raise τ."


def cautions(agreement: Agreement, labels: Floats, *, has_judges: bool) -> list[str]:
    """What someone should know before they rely on the metric."""
    said = []
    if not agreement.significant:
        said.append(
            f"The metric is no better than chance (p = {agreement.p_value:.2f}). Do not rely on it: "
            "add labels, describe the task more exactly, or use a stronger judge model."
        )
    for name, baseline in agreement.baselines.items():
        figures = f"τ {agreement.tau:.2f} against {baseline.tau:.2f}"
        if name == "plain_judge" and baseline.lead_high >= 0:
            continue  # the headline has this comparison
        if name == "no_judges" and not has_judges:
            said.append("The LM judges added nothing worth their cost, so the metric uses none.")
        elif name == "no_judges" and baseline.lead < 0.005:
            said.append(f"The LM judges added nothing on held-out rows ({figures} without them).")
        elif baseline.lead < 0.005:
            said.append(f"The metric is no better than {BASELINE_TITLES[name]} ({figures}).")
    unsure = [
        BASELINE_TITLES[n]
        for n, b in agreement.baselines.items()
        if n != "plain_judge" and b.lead >= 0.005 and b.lead_low <= 0
    ]
    if unsure and agreement.significant:
        said.append(f"There are too few labels to be sure of the metric's lead over {' or '.join(unsure)}.")
    if agreement.groups < FEW_GROUPS:
        said.append(f"The rows fall in only {agreement.groups} groups, so the interval is rough. Label more inputs.")
    if agreement.auc is not None:
        said += _scarce_thumbs(int((labels == labels.min()).sum()), int((labels == labels.max()).sum()))
    return said


def _scarce_thumbs(downs: int, ups: int) -> list[str]:
    scarce, common = sorted((downs, ups))
    if scarce >= SCARCE or scarce > common / 2:
        return []
    # The variance of a difference between two classes goes with 1/n + 1/m.
    narrower = 1 - np.sqrt((1 / SCARCE + 1 / common) / (1 / scarce + 1 / common))
    kind = "down" if downs < ups else "up"
    return [
        f"Only {scarce} thumbs are {kind}, so τ cannot be high; go by the AUC. {SCARCE - scarce} more thumbs "
        f"{kind} would cut its uncertainty by about {math.ceil(100 * narrower)}%."
    ]
