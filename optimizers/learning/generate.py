"""Step 1: criteria for the task. No label shapes them, so every row can test them."""

import random
from collections.abc import Callable, Sequence

import dspy

from steelyard.core.lm.failures import CallFailed, PromptTooLong
from steelyard.core.rows import Row
from steelyard.metric_bank import registry
from steelyard.metric_bank.criteria import OVERALL, RATING, Criterion
from steelyard.optimizers.learning.labelled import Labelled
from steelyard.optimizers.learning.plan import Run
from steelyard.programs.judging.judges import EXAMPLE_CHARS
from steelyard.programs.proposing.proposers import Proposer, without_near_duplicates
from steelyard.programs.proposing.rated_examples import unrated

DRAFTED = 5
_SHORTEST_EXAMPLE = 200


def generate_criteria(run: Run, rows: Sequence[Row], taken: set[str]) -> list[Criterion]:
    """The owner's criteria, then as many drafted ones as leave the metric readable, named apart from `taken`."""
    own = list(run.owner.criteria)
    taken.update(criterion.name for criterion in own)
    if not run.writer or len(own) >= DRAFTED:
        return own
    shuffled = random.Random(run.settings.seed).sample(list(rows), len(rows))
    varied = list({row.group: row for row in shuffled}.values())
    drafted = write(run, run.steps.drafter, lambda chars: unrated(varied, chars), DRAFTED - len(own), own)
    distinct = without_near_duplicates([*own, *drafted])
    return [*own, *(criterion.named_apart(taken) for criterion in drafted if criterion in distinct)]


def reserved_names(run: Run, aspects: Sequence[Labelled]) -> set[str]:
    named = [OVERALL, RATING, *(each for aspect in aspects for each in (aspect.plain, aspect.rating))]
    columns = (key for aspect in aspects for row in aspect.rows for key in row.scores)
    rules = (rule.name for rule in run.owner.rules)
    return {*columns, *rules, *(each.name for each in named), *(card.name for card in registry.cards())}


def write(
    run: Run, proposer: Proposer, examples: Callable[[int], str], count: int, in_use: Sequence[Criterion]
) -> list[Criterion]:
    """`examples` gives their text at so many characters each, which is halved until the model can read it."""
    chars = EXAMPLE_CHARS
    while True:
        try:
            with dspy.context(lm=run.writer, trace=None):
                return proposer.write(run.task, examples(chars), count, in_use)
        except CallFailed as error:
            if isinstance(error, PromptTooLong) and (chars := chars // 2) >= _SHORTEST_EXAMPLE:
                continue
            kind = "rubrics" if proposer.kind == "rubric" else "criteria"
            run.warnings.append(f"The proposer could not write {kind} ({error}). Try a stronger `proposer_lm`.")
            return []
