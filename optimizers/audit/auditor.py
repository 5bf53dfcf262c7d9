"""An audit: read the pairs, check every judge, compile if asked, score, and compare."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.reading import ReadOptions
from steelyard.metric_bank import registry
from steelyard.optimizers.audit import compiled, figures
from steelyard.optimizers.audit.entrants import Entrant, ModelEntrant, Run
from steelyard.optimizers.audit.lineup import Lineup
from steelyard.optimizers.audit.pairs import read_cases
from steelyard.optimizers.audit.result import Findings, Standing
from steelyard.optimizers.compile.search import DEFAULT_ROUNDS, Optimizer, check_optimizer
from steelyard.programs.judging.pair_judge import DEFAULT_TASK, TOOL_RESULT_CHARS
from steelyard.programs.judging.scoring import TooManyUnscored

FEW_GROUPS = 10


@dataclass(frozen=True)
class Settings:
    task: str = DEFAULT_TASK
    criteria: Sequence[str] = ()
    runs: int | None = None
    sizes: Mapping[str, float] = field(default_factory=dict)
    tool_chars: int = TOOL_RESULT_CHARS
    compile: Optimizer | None = None
    proposer_lm: ModelChoice | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if (self.runs is not None and self.runs < 1) or self.tool_chars < 1 or self.seed < 0:
            raise InputError("--runs and --tool-chars must be at least 1, and --seed at least 0.")
        if not all(isinstance(size, int | float) and 0 < size < math.inf for size in self.sizes.values()):
            raise InputError("A size is a number above zero, as in --size local=0.8.")


class Auditor:
    """Making one checks the pairs, the judges and their credentials, and spends nothing."""

    def __init__(self, data: Any, judges: Any, **options: Any) -> None:
        lm_options = LMOptions.take_from(options)
        self.settings = settings = Settings(**_take(options, Settings))
        read_options = ReadOptions(**_take(options, ReadOptions))
        if options:
            raise InputError(f"Unknown option {', '.join(options)}. help(steelyard.audit) lists the options.")
        self.notes: list[str] = []
        self.scheduler = lm_options.scheduler()
        self.cases = read_cases(data, read_options, settings.criteria, self.notes)
        self._lineup = Lineup(lm_options, self.scheduler, self.cases, settings.task, settings.tool_chars)
        main = None if lm_options.lm == "none" else lm_options.lm
        self.entrants = self._lineup.entrants(judges or main or [])
        if judges and main and not settings.compile:
            self.notes.append("--lm is not audited when there is a --judge. Give it as another --judge.")
        if unknown := set(settings.sizes) - {entrant.name for entrant in self.entrants}:
            names = ", ".join(entrant.name for entrant in self.entrants)
            raise InputError(f"--size names {min(unknown)!r}, which is not one of the judges: {names}.")
        self._leave_out_seen()
        for entrant in self.entrants:
            entrant.check(self.cases)
        self._to_compile = self._plan_compiling(settings.proposer_lm or main)

    @property
    def usage(self) -> Usage:
        return self.scheduler.usage

    def estimate(self) -> Usage:
        """What `run` would spend with an empty store."""
        total, settings = Usage(), self.settings
        cases = compiled.unseen_cases(self.cases, settings.seed) if settings.compile else self.cases
        for entrant in [*self.entrants, *(student for student, _ in self._to_compile)]:
            total.add(entrant.estimate(cases, settings.runs))
        for student, writer in self._to_compile:
            assert settings.compile
            total.add(compiled.estimate_compiling(student, self.cases, settings.compile, writer, settings.seed))
        return total

    def run(self) -> Findings:
        with self.scheduler:
            for entrant in self.entrants:
                with _naming(entrant):
                    entrant.probe(self.cases)
            made = self._compile()
            # What is free goes first, so that its faults show before the bulk of the spending.
            standings = [self._stand(entrant) for entrant in sorted(self.entrants, key=lambda one: bool(one.lm))]
        standings.sort(key=lambda standing: -standing.accuracy.value)
        accuracy, seed = [standing.accuracy.value for standing in standings], self.settings.seed
        traits = {name: [standing.trait(name) for standing in standings] for name in figures.TRAITS}
        correlations = {name: figures.across_judges(accuracy, values, seed) for name, values in traits.items()}
        return Findings(
            standings,
            figures.compare({standing.name: standing.outcomes for standing in standings}, seed),
            {name: found for name, found in correlations.items() if found},
            made,
            list(self._warnings()),
            [*self.notes, *self.scheduler.notes],
            self.usage,
            self.cases,
        )

    def _plan_compiling(self, proposer: ModelChoice | None) -> list[tuple[ModelEntrant, ScheduledLM]]:
        if not self.settings.compile:
            return []
        models = [one for one in self.entrants if isinstance(one, ModelEntrant) and one.lm.info.kind != "local-yes-no"]
        if not models:
            raise InputError("--compile rewrites a chat model's instructions, and no --judge is one. Add such a judge.")
        writer = self._lineup.connect(proposer) if proposer else None
        for student in models:
            check_optimizer(self.settings.compile, writer or student.lm, DEFAULT_ROUNDS)
        compiled.unseen_cases(self.cases, self.settings.seed)  # refuses too few groups
        return [(student, writer or student.lm) for student in models]

    def _compile(self) -> dict[str, compiled.CompiledJudge]:
        made, settings = {}, self.settings
        for student, writer in self._to_compile:
            assert settings.compile
            name = f"{student.name} + {settings.compile}"
            made[name] = compiled.compile_judge(student, self.cases, settings.compile, writer, settings.seed)
            self.entrants.append(self._lineup.compiled(made[name], name, student.lm))
        self._leave_out_seen()
        return made

    def _leave_out_seen(self) -> None:
        """For every judge, so that all are still compared on the same pairs."""
        if not (seen := frozenset().union(*(entrant.seen for entrant in self.entrants))):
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

    def _stand(self, entrant: Entrant) -> Standing:
        with _naming(entrant), self._metered(entrant) as usage:
            runs = entrant.runs(self.cases, self.settings.runs)
            _check_failures(entrant, runs)
        registry.release_models()
        return Standing.of(entrant, runs, self.cases, usage, self.settings.sizes.get(entrant.name))

    @contextmanager
    def _metered(self, entrant: Entrant) -> Iterator[Usage]:
        """What the block adds to the run's usage."""
        priced = self.scheduler.budget.priced
        before, priced_before, usage = replace(self.usage), replace(priced), Usage()
        yield usage
        if entrant.lm:
            usage.add(self.usage.since(before))
            dollars = priced.since(priced_before) if entrant.lm.info.price else Usage(cost=None, saved_cost=None)
            usage.cost, usage.saved_cost = dollars.cost, dollars.saved_cost

    def _warnings(self) -> Iterator[str]:
        for entrant in self.entrants:
            model = entrant.lm.info.name if entrant.lm else entrant.name
            if filtered := sum(_bare(model) in map(_bare, case.filter_judges) for case in self.cases):
                yield (
                    f"{entrant.name} is favoured: its model also filtered {filtered} of these {len(self.cases)} "
                    "pairs, and those it disagreed with were dropped. Compare it on pairs that other models filtered."
                )
            yield from entrant.warnings
        if (groups := len({case.pair.group for case in self.cases if case.decided})) < FEW_GROUPS:
            yield f"Intervals and tests are rough with under {FEW_GROUPS} groups, and these pairs have {groups}."


def _check_failures(entrant: Entrant, runs: Sequence[Run]) -> None:
    failed = [a if a.value is None else b for run in runs for a, b in run if a.value is None or b.value is None]
    if not failed:
        return
    cause, total = (failed[0].error or failed[0].reason).rstrip("."), sum(map(len, runs))
    if len(failed) > total / 2:
        raise TooManyUnscored(len(failed), total, "pairs", cause)
    entrant.warnings.append(
        f"{entrant.name} could not score a pair {len(failed)} times in {total}, which counts as wrong; "
        f"for example: {cause}."
    )


@contextmanager
def _naming(entrant: Entrant) -> Iterator[None]:
    try:
        yield
    except TooManyUnscored as error:
        raise SteelyardError(f"Judge {entrant.name}: {error}") from error


def _bare(model: str) -> str:
    """One model goes by several providers' prefixes."""
    return model.rpartition("/")[2].lower()


def _take(options: dict[str, Any], kind: Any) -> dict[str, Any]:
    taken = {member.name: options.pop(member.name) for member in fields(kind) if member.name in options}
    return {name: value for name, value in taken.items() if value is not None}
