"""What an optimisation found, and whether to ship it."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import dspy

from steelyard.core.lm.usage import Usage
from steelyard.core.stats.intervals import Interval
from steelyard.optimizers.agents.assessment import REWARD, VERIFIED, Assessment
from steelyard.optimizers.agents.independent_check import IndependentCheck, with_interval
from steelyard.optimizers.agents.subjects import prompts_of
from steelyard.optimizers.compile.gepa import Search
from steelyard.programs.learned.metric import STALE, LearnedMetric
from steelyard.programs.learned.weights import MOSTLY_FAMILIAR

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Arm:
    """One search, named after its reward, and its result on unseen examples."""

    name: str
    program: dspy.Module
    search: Search
    assessment: Assessment
    gains: Mapping[str, Interval]  # over the unoptimised program
    changed: bool
    check: IndependentCheck | None = None
    doubts: Sequence[str] = ()  # why a higher reward would not mean a better program

    @property
    def ship(self) -> bool:
        """Whether the new prompt is shown to be better, by the verifier or by the reward and the independent check."""
        return self._advice()[0]

    def verdict(self) -> str:
        """What to do, and then the evidence."""
        if not self.changed:
            return self._advice()[1]
        said = [self._advice()[1], *self.doubts]
        for name, title in ((REWARD, "The learned reward"), (VERIFIED, "The verifier's score (pass^1)")):
            if gain := self.gains.get(name):
                how = "rose" if gain.low > 0 else "fell" if gain.high < 0 else "did not clearly change"
                said.append(f"{title} {how} on unseen examples: {with_interval(gain)}.")
        return " ".join([*said, str(self.check)] if self.check else said)

    def _advice(self) -> tuple[bool, str]:
        reward, verified = self.gains.get(REWARD), self.gains.get(VERIFIED)
        if not self.changed and not self.search.was_real:
            return False, (
                f"No real search took place: {self.search.rollouts} rollouts led to {self.search.proposals} new "
                "prompts. Raise `rollouts`, or use harder examples if the first prompt already passes them all."
            )
        if not self.changed:
            return False, f"Keep the original prompt: none of {self.search.proposals} new ones beat it."
        if self.doubts:
            return False, "Keep the original prompt: the reward cannot be trusted on the new one's outputs."
        if verified and verified.low > 0:
            return True, "Ship the new prompt: the verifier confirms the gain."
        if verified and verified.value < 0:
            return False, "Keep the original prompt: the verifier scored the new one lower."
        if max(gain.value for gain in (reward, verified) if gain) <= 0:
            return False, "Keep the original prompt: the new one did no better."
        if self.check and self.check.losses > self.check.wins:
            return False, "Keep the original prompt: the independent judge chose it more often."
        if not (reward and reward.low > 0):
            return False, "Do not ship the new prompt yet: its lead could be chance. Test it on more examples."
        if self.check and self.check.margin.low > 0:
            return True, "Ship the new prompt: an independent judge confirms the gain."
        return False, "Do not ship the new prompt yet: its gain in reward is unconfirmed."


@dataclass(frozen=True)
class Optimization:
    """`program`, `prompt`, `ship` and `diff` are those of the first arm."""

    arms: Sequence[Arm]
    first_prompts: Mapping[str, str]
    unoptimised: Assessment
    idle: Assessment
    reward_is_significant: bool
    usage: Usage
    subject: str = "a program"  # what was optimised, in words
    models: Mapping[str, str] = field(default_factory=dict)  # by role: agent, user, reflection and check
    metric: LearnedMetric | None = None

    @property
    def program(self) -> dspy.Module:
        return self.arms[0].program

    @property
    def prompt(self) -> str:
        return next(iter(prompts_of(self.program).values()))

    @property
    def ship(self) -> bool:
        return self.arms[0].ship

    @property
    def diff(self) -> str:
        """From the original prompts to the new ones, as a unified diff."""
        old, new = (as_file(prompts).splitlines() for prompts in (self.first_prompts, prompts_of(self.program)))
        return "\n".join(difflib.unified_diff(old, new, "original", "optimised", lineterm=""))

    @property
    def checked(self) -> bool:
        """False when the reward came from a metric with no labels."""
        return self.metric is None or self.metric.checked

    @property
    def succeeded(self) -> bool:
        """Whether every search was a real one, whatever it found."""
        return all(arm.search.was_real for arm in self.arms)

    @property
    def confirmed(self) -> bool:
        """Whether a verifier measured the result, whatever it found."""
        return VERIFIED in self.unoptimised.means()

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings())

    def standings(self) -> list[list[str]]:
        """A table with its header: each figure on unseen examples, and each arm's gain with its paired interval."""
        names = list(self.unoptimised.means())
        rows = [["", *names]]
        for title, assessment in (("Does nothing", self.idle), ("Unoptimised", self.unoptimised)):
            means = assessment.means()
            rows.append([title, *(f"{means[name]:.3f}" if name in means else "-" for name in names)])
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
                "ship": arm.ship,
                "verdict": arm.verdict(),
                "doubts": list(arm.doubts),
                "check": arm.check and asdict(arm.check),
                "prompts": prompts_of(arm.program),
                "unseen": arm.assessment.means(),
                "gains": {name: asdict(gain) for name, gain in arm.gains.items()},
                **{name: getattr(arm.search, name) for name in ("curve", "rollouts", "failed", "proposals")},
            }
            for arm in self.arms
        ]
        return {
            "format_version": FORMAT_VERSION,
            "subject": self.subject,
            "models": dict(self.models),
            "ship": self.ship,
            "checked": self.checked,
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
        if not self.checked:
            yield "The metric was not checked against people, so its reward shows only what its judge prefers."
        elif not self.reward_is_significant:
            yield "The metric agreed with its labels no better than chance, so its reward may be noise."
        if self.metric and self.metric.stale:
            yield STALE
        if self.metric and self.metric.fooled_by:
            tricks = ", ".join(name.replace("_", " ") for name in self.metric.fooled_by)
            yield f"The metric can be fooled ({tricks}), and a search may find that. Read the new outputs."
        if self.idle.means().get(REWARD, 0.0) > self.unoptimised.means().get(REWARD, 1.0):
            yield "Doing nothing earns more reward than the original prompt. Label some empty outputs and learn again."
        if self.unoptimised.failed:
            yield (
                f"{self.unoptimised.failed} of the original prompt's runs on unseen examples failed. The table's means "
                "leave them out, and the gains count them as perfect."
            )
        for arm in self.arms:
            yield from (f"With the {arm.name} reward, {warning}" for warning in self._warnings_about(arm))

    def _warnings_about(self, arm: Arm) -> Iterator[str]:
        if {REWARD, VERIFIED} <= arm.gains.keys() and arm.gains[REWARD].value > 0 > arm.gains[VERIFIED].value:
            yield (
                f"the learned reward rose ({arm.gains[REWARD].value:+.3f}) while the verifier fell "
                f"({arm.gains[VERIFIED].value:+.3f}). The metric may be gamed: label the new outputs and learn again."
            )
        if (out_of_range := arm.assessment.out_of_range_share()) > 1 - MOSTLY_FAMILIAR:
            yield (
                f"{out_of_range:.0%} of outputs lie outside the range that the metric was fitted on "
                f"({self.unoptimised.out_of_range_share():.0%} before). Label some of them and refit."
            )
        if arm.search.failed:
            yield f"{arm.search.failed} of the search's {arm.search.rollouts} rollouts failed, and counted as 0."
        if arm.changed and arm.assessment.failed:
            yield (
                f"{arm.assessment.failed} of the new prompt's runs on unseen examples failed. The table's means leave "
                "them out, and the gains count them as 0."
            )


def as_file(prompts: Mapping[str, str]) -> str:
    """One prompt as it is, or several under their predictors' names."""
    if len(prompts) == 1:
        return next(iter(prompts.values()))
    return "\n\n".join(f"# {name}\n{prompt}" for name, prompt in prompts.items())
