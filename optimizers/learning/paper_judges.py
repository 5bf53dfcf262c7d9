"""The two judges that are fitted to labels directly: one by choosing examples, one by MIPROv2 or GEPA."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import dspy

from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import OVERALL
from steelyard.optimizers.compile.failures import quiet_optimizer
from steelyard.optimizers.compile.search import search_prompts
from steelyard.programs.adapters import OptimizerAdapter
from steelyard.programs.judging.items import inert, render
from steelyard.programs.judging.judges import EXAMPLE_CHARS, Judge
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.judging.scoring import score_rows

EXAMPLE_SETS = 5
FINALISTS = 2
FIFTHS = 5
MOST_TEACHING_ROWS = 24
MIPRO_CANDIDATES = 3
MIPRO_TRIALS = 4
MIPRO_DEMOS = 2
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
class Teaching:
    """Rows to draw examples from, and other rows on which to compare the results."""

    pool: Sequence[Row]
    check: Sequence[Row]
    label_range: tuple[float, float]

    @classmethod
    def of(cls, rows: Sequence[Row], seed: int) -> "Teaching":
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


def example_judges(task: str, name: str, mode: Mode, teaching: Teaching, seed: int, *, paper: bool) -> list[Judge]:
    """The candidates: one judge for each random set of examples."""
    rng, judges = random.Random(seed), []
    for _ in range(EXAMPLE_SETS):
        judge = Judge(task, replace(EXAMPLE_JUDGE, name=name), mode)
        rows = teaching.across_fifths(FIFTHS * (2 if paper else 1), rng)
        judge.rate.demos = [teaching.example(row, name).copy(row=row.id) for row in rng.sample(rows, len(rows))]
        judges.append(judge)
    return judges


def best_judge(judges: Sequence[Judge], teaching: Teaching, lm: ScheduledLM, *, drop_early: bool) -> Judge:
    """The judge closest to the labels. With `drop_early`, only the best on half the rows see the other half."""
    half = len(teaching.check) // 2 if drop_early else 0
    errors = dict.fromkeys(range(len(judges)), 0.0)
    for rows, survivors in ((teaching.check[half:], FINALISTS), (teaching.check[:half], 1)):
        for index in errors:
            for row, verdict in zip(rows, score_rows(rows, [judges[index]], [], lm), strict=True):
                value = verdict.scores[judges[index].card.name].value
                errors[index] += 1.0 if value is None else abs(value - teaching.share(row))
        errors = dict(sorted(errors.items(), key=lambda entry: entry[1])[:survivors])
    return judges[next(iter(errors))]


def compile_with_mipro(
    judge: Judge, teaching: Teaching, lm: ScheduledLM, proposer: ScheduledLM, seed: int, *, paper: bool
) -> Judge:
    name = judge.card.name

    def closeness(gold: dspy.Example, answer: dspy.Prediction, trace: Any = None) -> float:
        return float(1 - abs(answer.scores[name] - gold.scores[name]))

    effort: dict[str, Any] = {"auto": "light"}
    run: dict[str, Any] = {}
    if not paper:
        effort = {"auto": None, "num_candidates": MIPRO_CANDIDATES}
        effort |= {"max_bootstrapped_demos": MIPRO_DEMOS, "max_labeled_demos": MIPRO_DEMOS}
        run = {"num_trials": MIPRO_TRIALS, "minibatch": False, "program_aware_proposer": False}
    trainset, valset = ([teaching.example(row, name) for row in rows] for rows in (teaching.pool, teaching.check))
    optimizer = dspy.MIPROv2(
        closeness,
        prompt_model=proposer,
        task_model=lm,
        num_threads=lm.scheduler.concurrency,
        max_errors=len(trainset) + len(valset) + 1,
        metric_threshold=0.75,
        seed=seed,
        **effort,
    )
    try:
        with quiet_optimizer(), dspy.context(lm=lm, adapter=OptimizerAdapter()):
            best = optimizer.compile(judge, trainset=trainset, valset=valset, view_data_batch_size=12, **run)
    finally:
        lm.scheduler.raise_if_stopped()
    ids = {example.item: row.id for example, row in zip(trainset, teaching.pool, strict=True)}
    compiled = Judge(judge.task, judge.criteria[0], judge.mode)
    compiled.rate.signature = best.rate.signature
    compiled.rate.demos = [dspy.Example(item=d.item, scores=d.scores, row=ids[d.item]) for d in best.rate.demos]
    return compiled


def compile_with_gepa(judge: Judge, teaching: Teaching, lm: ScheduledLM, proposer: ScheduledLM, seed: int) -> Judge:
    name = judge.card.name

    def grade(gold: dspy.Example, answer: dspy.Prediction) -> tuple[float, str]:
        given, wanted = answer.scores[name], gold.scores[name]
        comment = f" They said: {gold.comment}" if gold.comment else ""
        return 1 - abs(given - wanted), f"From 0 to 1 it gave {given:.2f}, and the raters {wanted:.2f}.{comment}"

    train, validation = (
        [teaching.example(row, name).copy(comment=inert(row.comment)).with_inputs("item") for row in rows]
        for rows in (teaching.pool, teaching.check)
    )
    compiled: Judge = search_prompts(judge, train, validation, grade, "gepa", lm, proposer, 0, GEPA_ROUNDS, seed)
    return compiled
