"""An optimisation: check everything, measure the starting point, search with each reward, and measure again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import dspy

from steelyard.core.environments.domains import tau_bench
from steelyard.core.environments.protocol import Environment
from steelyard.core.errors import InputError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.optimizers.agents import estimate, subjects
from steelyard.optimizers.agents.assessment import Assessment, assess
from steelyard.optimizers.agents.result import Arm, Optimization
from steelyard.optimizers.agents.search import check_budget, learned_grade, search, verifier_grade
from steelyard.optimizers.synthesis.settings import connect_writers
from steelyard.programs.adapters import OptimizerAdapter
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.runs import Source, check_fields

REWARDS = ("learned", "verifier", "verifier-feedback")
JOURNAL_FILE = "rollouts.jsonl"


@dataclass(frozen=True)
class Settings:
    metric: LearnedMetric | None = None
    domain: str | Environment | None = None
    program: dspy.Module | None = None
    prompt: str | None = None
    run: Callable[..., Any] | None = None
    examples: Any = None
    fields: Mapping[str, Source] = field(default_factory=dict)
    verifier: Callable[..., Any] | None = None
    reward: Sequence[str] | str = ()
    rollouts: int = 300
    trials: int | None = None
    seed: int = 0
    agent_lm: ModelChoice | None = None
    user_lm: ModelChoice | None = None
    reflection_lm: ModelChoice | None = None

    def rewards(self, has_verifier: bool) -> list[str]:
        given = [self.reward] if isinstance(self.reward, str) else self.reward
        names = [one for name in given for one in (REWARDS[:2] if name == "both" else [name])]
        names = list(dict.fromkeys(names)) or ["learned" if self.metric or not has_verifier else "verifier"]
        for name in names:
            if name not in REWARDS:
                raise InputError(f"Unknown reward {name!r}. Use {', '.join(REWARDS)} or both.")
            if name == "learned" and self.metric is None:
                raise InputError("The learned reward needs --metric DIR, from `steelyard learn`.")
            if name != "learned" and not has_verifier:
                raise InputError(f"The {name} reward needs --verifier FILE.py:FUNCTION, or a τ-bench --domain.")
        return names


class Optimizer:
    """Making one checks the program, its examples and every model's credentials, and spends nothing."""

    def __init__(self, out: Path | None = None, **options: Any) -> None:
        lm_options = LMOptions.take_from(options)
        if unknown := sorted(options.keys() - {member.name for member in fields(Settings)}):
            raise InputError(f"Unknown option {', '.join(unknown)}. help(steelyard.optimize) lists the options.")
        self.settings = settings = Settings(**options)
        _check_choice(settings)
        self.scheduler = lm_options.scheduler()
        roles = {"reflection": settings.reflection_lm}
        roles |= {} if settings.run else {"agent": settings.agent_lm}
        roles |= {"user": settings.user_lm} if settings.domain else {}
        self.lms = connect_writers(lm_options, self.scheduler, roles)
        self.environment = tau_bench(settings.domain) if isinstance(settings.domain, str) else settings.domain
        self.subject = self._subject(out)
        self.rewards = settings.rewards(self.subject.verify is not None)
        self.trials = settings.trials or (4 if self.environment else 1)
        check_budget(self.subject, settings.rollouts)
        self.metric = None
        if settings.metric:
            api_base = _api_base_for(settings.metric, lm_options.api_base, self.lms)
            self.metric = settings.metric.spending_from(self.scheduler, api_base, lm_options.price)
            self.metric.judge_lm()

    def estimate(self) -> tuple[Usage, Usage]:
        """The least and the most that a run is likely to spend."""
        searching = len(self.rewards) * self.settings.rollouts
        testing = (len(self.rewards) + 1) * self.trials * len(self.subject.test)
        rewarded = testing + self.settings.rollouts * ("learned" in self.rewards)
        return estimate.spending(self.subject, self.environment, self.lms, self.metric, searching, testing, rewarded)

    def run(self) -> Optimization:
        subject, seed = self.subject, self.settings.seed
        reward = self.metric.as_reward() if self.metric else None
        # One local model runs one prompt at a time, and keeps its cache only if a run's turns come together.
        threads = (
            1 if self.lms.get("agent", self.lms["reflection"]).info.kind != "hosted" else self.scheduler.concurrency
        )

        def assessed(program: dspy.Module | None, title: str) -> Assessment:
            return assess(subject, program, reward, self.trials, threads, title)

        context = {"lm": self.lms["agent"]} if "agent" in self.lms else {}
        with self.scheduler, dspy.context(**context, adapter=dspy.settings.adapter or OptimizerAdapter()):
            before, idle, arms = assessed(subject.program, "Unoptimised"), assessed(None, "Doing nothing"), []
            for name in self.rewards:
                if name == "learned" and reward:
                    grade = learned_grade(subject, reward)
                else:
                    grade = verifier_grade(subject, with_feedback=name == "verifier-feedback")
                found = search(
                    subject, grade, self.lms["reflection"], self.settings.rollouts, threads, seed, f"GEPA, {name}"
                )
                changed = subjects.prompts_of(found.program) != subjects.prompts_of(subject.program)
                after = assessed(found.program, "Optimised") if changed else before
                gains = after.gains(before, subject.test_groups, seed)
                arms.append(Arm(name, subject.export(found.program), found, after, gains, changed))
        significant = self.metric is None or self.metric.agreement.significant
        first_prompts = subjects.prompts_of(subject.export(subject.program))
        return Optimization(arms, first_prompts, before, idle, significant, self.scheduler.usage)

    def _subject(self, out: Path | None) -> subjects.Subject:
        settings = self.settings
        if self.environment:
            # A metric from synthesized pairs learned with the policy beside each run, and one from logs without.
            cards = settings.metric.data.cards.values() if settings.metric else ()
            speakers, with_context = (self.lms["agent"], self.lms["user"]), any("context" in c.needs for c in cards)
            return subjects.agent_subject(self.environment, *speakers, settings.prompt, with_context)
        program, inputs = settings.program, list[str]()
        if program is None:
            assert settings.run and settings.prompt
            program = subjects.Prompted(
                settings.prompt, subjects.UserFunction(settings.run, out and out / JOURNAL_FILE)
            )
        else:
            inputs = list(program.predictors()[0].signature.input_fields)
        examples = subjects.as_examples(settings.examples, inputs)
        mapped = dict(settings.fields)
        if settings.run and "input" not in mapped:
            mapped["input"] = subjects.input_column(examples[0])
        return subjects.program_subject(program, examples, mapped, settings.verifier, settings.seed)


