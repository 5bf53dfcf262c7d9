"""What the user asked for, checked and turned into environments, models and programs before anything is spent."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import dspy

from steelyard.core.environments.domains import tau_bench
from steelyard.core.environments.own import AgentFunction, FunctionEnvironment
from steelyard.core.environments.protocol import Environment
from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.options import refuse_unknown, take
from steelyard.optimizers.synthesis.generation import Models
from steelyard.programs.synthesis.criteria import PairCriterion

FILTER_STAGES = 2


@dataclass(frozen=True)
class SynthesisSettings:
    domains: Sequence[str | Environment] | str | Environment = ()
    agent: AgentFunction | str | None = None
    tasks: Any = None
    policy: str = ""
    criteria: Sequence[str | PairCriterion] | str = ()
    limit: int | None = None  # tasks from each domain
    all_gaps: bool = False
    no_filter: bool = False
    retries: int = 2
    max_steps: int | None = None
    seed: int = 0
    steering_lm: ModelChoice | None = None
    agent_lm: Sequence[ModelChoice] | ModelChoice | None = None
    user_lm: ModelChoice | None = None
    filter_lm: Sequence[ModelChoice] | ModelChoice | None = None
    steering_program: dspy.Module | str | Path | None = None
    filter_program: dspy.Module | str | Path | None = None
    tool_chars: int | None = None

    @classmethod
    def of(cls, options: dict[str, Any]) -> "SynthesisSettings":
        settings = take(options, cls)
        refuse_unknown(options, "synthesize")
        for name, least in (("limit", 1), ("retries", 0), ("max_steps", 2), ("tool_chars", 1)):
            if (value := getattr(settings, name)) is not None and not (isinstance(value, int) and value >= least):
                raise InputError(f"`{name}` must be a whole number, {least} or more.")
        if settings.no_filter and (settings.filter_lm or settings.filter_program):
            raise InputError("`no_filter` cannot be combined with `filter_lm` or `filter_program`. Drop one.")
        if len(_several(settings.filter_lm)) > FILTER_STAGES:
            raise InputError(f"The filter has {FILTER_STAGES} judges, so `filter_lm` takes one model or two.")
        return settings

    def changed(self) -> list[str]:
        """The names of the settings that are not at their defaults."""
        given = ((member.name, getattr(self, member.name), member.default) for member in fields(self))
        return [name for name, value, usual in given if (value is not None if usual is None else value != usual)]

    def environments(self) -> list[Environment]:
        if (self.agent is None) != (self.tasks is None):
            raise InputError("Your own agent needs both `agent` and `tasks`.")
        if self.policy and self.agent is None:
            raise InputError("`policy` describes your own agent. Give `agent` too, or drop it.")
        if self.agent is None and not self.domains:
            raise InputError(
                "Say where the pairs come from: `domains` (of τ-bench, such as airline), `agent` with `tasks` (your "
                "own agent), or `from_logs` (your transcripts)."
            )
        chosen: list[Environment] = []
        for domain in _several(self.domains):
            if not isinstance(domain, str | Environment):
                raise InputError(f"A domain is a τ-bench domain's name or an Environment, not {domain!r}.")
            chosen.append(tau_bench(domain) if isinstance(domain, str) else domain)
        if self.agent is not None:
            chosen.append(FunctionEnvironment(self.agent, self.tasks, self.policy))
        return list({environment.name: environment for environment in chosen}.values())

    def models(self, lm_options: LMOptions, scheduler: Scheduler, environments: Sequence[Environment]) -> Models:
        simulated = any(environment.max_steps is not None for environment in environments)
        if not simulated and (self.agent_lm or self.user_lm or self.max_steps):
            raise InputError("`agent_lm`, `user_lm` and `max_steps` are for τ-bench. Your own agent sets its own.")
        agents = (_several(self.agent_lm) or [None]) if simulated else []
        judges = [] if self.no_filter else ((_several(self.filter_lm) or [None]) * FILTER_STAGES)[:FILTER_STAGES]
        roles = {"steering": self.steering_lm} | ({"user": self.user_lm} if simulated else {})
        roles |= {f"agent {n}": model for n, model in enumerate(agents)}
        roles |= {f"filter {n}": model for n, model in enumerate(judges)}
        lms = connect_writers(lm_options, scheduler, roles)
        judge_lms = [lms[f"filter {n}"] for n in range(len(judges))]
        if all(judge.info.price for judge in judge_lms):  # the first judge sees every pair, so it is the cheaper
            judge_lms.sort(key=lambda judge: judge.info.price.of(20, 1) if judge.info.price else 0.0)
        return Models(lms["steering"], [lms[f"agent {n}"] for n in range(len(agents))], lms.get("user"), judge_lms)


def connect_writers(options: LMOptions, scheduler: Scheduler, roles: dict[str, Any]) -> dict[str, ScheduledLM]:
    writers = {}
    for role, lm in options.connect(scheduler, roles).items():
        if lm is None or lm.info.kind == "local-yes-no":
            raise InputError(
                f"The {role.split()[0]} step needs a model that can write, and {lm.model if lm else 'none'} cannot. "
                "Give `lm` a hosted model, or a chat model such as local/HuggingFaceTB/SmolLM3-3B."
            )
        writers[role] = lm
    return writers


def _several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
