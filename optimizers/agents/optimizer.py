"""An optimisation: check everything, measure the starting point, search with each reward, and measure again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
from steelyard.core.options import refuse_unknown, take
from steelyard.optimizers.agents import estimate, subjects
from steelyard.optimizers.agents.assessment import Assessment, assess, assess_idle
from steelyard.optimizers.agents.doubts import doubts
from steelyard.optimizers.agents.examples import as_examples, input_column
from steelyard.optimizers.agents.independent_check import check_blind
from steelyard.optimizers.agents.result import Arm, Optimization
from steelyard.optimizers.agents.search import check_budget, learned_grade, search, verifier_grade
from steelyard.optimizers.compile.gepa import MINIBATCH
from steelyard.optimizers.synthesis.settings import connect_writers
from steelyard.programs.adapters import OptimizerAdapter
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.reward import Reward
from steelyard.programs.learned.runs import Source, check_fields

REWARDS = ("learned", "verifier", "verifier-feedback")
JOURNAL_FILE = "rollouts.jsonl"


@dataclass(frozen=True)
class OptimizeOptions:
    """The arguments of `steelyard.optimize`, which describes them."""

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
    check_lm: ModelChoice | None = None
    test: Any = None
    minibatch: int = MINIBATCH

    def rewards(self, has_verifier: bool) -> list[str]:
        given = [self.reward] if isinstance(self.reward, str) else self.reward
        names = [one for name in given for one in (REWARDS[:2] if name == "both" else [name])]
        names = list(dict.fromkeys(names)) or ["learned" if self.metric or not has_verifier else "verifier"]
        for name in names:
            if name not in REWARDS:
                raise InputError(f"Unknown reward {name!r}. Use {', '.join(REWARDS)} or both.")
            if name == "learned" and self.metric is None:
                raise InputError("The learned reward needs `metric`: one from `steelyard learn` or `steelyard rubric`.")
            if name != "learned" and not has_verifier:
                raise InputError(f"The {name} reward needs `verifier`, or a τ-bench `domain`.")
        return names


class PromptOptimizer:
    """Making one checks the program, its examples and every model's credentials, and spends nothing."""

    def __init__(self, out: Path | None = None, **options: Any) -> None:
        lm_options = LMOptions.take_from(options)
        self.settings = settings = take(options, OptimizeOptions)
        refuse_unknown(options, "optimize")
        _check_choice(settings)
        self.scheduler = lm_options.scheduler()
        roles = {"reflection": settings.reflection_lm}
        roles |= {} if settings.run else {"agent": settings.agent_lm}
        roles |= {"user": settings.user_lm} if settings.domain else {}
        if settings.metric and settings.check_lm != "none":
            roles["check"] = settings.check_lm or settings.reflection_lm
        self.lms = connect_writers(lm_options, self.scheduler, roles)
        self.environment = tau_bench(settings.domain) if isinstance(settings.domain, str) else settings.domain
        self.subject = self._subject(out)
        self.rewards = settings.rewards(self.subject.verify is not None)
        self.trials = settings.trials or (4 if self.environment else 1)
        check_budget(self.subject, settings.rollouts, settings.minibatch)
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
        counts = searching, testing, rewarded, len(self.rewards) * len(self.subject.test), self.settings.minibatch
        return estimate.spending(self.subject, self.environment, self.lms, self.metric, *counts)

    def run(self) -> Optimization:
        subject, reward = self.subject, self.metric.as_reward() if self.metric else None
        context = {"lm": self.lms["agent"]} if "agent" in self.lms else {}
        with self.scheduler, dspy.context(**context, adapter=dspy.settings.adapter or OptimizerAdapter()):
            before = assess(subject, subject.program, reward, self.trials, self._threads, "Unoptimised")
            idle = assess_idle(subject, before, reward, self._threads)
            arms = [self._arm(name, reward, before, idle) for name in self.rewards]
        first_prompts = subjects.prompts_of(subject.export(subject.program))
        models = {role: lm.info.name for role, lm in self.lms.items()}
        significant = self.metric is None or bool(self.metric.agreement and self.metric.agreement.significant)
        about = subject.name, models, self.metric
        return Optimization(arms, first_prompts, before, idle, significant, self.scheduler.usage, *about)

    def _arm(self, name: str, reward: Reward | None, before: Assessment, idle: Assessment) -> Arm:
        subject, settings, groups = self.subject, self.settings, self.subject.test_groups
        if name == "learned" and reward:
            grade = learned_grade(subject, reward)
        else:
            grade = verifier_grade(subject, with_feedback=name == "verifier-feedback")
        budget = settings.rollouts, self._threads, settings.seed
        found = search(subject, grade, self.lms["reflection"], *budget, f"GEPA, {name}", settings.minibatch)
        changed = subjects.prompts_of(found.program) != subjects.prompts_of(subject.program)
        after = assess(subject, found.program, reward, self.trials, self._threads, "Optimised") if changed else before
        gains = after.gains(before, groups, settings.seed)
        arm = Arm(name, subject.export(found.program), found, after, gains, changed)
        if changed and self.metric:
            if lm := self.lms.get("check"):
                check = check_blind(before, after, groups, self.metric.data.task, subject.policy, lm, settings.seed)
                arm = replace(arm, check=check)
            vouched = arm.check is not None and arm.check.margin.low > 0
            arm = replace(arm, doubts=list(doubts(self.metric, before, after, idle, groups, vouched)))
        return arm

    @property
    def _threads(self) -> int:
        """A local model keeps its cache only if an episode's turns come together, and `run` may call one too."""
        is_local = self.lms.get("agent", self.lms["reflection"]).info.kind != "hosted"
        return 1 if is_local and (self.environment or self.settings.run) else self.scheduler.concurrency

    def _subject(self, out: Path | None) -> subjects.Subject:
        settings = self.settings
        if self.environment:
            # A judge needs the policy, which is dropped from a transcript along with the prompt that holds it.
            cards = settings.metric.data.cards.values() if settings.metric else ()
            with_context = any(card.cost == "lm" or "context" in card.needs for card in cards)
            speakers = self.lms["agent"], self.lms["user"]
            return subjects.agent_subject(
                self.environment, *speakers, settings.prompt, with_context, settings.examples, settings.test
            )
        examples = as_examples(settings.examples, settings.program)
        test = None if settings.test is None else as_examples(settings.test, settings.program)
        program, mapped = settings.program, dict(settings.fields)
        name = f"the DSPy program {type(program).__name__}"
        if program is None:
            assert settings.prompt
            mapped["input"] = mapped.get("input") or input_column(examples[0])
            run: subjects.PromptRun
            if settings.run:
                run = subjects.UserFunction(settings.run, out and out / JOURNAL_FILE)
                name = f"the prompt of {run.name or 'your code'}"
            elif mapped["input"] in list(examples[0].inputs()):
                run = subjects.plain_run(self.lms["agent"], settings.prompt, examples[0], str(mapped["input"]))
                name = "a prompt"
            else:
                raise InputError(f"The examples have no column {mapped['input']!r}. Correct the input in `fields`.")
            program = subjects.Prompted(settings.prompt, run)
        return subjects.program_subject(program, examples, mapped, settings.verifier, settings.seed, test, name)


