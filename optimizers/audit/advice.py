"""What to do about an audit's figures, in sentences."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from steelyard.core.stats.arrays import Mask
from steelyard.core.stats.intervals import Interval
from steelyard.core.stats.shares import Share, holm
from steelyard.optimizers.audit.baselines import LONGER, SHORTER, USER_TURNS
from steelyard.optimizers.audit.figures import COIN, PairScores
from steelyard.optimizers.audit.pairs import Case
from steelyard.optimizers.audit.result import JudgeReport
from steelyard.programs.learned.evaluation import SIGNIFICANCE

EXPLAINS = 0.65  # a baseline that is right this often, and not by chance, explains the pairs
MANY_TIES = 0.2
FEW_PAIRS = 100  # with fewer, a lead of 15 points is often missed

_RULES = {
    LONGER: "picking the longer side",
    SHORTER: "picking the shorter side",
    USER_TURNS: "reading only the user's turns",
}
_BY_LENGTH = "A judge can do well there by length alone. Add pairs whose better side is the {}."
_RISKS = {
    LONGER: _BY_LENGTH.format("shorter"),
    SHORTER: _BY_LENGTH.format("longer"),
    USER_TURNS: "The user's reactions give the label away, so a judge can do well there without reading the agent. "
    "Check it on pairs that `steelyard synthesize` makes with `from_logs`, whose sides share the user's turns.",
}


def leak_warnings(baselines: Sequence[JudgeReport], cases: Sequence[Case], seed: int) -> Iterator[str]:
    """For each baseline that explains the pairs, or failing that, the pairs of one criterion."""
    criteria = np.array([case.slice("criterion") for case in cases])
    for baseline in baselines:
        slices = {f"the {name} pairs": (rate, criteria == name) for name, rate in baseline.by["criterion"].items()}
        explained = _explained(baseline.outcomes, {"these pairs": (baseline.accuracy, True)}, seed)
        if explained := explained or _explained(baseline.outcomes, slices, seed):
            yield f"{_RULES[baseline.name].capitalize()} is {'; and '.join(explained)}. {_RISKS[baseline.name]}"


def _explained(scores: PairScores, subsets: Mapping[str, tuple[Share, Mask | bool]], seed: int) -> list[str]:
    """In words, each subset of the pairs that `scores` explain. A subset is its accuracy and its members."""
    signals = [scores.signal(seed, among) for _, among in subsets.values()]
    return [
        # A signal is half of right less wrong.
        f"right on {right.value:.1%} of {name} and wrong on {abs(right.value - 2 * signal.value):.1%}"
        for (name, (right, _)), signal, shown in zip(subsets.items(), signals, _shown(signals), strict=True)
        if shown and COIN + signal.value >= EXPLAINS
    ]


def advise(judges: Sequence[JudgeReport], baselines: Sequence[JudgeReport], seed: int) -> tuple[str | None, list[str]]:
    """The judge to use, if one beats a coin and every baseline, and the advice. `judges` has the best first."""

    def beating(rival: PairScores | None) -> set[str]:
        shown = _shown([judge.outcomes.lead_over(rival, seed) for judge in judges])
        return {judge.name for judge, ahead in zip(judges, shown, strict=True) if ahead}

    beat_coin = beating(None)
    beat = {baseline.name: beating(baseline.outcomes) for baseline in baselines}
    if passing := [judge for judge in judges if judge.name in beat_coin.intersection(*beat.values())]:
        return passing[0].name, list(_recommend(passing, seed))
    advice = [] if beat_coin else ["No judge beats a coin by more than chance."]
    for baseline in baselines:
        if not beat[baseline.name] and baseline.outcomes.signal(seed).value > 0:
            what = "the user's reactions" if baseline.name == USER_TURNS else "length"
            rule = f"{_RULES[baseline.name]} is right on {baseline.accuracy}"
            advice.append(f"No judge beats {what} by more than chance: {rule}.")
    best = judges[0]
    if best.accuracy.n < FEW_PAIRS:
        step = f"{best.accuracy.n} pairs show only large differences, so add pairs from more tasks."
    else:
        step = "Try a stronger model, describe the job in `task`, or tune a judge's prompt with `compile`."
    advice = advice or ["No one judge beats a coin and every baseline by more than chance."]
    return None, [*advice, f"Do not choose a judge on this audit alone. {step}", *_about_ties(best)]


def _recommend(passing: Sequence[JudgeReport], seed: int) -> Iterator[str]:
    best = passing[0]
    yield f"Use {best.name}. It beats a coin and every baseline by more than chance."
    if cost := best.cost_per_1000_pairs:
        cheaper = {
            judge.name: price
            for judge in passing
            if (price := judge.cost_per_1000_pairs) is not None
            and price < cost / 2
            and best.outcomes.lead_over(judge.outcomes, seed).p_value > SIGNIFICANCE
        }
        if cheaper:
            name = min(cheaper, key=cheaper.__getitem__)
            yield f"{name} costs {cheaper[name] / cost:.0%} as much, and these pairs do not show it to be worse."
    if weak := [name for name, rate in best.by["criterion"].items() if rate.value <= COIN]:
        yield f"Do not rely on it for {', '.join(weak)}: there it is right on half of the pairs at most."
    yield from _about_ties(best)


def _about_ties(judge: JudgeReport) -> Iterator[str]:
    if judge.ties.value >= MANY_TIES and judge.accuracy_untied and judge.accuracy_untied.low > COIN:
        yield (
            f"{judge.name} gives both sides the same score in {judge.ties.value:.0%} of pairs, and is right on "
            f"{judge.accuracy_untied.value:.0%} of the others. A finer scale may help it."
        )


def _shown(leads: Sequence[Interval]) -> list[bool]:
    """Which leads are above zero by more than chance, allowing for their number."""
    adjusted = holm([lead.p_value for lead in leads])
    return [lead.value > 0 and p_value <= SIGNIFICANCE for lead, p_value in zip(leads, adjusted, strict=True)]
