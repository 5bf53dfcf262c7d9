"""The learner: generate, retrieve, teach, score, fuse."""

from collections.abc import Sequence

from steelyard.core.lm.options import LMOptions
from steelyard.optimizers.learning import paper
from steelyard.optimizers.learning.assemble import Scored, fitted_metric
from steelyard.optimizers.learning.candidates import teach_and_score
from steelyard.optimizers.learning.generate import generate_criteria, reserved_names
from steelyard.optimizers.learning.labelled import Labelled, all_rows
from steelyard.optimizers.learning.plan import Run
from steelyard.optimizers.learning.preparation import meet_judge
from steelyard.optimizers.learning.retrieve import retrieve_bank, retrieve_criteria
from steelyard.programs.learned.metric import LearnedMetric


def learn(run: Run, aspects: Sequence[Labelled], options: LMOptions) -> list[LearnedMetric]:
    """A metric for each aspect. There is one, unless several label columns share their judge's calls."""
    return [fitted_metric(run, scored, options) for scored in candidates(run, aspects)]


def candidates(run: Run, aspects: Sequence[Labelled]) -> list[Scored]:
    """Everything before the fit: for each aspect, its candidates and their held-out scores."""
    rows, taken = all_rows(aspects), reserved_names(run, aspects)
    meet_judge(run, aspects[0].rows)
    if run.settings.paper:
        return [Scored(each, *paper.candidates(run, each.rows, set(taken))) for each in aspects]
    generated = generate_criteria(run, rows, taken)
    criteria = retrieve_criteria(run, generated, rows, taken)
    bank = retrieve_bank(run, rows)
    return teach_and_score(run, aspects, criteria, bank)
