"""Step 1: judges written for the task, from the rows that may teach them."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import dspy
from dspy.utils.exceptions import AdapterParseError

from steelyard.core.lm.failures import CallFailed, PromptTooLong
from steelyard.core.rows import Row
from steelyard.metric_bank.card import MetricCard
from steelyard.metric_bank.criteria import Criterion
from steelyard.optimizers.compile.failures import MostlyFailed
from steelyard.optimizers.compile.search import OPTIMIZERS
from steelyard.optimizers.learning import paper_judges
from steelyard.optimizers.learning.plan import RUBRIC_JUDGES, SINGLE_JUDGES, Run
from steelyard.optimizers.learning.refine import refine
from steelyard.programs.judging.judges import EXAMPLE_CHARS, Judge
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.proposing.proposers import Proposer, without_near_duplicates
from steelyard.programs.proposing.rated_examples import best_and_worst, contrasts_and_ends

logger = logging.getLogger(__name__)

_SHORTEST_EXAMPLE = 200


@dataclass
class Generated:
    """The judges that came of one set of rows."""

    groups: frozenset[str] = frozenset()  # whose labels they saw
    criteria: list[Criterion] = field(default_factory=list)  # these can share a call
    fitted: list[Judge] = field(default_factory=list)  # these have prompts of their own

    def cards(self) -> list[MetricCard]:
        return [criterion.card for criterion in self.criteria] + [judge.card for judge in self.fitted]

    def only(self, names: set[str]) -> "Generated":
        criteria = [criterion for criterion in self.criteria if criterion.name in names]
        return Generated(self.groups, criteria, [judge for judge in self.fitted if judge.card.name in names])


def generate(run: Run, rows: Sequence[Row], mode: Mode, taken: set[str]) -> Generated:
    """Single-criterion, rubric, example and compiled judges, as far as the models allow, named apart from `taken`."""
    assert run.writer and run.judge
    logger.info(f"Generating judges from {len(rows)} rows.")
    taught = Generated(frozenset(row.group for row in rows))
    pool = ThreadPoolExecutor(3 if run.judge.info.kind == "hosted" else 1)
    try:
        writing = pool.submit(_write_criteria, run, rows)
        taught.fitted = [] if run.yes_no_judge else list(_fit_judges(run, pool, rows, mode, taken))
        taught.criteria = refine(
            run, [criterion.named_apart(taken) for criterion in writing.result()], rows, mode, taken
        )
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return taught


def _write_criteria(run: Run, rows: Sequence[Row]) -> list[Criterion]:
    """Under the default recipe the rubrics are asked to differ from the single criteria, and repeats are merged."""
    criteria = _write(run, run.steps.proposer, rows, SINGLE_JUDGES, [])
    if not run.yes_no_judge:
        criteria += _write(run, run.steps.rubric_proposer, rows, RUBRIC_JUDGES, [] if run.settings.paper else criteria)
    return criteria if run.settings.paper else without_near_duplicates(criteria)


def _write(
    run: Run, proposer: Proposer, rows: Sequence[Row], count: int, in_use: Sequence[Criterion]
) -> list[Criterion]:
    chars, show = EXAMPLE_CHARS, best_and_worst if run.settings.paper else contrasts_and_ends
    while True:
        try:
            with dspy.context(lm=run.writer, trace=None):
                return proposer.write(run.task, show(rows, chars), count, in_use)
        except CallFailed as error:
            if isinstance(error, PromptTooLong) and (chars := chars // 2) >= _SHORTEST_EXAMPLE:
                continue
            kind = "rubric" if proposer.kind == "rubric" else "single-criterion"
            run.warnings.append(f"The proposer could not write {kind} judges ({error}). Try a stronger --proposer-lm.")
            return []


def _fit_judges(
    run: Run, pool: ThreadPoolExecutor, rows: Sequence[Row], mode: Mode, taken: set[str]
) -> Iterator[Judge]:
    assert run.writer and run.judge
    seed, paper = run.settings.seed, run.settings.paper
    teaching = paper_judges.Teaching.of(rows, seed)
    if len(teaching.check) < 2:
        run.notes.append("Too few rows could teach for an example judge or a compiled judge.")
        return
    name = paper_judges.EXAMPLE_JUDGE.named_apart(taken).name
    candidates = paper_judges.example_judges(run.task, name, mode, teaching, seed, paper=paper)
    choosing = pool.submit(paper_judges.best_judge, candidates, teaching, run.judge, drop_early=not paper)
    student = Judge(run.task, paper_judges.COMPILED_JUDGE.named_apart(taken), mode)
    if run.judge.info.kind != "hosted":
        choosing.result()  # taking turns keeps a local model's cached prefix useful
    try:
        if run.settings.compiler == "gepa":
            compiled = [paper_judges.compile_with_gepa(student, teaching, run.judge, run.writer, seed)]
        else:
            compiled = [paper_judges.compile_with_mipro(student, teaching, run.judge, run.writer, seed, paper=paper)]
    except (CallFailed, AdapterParseError, MostlyFailed) as error:
        cause = " ".join(str(error).split())[:200]
        compiler = OPTIMIZERS[run.settings.compiler]
        run.warnings.append(f"{compiler} could not compile a judge ({cause}). Try a stronger --proposer-lm.")
        compiled = []
    yield from (choosing.result(), *compiled)
