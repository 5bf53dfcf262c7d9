"""The kinds of judge that can be audited. Each gives both sides of every pair a score, higher for better."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, groupby, product

from steelyard.core.errors import InputError
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.progress import track
from steelyard.core.rows import Row
from steelyard.metric_bank.catalog import unmet_need
from steelyard.metric_bank.protocol import Metric, Score
from steelyard.optimizers.audit.pairs import Case, fingerprint
from steelyard.programs.judging.items import without_cut_sizes
from steelyard.programs.judging.judges import Judge
from steelyard.programs.judging.modes import PROBED_ROWS, find_mode
from steelyard.programs.judging.pair_judge import PairJudge
from steelyard.programs.judging.prompts import EXPECTED
from steelyard.programs.judging.scoring import score_rows
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.synthesis.criteria import PairCriterion

Run = list[tuple[Score, Score]]  # one for each case
PAPER_RUNS = 3


@dataclass(kw_only=True)
class AuditedJudge:
    name: str
    kind: str
    lm: ScheduledLM | None = None
    scale: tuple[float, float] | None = None  # its worst and best possible scores, where it has them
    seen: frozenset[str] = frozenset()  # fingerprints of the pairs that it was compiled on
    warnings: list[str] = field(default_factory=list)

    def check(self, cases: Sequence[Case]) -> None:
        """Refuse pairs that this judge cannot score, without spending."""

    def probe(self, cases: Sequence[Case]) -> None:
        """Make the first call, which shows whether the model answers at all."""

    def estimate(self, cases: Sequence[Case], runs: int | None) -> Usage:
        return Usage()

    def runs(self, cases: Sequence[Case], runs: int | None) -> list[Run]:
        raise NotImplementedError

    def run_count(self, asked: int | None) -> int:
        """Only a hosted model can answer the same prompt in two ways."""
        return (asked or PAPER_RUNS) if self.lm and self.lm.info.kind == "hosted" else 1


@dataclass(kw_only=True)
class ModelJudge(AuditedJudge):
    lm: ScheduledLM
    program: PairJudge
    mode_is_known: bool = False

    def probe(self, cases: Sequence[Case]) -> None:
        if not self.mode_is_known:
            self.program.mode = find_mode(self.lm, self.program.task, [case.pair.a for case in cases[:PROBED_ROWS]])
            self.mode_is_known = True

    def estimate(self, cases: Sequence[Case], runs: int | None) -> Usage:
        usage = self.lm.estimate(self._calls(cases, runs))
        if not self.mode_is_known and self.program.mode == EXPECTED:
            usage.add(Usage.of_call(*self.program.on(None).estimate(Row()), self.lm.info.price))
        return usage

    def runs(self, cases: Sequence[Case], runs: int | None) -> list[Run]:
        def score(criterion: PairCriterion | None, rows: list[Row]) -> Iterator[Score]:
            judge = self.program.on(criterion)
            for verdict in score_rows(map(self.program.shown, rows), [judge], [], self.lm):
                yield verdict.scores[judge.names[0]]

        self._warn_of_cuts(cases)
        self.lm.prefetch(lambda: [call() for call, _ in self._calls(cases, runs)])  # one batch for all runs
        return _repeated(self, cases, runs, score, by_criterion=True)

    def _calls(self, cases: Sequence[Case], runs: int | None) -> Iterator[tuple[Callable[[], None], int]]:
        """Every call of every run, with the tokens that its reply is likely to take."""

        def call(judge: Judge, row: Row, number: int) -> None:
            with _as_repeat(self.lm, number):
                judge.judge(row)

        for criterion, rows in _distinct_sides(cases, by_criterion=True):
            judge = self.program.on(criterion)
            _, reply_tokens = judge.estimate(Row())
            for row, number in product(map(self.program.shown, rows), range(self.run_count(runs))):
                yield partial(call, judge, row, number), reply_tokens

    def _warn_of_cuts(self, cases: Sequence[Case]) -> None:
        judge, blind, shortened = self.program.on(None), 0, 0
        decided = [case.pair for case in cases if case.decided]
        for pair in decided:
            a, b = (judge.item(self.program.shown(row)) for row in (pair.a, pair.b))
            shortened += a.shortened or b.shortened
            alike = without_cut_sizes(a.text) == without_cut_sizes(b.text)
            blind += alike and fingerprint(pair.a) != fingerprint(pair.b)
        if shortened or blind:
            unseen = f" In {blind} of them the cut hid all that differs between the sides." if blind else ""
            count = f"{max(shortened, blind)} of {len(decided)} pairs"
            self.warnings.append(f"{count} were shortened before {self.name} read them.{unseen}")


@dataclass(kw_only=True)
class LearnedJudge(AuditedJudge):
    metric: LearnedMetric

    def probe(self, cases: Sequence[Case]) -> None:
        list(self.metric.stream([cases[0].pair.a]))

    def estimate(self, cases: Sequence[Case], runs: int | None) -> Usage:
        ((_, rows),) = _distinct_sides(cases, by_criterion=False)
        return self.metric.estimate(rows * self.run_count(runs))

    def runs(self, cases: Sequence[Case], runs: int | None) -> list[Run]:
        def score(criterion: PairCriterion | None, rows: list[Row]) -> Iterator[Score]:
            return (Score(result.score, result.reason, result.error or "") for result in self.metric.stream(rows))

        return _repeated(self, cases, runs, score, by_criterion=False)


@dataclass(kw_only=True)
class MetricJudge(AuditedJudge):
    """A bank metric or a user's function."""

    metric: Metric

    def check(self, cases: Sequence[Case]) -> None:
        unmet = [need for case in cases if (need := unmet_need(self.metric.card, case.pair.a))]
        if len(unmet) > len(cases) / 2:
            raise InputError(f"{self.name} {unmet[0]}, which {len(unmet)} of {len(cases)} pairs lack. Drop that judge.")

    def runs(self, cases: Sequence[Case], runs: int | None) -> list[Run]:
        def score(criterion: PairCriterion | None, rows: list[Row]) -> list[Score]:
            scores = self.metric.score(rows)
            if self.metric.card.direction != "lower":
                return scores
            return [one if one.value is None else replace(one, value=-one.value) for one in scores]

        return _repeated(self, cases, runs, score, by_criterion=False)


