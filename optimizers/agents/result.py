"""What an optimisation found, and what should make a reader doubt it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import dspy

from steelyard.core.lm.usage import Usage
from steelyard.core.stats.shares import Difference
from steelyard.optimizers.agents.assessment import Assessment
from steelyard.optimizers.agents.search import Search
from steelyard.optimizers.agents.subjects import prompts_of
from steelyard.programs.learned.evaluation import SIGNIFICANCE
from steelyard.programs.learned.weights import MOSTLY_FAMILIAR

FORMAT_VERSION = 1
REWARD, VERIFIED = "learned reward", "pass^1"


@dataclass(frozen=True)
class Arm:
    """One search, named after its reward, and its result on unseen examples."""

    name: str
    program: dspy.Module
    search: Search
    assessment: Assessment
    gains: Mapping[str, Difference]  # over the unoptimised program
    changed: bool

    def verdict(self) -> str:
        if not self.search.was_real:
            return (
                f"No real search took place: {self.search.rollouts} rollouts led to {self.search.proposals} new "
                "prompts. Raise --rollouts, or use harder examples if the first prompt already passes them all."
            )
        if not self.changed:
            return f"None of {self.search.proposals} new prompts beat the original."
        measure = VERIFIED if VERIFIED in self.gains else REWARD
        gain = self.gains[measure]
        clear = gain.p_value <= SIGNIFICANCE and gain.low * gain.high > 0
        how = "did not clearly change" if not clear else "rose" if gain.value > 0 else "fell"
        figures = f"{gain.value:+.3f} (95% interval {gain.low:+.3f} to {gain.high:+.3f}, p = {gain.p_value:.2g})"
        said = f"On unseen examples {measure} {how}: {figures}."
        if gain.value <= 0:
            return f"{said} Keep the original prompt."
        return said if measure == VERIFIED else f"{said} With no verifier, the gain is unconfirmed."


@dataclass(frozen=True)
class Optimization:
    arms: Sequence[Arm]
    first_prompts: Mapping[str, str]
    unoptimised: Assessment
    idle: Assessment
    reward_is_significant: bool
    usage: Usage

    @property
    def program(self) -> dspy.Module:
        """The optimised program of the first arm."""
        return self.arms[0].program

    @property
    def prompt(self) -> str:
        return next(iter(prompts_of(self.program).values()))

    @property
    def succeeded(self) -> bool:
        """Whether every search was a real one, whatever it found."""
        return all(arm.search.was_real for arm in self.arms)

    @property
    def confirmed(self) -> bool:
        return VERIFIED in self.unoptimised.means()

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings())

    def standings(self) -> list[list[str]]:
        """A table with its header: each figure on unseen examples, and each arm's gain with its paired interval."""
        names = list(self.unoptimised.means())
        rows = [["", *names]]
        for title, assessment in (("Does nothing", self.idle), ("Unoptimised", self.unoptimised)):
            rows.append([title, *(f"{assessment.means().get(name, float('nan')):.3f}" for name in names)])
        for arm in self.arms:
            means, gains = arm.assessment.means(), arm.gains
            cells = [
                f"{means[n]:.3f} ({gains[n].low:+.3f} to {gains[n].high:+.3f})" if n in gains else "-" for n in names
            ]
            rows.append([f"GEPA, {arm.name}", *cells])
        return rows

    def to_dict(self) -> dict[str, Any]:
        arms = [
            {
                "reward": arm.name,
                "verdict": arm.verdict(),
                "prompts": prompts_of(arm.program),
                "unseen": arm.assessment.means(),
                "gains": {name: asdict(gain) for name, gain in arm.gains.items()},
                **{name: getattr(arm.search, name) for name in ("curve", "rollouts", "failed", "proposals")},
            }
            for arm in self.arms
        ]
        return {
            "format_version": FORMAT_VERSION,
            "succeeded": self.succeeded,
            "confirmed": self.confirmed,
            "unseen_examples": len(self.unoptimised.trials),
            "unoptimised": {"prompts": dict(self.first_prompts), "unseen": self.unoptimised.means()},
            "idle": {"unseen": self.idle.means()},
            "arms": arms,
            "warnings": self.warnings,
            "usage": self.usage.to_dict(),
        }

    def _warnings(self) -> Iterator[str]:
        if not self.reward_is_significant:
            yield "The metric agreed with its labels no better than chance, so its reward may be noise."
        if self.idle.means().get(REWARD, 0.0) > self.unoptimised.means().get(REWARD, 1.0):
            yield "Doing nothing earns more learned reward than the unoptimised program. Refit with --harden."
        for arm in self.arms:
            if arm.changed and arm.gains[VERIFIED if VERIFIED in arm.gains else REWARD].value < 0:
                yield f"With the {arm.name} reward, the new prompt did worse than the original on unseen examples."
            if {REWARD, VERIFIED} <= arm.gains.keys() and arm.gains[REWARD].value > 0 > arm.gains[VERIFIED].value:
                yield (
                    f"With the {arm.name} reward, the learned reward rose ({arm.gains[REWARD].value:+.3f}) while the "
                    f"verifier fell ({arm.gains[VERIFIED].value:+.3f}): it may be gamed. Try --harden."
                )
            if (strange := arm.assessment.strange_share()) > 1 - MOSTLY_FAMILIAR:
                yield (
                    f"With the {arm.name} reward, {strange:.0%} of outputs lie outside the range that the metric was "
                    f"fitted on ({self.unoptimised.strange_share():.0%} before). Label some of them and refit."
                )
            if arm.search.failed or arm.assessment.failed:
                yield (
                    f"With the {arm.name} reward, {arm.search.failed} of {arm.search.rollouts} rollouts failed and "
                    f"counted as 0 in the search; {arm.assessment.failed} on unseen examples failed and are left out."
                )
