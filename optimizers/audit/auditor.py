"""An audit: read the pairs, check every judge, compile if asked, score, and compare."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM, replicate
from steelyard.core.lm.usage import Usage
from steelyard.core.options import refuse_unknown, take
from steelyard.core.reading import ReadOptions
from steelyard.core.wording import several
from steelyard.metric_bank import registry
from steelyard.optimizers.audit import compile_judges, figures
from steelyard.optimizers.audit.advice import advise, leak_warnings
from steelyard.optimizers.audit.baselines import baselines
from steelyard.optimizers.audit.judges import AuditedJudge, ModelJudge, Run
from steelyard.optimizers.audit.pairs import read_cases
from steelyard.optimizers.audit.resolving import JudgeResolver
from steelyard.optimizers.audit.result import Findings, JudgeReport
from steelyard.optimizers.compile.search import DEFAULT_ROUNDS, Optimizer, check_optimizer
from steelyard.programs.judging.pair_judge import DEFAULT_TASK
from steelyard.programs.judging.scoring import TooManyUnscored

FEW_GROUPS = 10


@dataclass(frozen=True)
class AuditSettings:
    task: str = DEFAULT_TASK
    criteria: Sequence[str] = ()
    runs: int | None = None
    sizes: Mapping[str, float] = field(default_factory=dict)
    tool_chars: int | None = None
    compile: Optimizer | None = None
    proposer_lm: ModelChoice | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in (("runs", 1), ("tool_chars", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None and value < least:
                raise InputError(f"`{name}` must be at least {least}.")
        if not all(isinstance(size, int | float) and 0 < size < math.inf for size in self.sizes.values()):
            raise InputError("`sizes` takes billions of parameters, each a number above zero.")


class Auditor:
    """Takes the arguments of `audit`. Making one checks the pairs, judges and credentials, and spends nothing."""

    def __init__(self, data: Any, judges: Any, **options: Any) -> None:
        lm_options = LMOptions.take_from(options)
        self.settings = settings = take(options, AuditSettings)
        read_options = take(options, ReadOptions)
        refuse_unknown(options, "audit")
        self.notes: list[str] = []
        self.scheduler = lm_options.scheduler()
        self.cases = read_cases(data, read_options, settings.criteria, self.notes)
        self._resolver = JudgeResolver(lm_options, self.scheduler, self.cases, settings.task, settings.tool_chars)
        main = None if lm_options.lm == "none" else lm_options.lm
        self.judges = self._resolver.resolve(judges or main or [])
        if judges and main and not settings.compile:
            self.notes.append("The model in `lm` was not audited. To audit it, add it to `judges`.")
        if unknown := set(settings.sizes) - {judge.name for judge in self.judges}:
            names = ", ".join(judge.name for judge in self.judges)
            raise InputError(f"`sizes` names {min(unknown)!r}, which is not one of the judges: {names}.")
        self._leave_out_seen()
        for judge in self.judges:
            judge.check(self.cases)
        self._to_compile = self._plan_compiling(settings.proposer_lm or main)

    @property
    def usage(self) -> Usage:
        return self.scheduler.usage

    def estimate(self) -> Usage:
        """What `run` would spend beyond what the store holds."""
        total, settings = Usage(), self.settings
        cases = compile_judges.unseen_cases(self.cases, settings.seed) if settings.compile else self.cases
        for judge in self.judges:
            total.add(judge.estimate(cases, settings.runs))
        for student, writer in self._to_compile:
            assert settings.compile
            with replicate("compiled"):
                total.add(student.estimate(cases, settings.runs))
            total.add(compile_judges.estimate_compiling(student, self.cases, settings.compile, writer, settings.seed))
        return total

    def run(self) -> Findings:
        with self.scheduler:
            for judge in self.judges:
                with _naming(judge):
                    judge.probe(self.cases)
            made = self._compile()
            # What is free goes first, so that its faults show before the bulk of the spending.
            reports = [self._report(judge) for judge in sorted(self.judges, key=lambda one: bool(one.lm))]
        reports.sort(key=lambda report: -report.accuracy.value)
        accuracy, seed = [report.accuracy.value for report in reports], self.settings.seed
        traits = {name: [report.trait(name) for report in reports] for name in figures.TRAITS}
        correlations = {name: figures.across_judges(accuracy, values, seed) for name, values in traits.items()}
        blind = [self._report(baseline) for baseline in baselines(self.cases)]
        return Findings(
            reports,
            figures.compare({report.name: report.outcomes for report in reports}, seed),
            {name: found for name, found in correlations.items() if found},
            made,
            [*self._warnings(), *leak_warnings(blind, self.cases, seed)],
            [*self.notes, *self.scheduler.notes],
            self.usage,
            self.cases,
            blind,
            *advise(reports, blind, seed),
        )

    def _plan_compiling(self, proposer: ModelChoice | None) -> list[tuple[ModelJudge, ScheduledLM]]:
        if not self.settings.compile:
            return []
        models = [one for one in self.judges if isinstance(one, ModelJudge) and one.lm.info.kind != "local-yes-no"]
        if not models:
            raise InputError("`compile` rewrites a chat model's instructions. Add a chat model to `judges`.")
        writer = self._resolver.connect(proposer) if proposer else None
        for student in models:
            check_optimizer(self.settings.compile, writer or student.lm, DEFAULT_ROUNDS)
        compile_judges.unseen_cases(self.cases, self.settings.seed)  # refuses too few groups
        return [(student, writer or student.lm) for student in models]

    def _compile(self) -> dict[str, compile_judges.CompiledJudge]:
        made, settings = {}, self.settings
        for student, writer in self._to_compile:
            assert settings.compile
            name = f"{student.name} + {settings.compile}"
            made[name] = compile_judges.compile_judge(student, self.cases, settings.compile, writer, settings.seed)
            self.judges.append(self._resolver.compiled(made[name], name, student.lm))
        self._leave_out_seen()
        return made

    def _leave_out_seen(self) -> None:
        """For every judge, so that all are still compared on the same pairs."""
        if not (seen := frozenset().union(*(judge.seen for judge in self.judges))):
            return
        groups = {case.pair.group for case in self.cases if case.fingerprint() in seen}
        kept = [case for case in self.cases if case.pair.group not in groups]
        if not any(case.decided for case in kept):
            raise InputError("A judge was compiled on every group of these pairs. Audit it on pairs of other tasks.")
        if groups:
            self.notes.append(
                f"{len(self.cases) - len(kept)} of {len(self.cases)} pairs are left out for every judge, as one was "
                f"compiled on their {len(groups)} groups."
            )
        self.cases = kept

    def _report(self, judge: AuditedJudge) -> JudgeReport:
        with _naming(judge), self._metered(judge) as usage:
            runs = judge.runs(self.cases, self.settings.runs)
            _check_failures(judge, runs)
        registry.release_models()
        return JudgeReport.of(judge, runs, self.cases, usage, self.settings.sizes.get(judge.name))

    @contextmanager
    def _metered(self, judge: AuditedJudge) -> Iterator[Usage]:
        """What the block adds to the run's usage."""
        priced = self.scheduler.budget.priced
        before, priced_before, usage = replace(self.usage), replace(priced), Usage()
        yield usage
        if judge.lm:
            usage.add(self.usage.since(before))
            dollars = priced.since(priced_before) if judge.lm.info.price else Usage(cost=None, saved_cost=None)
            usage.cost, usage.saved_cost = dollars.cost, dollars.saved_cost

    def _warnings(self) -> Iterator[str]:
        for judge in self.judges:
            model = judge.lm.info.name if judge.lm else judge.name
            if filtered := sum(_bare(model) in map(_bare, case.filter_judges) for case in self.cases):
                yield (
                    f"{judge.name} is favoured: its model also filtered {filtered} of these {len(self.cases)} "
                    "pairs, and those it disagreed with were dropped. Compare it on pairs that other models filtered."
                )
            yield from judge.warnings
        if (groups := len({case.pair.group for case in self.cases if case.decided})) < FEW_GROUPS:
            yield f"Intervals and tests are rough, as these pairs come from only {several(groups, 'group')}."


def _check_failures(judge: AuditedJudge, runs: Sequence[Run]) -> None:
    failed = [a if a.value is None else b for run in runs for a, b in run if a.value is None or b.value is None]
    if not failed:
        return
    cause, total = (failed[0].error or failed[0].reason).rstrip("."), sum(map(len, runs))
    if len(failed) > total / 2:
        raise TooManyUnscored(len(failed), total, "pairs", cause)
    judge.warnings.append(
        f"{judge.name} failed on {len(failed)} of {total} pairs over all runs, and those count as wrong. "
        f"For example: {cause}."
    )


@contextmanager
def _naming(judge: AuditedJudge) -> Iterator[None]:
    try:
        yield
    except TooManyUnscored as error:
        raise SteelyardError(f"Judge {judge.name}: {error}") from error


def _bare(model: str) -> str:
    """One model goes by several providers' prefixes."""
    return model.rpartition("/")[2].lower()