@dataclass(kw_only=True)
class RecordedJudge(AuditedJudge):
    lookup: Callable[[Case], list[tuple[Score, Score]]]  # a case's scores in each run

    def runs(self, cases: Sequence[Case], runs: int | None) -> list[Run]:
        return [list(run) for run in zip(*map(self.lookup, cases), strict=True)]


def _distinct_sides(cases: Sequence[Case], *, by_criterion: bool) -> list[tuple[PairCriterion | None, list[Row]]]:
    """A side that several pairs share is scored once."""

    def criterion_of(case: Case) -> PairCriterion | None:
        return case.criterion if by_criterion else None

    return [
        (criterion, list({fingerprint(row): row for case in same for row in (case.pair.a, case.pair.b)}.values()))
        for criterion, same in groupby(sorted(cases, key=lambda case: repr(criterion_of(case))), criterion_of)
    ]


def _repeated(
    judge: AuditedJudge,
    cases: Sequence[Case],
    asked: int | None,
    score: Callable[[PairCriterion | None, list[Row]], Iterable[Score]],
    *,
    by_criterion: bool,
) -> list[Run]:
    sides = _distinct_sides(cases, by_criterion=by_criterion)
    keys = [(criterion, fingerprint(row)) for criterion, rows in sides for row in rows]
    wanted = [
        [(case.criterion if by_criterion else None, fingerprint(row)) for row in (case.pair.a, case.pair.b)]
        for case in cases
    ]
    runs, count = [], judge.run_count(asked)
    for number in range(count):
        title = f"{judge.name}, run {number + 1} of {count}" if count > 1 else judge.name
        with _as_repeat(judge.lm, number):
            made = track(chain.from_iterable(score(*part) for part in sides), title, len(keys), unit="side")
            scores = dict(zip(keys, made, strict=True))
        runs.append([(scores[a], scores[b]) for a, b in wanted])
    return runs


@contextmanager
def _as_repeat(lm: ScheduledLM | None, number: int) -> Iterator[None]:
    """Keeps the store from answering a later run with the first. Unlike `replicate`, this reaches pool threads."""
    if lm and number:
        lm.kwargs["rollout_id"] = number
    try:
        yield
    finally:
        if lm:
            lm.kwargs.pop("rollout_id", None)