def _check_choice(settings: OptimizeOptions) -> None:
    check_fields(settings.fields)
    chosen = sum(given is not None for given in (settings.domain, settings.program, settings.run))
    if chosen > 1 or (chosen == 0 and settings.prompt is None):
        raise InputError(
            "Say what to optimise with one of `program` (a DSPy program), `domain` (a τ-bench agent), "
            "or `prompt`, alone or with `run` (your own code)."
        )
    if settings.domain and (settings.verifier or settings.fields):
        raise InputError("A τ-bench domain has its own verifier and transcripts. Drop `verifier` and `fields`.")
    if not settings.domain and settings.examples is None:
        raise InputError("Give `examples`: the inputs to run the program on. They need no labels.")
    if settings.program is None and not settings.domain and not (settings.prompt or "").strip():
        raise InputError("Give `prompt`: the prompt to start from.")
    if settings.program is not None:
        if not (isinstance(settings.program, dspy.Module) and settings.program.predictors()) or settings.prompt:
            raise InputError(
                "`program` must be a dspy.Module with a predictor. It has its own prompt, so takes no `prompt`."
            )
        if any(step.lm for step in settings.program.predictors()):
            raise InputError(
                "The program sets its own LM, whose calls could not be stored or capped. Give that model as `lm`."
            )
    if (settings.trials is not None and settings.trials < 1) or settings.minibatch < 1 or settings.seed < 0:
        raise InputError("`trials` and `minibatch` must be at least 1, and `seed` at least 0.")


def _api_base_for(metric: LearnedMetric, api_base: str | None, lms: Mapping[str, ScheduledLM]) -> str | None:
    """The user's endpoint serves the metric's judge only if that is where the metric was learned."""
    return api_base if metric.data.judge_endpoint in {lm.info.endpoint for lm in lms.values()} - {None} else None
