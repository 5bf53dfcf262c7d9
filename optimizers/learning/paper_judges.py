"""The paper's two judges that are fitted to labels directly: one by choosing examples, one by MIPROv2 or GEPA."""

import functools
import random
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any, cast

import dspy
from dspy.utils.exceptions import AdapterParseError

from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.rows import Row
from steelyard.core.wording import one_line
from steelyard.metric_bank.criteria import OVERALL, Criterion
from steelyard.optimizers.compile.failures import MostlyFailed
from steelyard.optimizers.compile.search import OPTIMIZERS, search_prompts
from steelyard.optimizers.learning.plan import Run
from steelyard.programs.judging.items import inert, render
from steelyard.programs.judging.judges import EXAMPLE_CHARS, Judge
from steelyard.programs.judging.scoring import score_rows

EXAMPLE_SETS = 5
FIFTHS = 5
MOST_TEACHING_ROWS = 24
MIPRO_DEMOS = 4
GEPA_ROUNDS = 5

EXAMPLE_JUDGE = replace(
    OVERALL,
    name="like_the_examples",
    kind="example",
    question="Would the people who rated the examples rate this output highly?",
    description="Overall quality, judged by analogy with rated examples.",
    intended_use="Tastes that are easier to show than to state.",
    limitations="Long prompts, and only as representative as its few examples.",
)
COMPILED_JUDGE = replace(
    OVERALL,
    name="predicted_rating",
    kind="compiled",
    question="Would the people who set this task rate this output highly?",
    description="A direct prediction of the raters' label.",
    intended_use="Whatever the named criteria miss.",
    limitations="Compiled on few rows, so its prompt may fit their accidents.",
)


@dataclass(frozen=True)
class RatedRows:
    """Rows to draw examples from, and other rows on which to compare the results."""

    pool: Sequence[Row]
    check: Sequence[Row]
    label_range: tuple[float, float]

    @classmethod
    def of(cls, rows: Sequence[Row], seed: int) -> "RatedRows":
        labels = [row.label or 0.0 for row in rows]
        teaching = cls(rows, (), (min(labels), max(labels)))
        spread = teaching.across_fifths(MOST_TEACHING_ROWS, random.Random(seed))
        ranked = sorted(spread, key=teaching.share)
        checked = [place % 5 in (1, 3) for place in range(len(ranked))]
        pool = [row for row, check in zip(ranked, checked, strict=True) if not check]
        check = [row for row, check in zip(ranked, checked, strict=True) if check]
        return replace(teaching, pool=pool, check=check[::2] + check[1::2])  # each half spans the labels

    def share(self, row: Row) -> float:
        """The row's label, from 0 to 1."""
        low, high = self.label_range
        return ((row.label or 0.0) - low) / (high - low) if high > low else 0.5

    def across_fifths(self, count: int, rng: random.Random) -> list[Row]:
        """Random rows of the pool, from each fifth of the label range in turn."""
        fifths: list[list[Row]] = [[] for _ in range(FIFTHS)]
        for row in rng.sample(list(self.pool), len(self.pool)):
            fifths[min(int(self.share(row) * FIFTHS), FIFTHS - 1)].append(row)
        return [row for row in chain(*zip_longest(*fifths)) if row is not None][:count]

    def example(self, row: Row, name: str) -> dspy.Example:
        item = render(row, EXAMPLE_CHARS, cut_output=True).text
        return dspy.Example(item=item, scores={name: round(self.share(row), 3)}).with_inputs("item")


def fit_judges(run: Run, pool: Executor, rows: Sequence[Row], taken: set[str]) -> list[Judge]:
    """The example judge and the compiled judge, as far as the rows and the proposer allow."""
    assert run.judge
    rated = RatedRows.of(rows, run.settings.seed)
    if len(rated.check) < 2:
        run.notes.append("There are too few rated rows to make a judge from examples, or to compile one.")
        return []
    by_example, student = (untaught(run, each.named_apart(taken)) for each in (EXAMPLE_JUDGE, COMPILED_JUDGE))
    candidates = example_candidates(by_example, rated, run.settings.seed)
    choosing = pool.submit(closest_to_labels, candidates, rated, run.judge)
    if not run.hosted_judge:
        choosing.result()  # taking turns keeps a local model's cached prefix useful
    try:
        compiled = [compiled_judge(run, student, rated)]
    except (CallFailed, AdapterParseError, MostlyFailed) as error:
        cause, compiler = one_line(error, 200), OPTIMIZERS[run.settings.compiler or "mipro"]
        run.warnings.append(f"{compiler} could not compile a judge ({cause}). Try a stronger `proposer_lm`.")
        compiled = []
    return [choosing.result(), *compiled]


def untaught(run: Run, criterion: Criterion) -> Judge:
    return Judge(run.task, criterion, run.mode, prompt_version=run.prompt_version)


def example_candidates(student: Judge, rated: RatedRows, seed: int) -> list[Judge]:
    """Copies of `student`, each with its own random set of examples."""
    rng, judges = random.Random(seed), [student.deepcopy() for _ in range(EXAMPLE_SETS)]
    for judge in judges:
        rows = rated.across_fifths(2 * FIFTHS, rng)
        judge.rate.demos = [rated.example(row, judge.card.name).copy(row=row.id) for row in rng.sample(rows, len(rows))]
    return judges


def closest_to_labels(judges: Sequence[Judge], rated: RatedRows, lm: ScheduledLM) -> Judge:
    def error(judge: Judge) -> float:
        values = [verdict.scores[judge.card.name].value for verdict in score_rows(rated.check, [judge], [], lm)]
        return sum(1.0 if v is None else abs(v - rated.share(row)) for v, row in zip(values, rated.check, strict=True))

    return min(judges, key=error)


def compiled_judge(run: Run, judge: Judge, rated: RatedRows) -> Judge:
    assert run.judge and run.writer
    name, gepa = judge.card.name, run.settings.compiler == "gepa"

    def grade(gold: dspy.Example, answer: dspy.Prediction) -> tuple[float, str]:
        given, wanted = answer.scores[name], gold.scores[name]
        comment = f" They said: {gold.comment}" if gold.get("comment") else ""
        return 1 - abs(given - wanted), f"From 0 to 1 it gave {given:.2f}, and the raters {wanted:.2f}.{comment}"

    def example(row: Row) -> dspy.Example:
        return rated.example(row, name).copy(**({"comment": inert(row.comment)} if gepa else {})).with_inputs("item")

    train, validation = [*map(example, rated.pool)], [*map(example, rated.check)]
    search = functools.partial(search_prompts, judge, train, validation, grade)
    if gepa:
        best = search("gepa", run.judge, run.writer, 0, GEPA_ROUNDS, run.settings.seed)
    else:
        effort: Any = {"labeled_demos": MIPRO_DEMOS, "auto": "light", "examples_per_summary": 12}
        best = search("mipro", run.judge, run.writer, MIPRO_DEMOS, 0, run.settings.seed, **effort)
    ids = {each.item: row.id for each, row in zip(train, rated.pool, strict=True)}
    best.rate.demos = [dspy.Example(item=d.item, scores=d.scores, row=ids[d.item]) for d in best.rate.demos]
    return cast(Judge, best)
