"""The page of an optimisation."""

from steelyard.optimizers.agents.result import Optimization
from steelyard.optimizers.agents.subjects import prompts_of
from steelyard.pages.plots import Point, line
from steelyard.pages.rendering import render_page

EXAMPLES_SHOWN = 5


def optimization_report(result: Optimization) -> str:
    arms = []
    for arm in result.arms:
        points = [Point(spent, score, f"{score:.3f} after {spent} rollouts") for spent, score in arm.search.curve]
        runs = zip(result.unoptimised.trials, arm.assessment.trials, strict=True)
        changed = [(old[0], new[0]) for old, new in runs if old[0].row and new[0].row and old[0].row != new[0].row]
        plot = line(points, "Rollouts", "Best validation reward")
        arms.append({"arm": arm, "prompts": prompts_of(arm.program), "plot": plot, "runs": changed[:EXAMPLES_SHOWN]})
    return render_page("optimization.html", result=result, arms=arms)