def _check_choice(settings: Settings) -> None:
    check_fields(settings.fields)
    if sum(given is not None for given in (settings.domain, settings.program, settings.run)) != 1:
        raise InputError(
            "Say what to optimise, one of: --domain airline (τ-bench), --program FILE.py:NAME (a DSPy program), "
            "or --prompt TEXT with --run FILE.py:FUNCTION (your own code)."
        )
    if settings.domain and (settings.examples is not None or settings.verifier or settings.fields):
        raise InputError("A τ-bench domain has its own tasks and verifier. Drop --examples, --verifier and --field.")
    if not settings.domain and settings.examples is None:
        raise InputError("Give --examples FILE: the inputs to run the program on. They need no labels.")
    if settings.run and not (settings.prompt or "").strip():
        raise InputError("Give --prompt TEXT or @FILE: the prompt to start from.")
    if settings.program is not None:
        if not (isinstance(settings.program, dspy.Module) and settings.program.predictors()) or settings.prompt:
            raise InputError(
                "--program must be a dspy.Module with a predictor. It has its own prompt, so takes no --prompt."
            )
        if any(step.lm for step in settings.program.predictors()):
            raise InputError(
                "The program sets its own LM, which the budget cannot hold. Give that model as --lm instead."
            )
    if (settings.trials is not None and settings.trials < 1) or settings.seed < 0:
        raise InputError("--trials must be at least 1, and --seed at least 0.")


def _api_base_for(metric: LearnedMetric, api_base: str | None, lms: Mapping[str, ScheduledLM]) -> str | None:
    """The user's endpoint serves the metric's judge only if that is where the metric was learned."""
    return api_base if metric.data.judge_endpoint in {lm.info.endpoint for lm in lms.values()} - {None} else None
