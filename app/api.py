"""`steelyard.learn`, `refit` and `rubric`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from steelyard.core.lm.connect import ModelChoice
from steelyard.core.options import ModelAndColumnOptions
from steelyard.learning import Learner, Refitter, RubricWriter
from steelyard.learning import with_report as with_report
from steelyard.metric_bank.registry import DEFAULT_DOWNLOAD_BUDGET_MB
from steelyard.optimizers.learning.plan import DEFAULT_TOKEN_BUDGET
from steelyard.programs.learned.metric import LearnedMetric


def learn(
    data: Any,
    task: str,
    lm: ModelChoice | None = None,
    *,
    criteria: str | Path | None = None,
    aspects: Sequence[str] = (),
    judges_only: bool = False,
    example_tokens: int | None = None,
    recipe: Literal["default", "paper"] = "default",
    seed: int = 0,
    judge_lm: ModelChoice | None = None,
    proposer_lm: ModelChoice | None = None,
    pairs: Any = None,
    judging: Literal["panel", "separate"] | None = None,
    compiler: Literal["mipro", "gepa"] | None = None,
    steps: str | Path | None = None,
    max_calls_per_row: int | None = None,
    parts: int | None = None,
    harden: bool = False,
    check_rows: int | None = None,
    metrics: Sequence[str] = (),
    token_budget: int = DEFAULT_TOKEN_BUDGET,
    model_seconds: float | None = None,
    download_budget: float = DEFAULT_DOWNLOAD_BUDGET_MB,
    refine: int | None = None,
    **options: Unpack[ModelAndColumnOptions],
) -> LearnedMetric | Any:
    """Learn a metric from rated outputs.

    Args:
        data: A path, a DataFrame, or a list of dicts or `dspy.Example`s. About 80 labels work well.
        task: What the outputs are for, and what good ones do.
        lm: A litellm model name, a `dspy.LM`, "local", "local/<model>" or "none". By default `STEELYARD_LM`, else
            DSPy's configured model, else no judge: small embedded models and the bank's metrics.
        criteria: A TOML file of your own criteria, rules and guidelines, which stay whatever the labels say.
        aspects: Label columns, each of which gets a metric of its own.
        judges_only: Use no bank metric, such as a count of words.
        example_tokens: How much of the judge's prompt may be rated examples.
        recipe: "paper" is the published AutoMetrics recipe.
        seed: For folds, examples and resampling.
        judge_lm: The model that scores rows, if not `lm`.
        proposer_lm: The model that writes criteria and guidelines, if not `lm`.
        pairs: Preference pairs to learn from as well.
        judging: One call a row for all criteria, or one for each.
        compiler: Also compile the judge's instructions. The paper's recipe always does, by default with MIPROv2.
        steps: A folder of compiled steps.
        max_calls_per_row: The most LM calls that scoring a row may take.
        parts: How many parts the paper's recipe keeps (5).
        harden: Also fit the weights against attempts to game the metric.
        check_rows: Rows for the robustness check; 0 skips it.
        metrics: Bank metrics to try whatever retrieval and the budgets say.
        token_budget: Prompt tokens a row for the embedded judge.
        model_seconds: CPU time for bank metrics that run a model.
        download_budget: Megabytes that bank metrics may download.
        refine: Rounds in which the paper's recipe revises its criteria from their worst mistakes (0).
        **options: `ModelOptions`, such as `api_base` and `max_cost`, and `ColumnOptions`, such as `label` and `rater`.

    Returns:
        A `LearnedMetric`, or with `aspects` a dict that holds one for each.

    Example:
        metric = steelyard.learn("ratings.csv", "Reply to a customer.", "openai/gpt-6-luna", max_cost=2)
    """
    learner = Learner(task, lm, **_keywords(locals(), "data", "task", "lm"))
    return learner.compile_aspects(trainset=data) if aspects else learner.compile(trainset=data)


def refit(
    metric: LearnedMetric | str | Path,
    data: Any = None,
    lm: ModelChoice | None = None,
    *,
    criteria: str | Path | None = None,
    judges_only: bool | None = None,
    example_tokens: int | None = None,
    pairs: Any = None,
    max_calls_per_row: int | None = None,
    parts: int | None = None,
    harden: bool | None = None,
    check_rows: int | None = None,
    seed: int | None = None,
    proposer_lm: ModelChoice | None = None,
    **options: Unpack[ModelAndColumnOptions],
) -> LearnedMetric:
    """Fit a metric again: on more labels, with another judge, or after editing its criteria.

    Args:
        metric: A learned metric or its folder. Neither is changed.
        data: All the labels, old and new. A rubric needs none.
        lm: Another judge. By default, the one that it has.
        criteria: The edited criteria.toml. By default, the one in the folder that the metric came from.
        judges_only, example_tokens, harden, seed: As for `learn`. By default, as the metric was learned.
        pairs, max_calls_per_row, parts, check_rows, proposer_lm, **options: As for `learn`.

    Returns:
        A new `LearnedMetric`, whose `evaluation.edits` says what each edit did.

    Example:
        steelyard.refit("my-metric", "ratings.csv", criteria="my-metric/criteria.toml").save("my-metric")
    """
    return Refitter(metric, lm, **_keywords(locals(), "metric", "data", "lm")).compile(trainset=data)


def rubric(
    task: str,
    data: Any = None,
    lm: ModelChoice | None = None,
    *,
    policy: str | None = None,
    criteria: str | Path | None = None,
    check_rows: int | None = None,
    seed: int = 0,
    **options: Unpack[ModelAndColumnOptions],
) -> LearnedMetric:
    """Make a metric with no labels. It is marked as not checked against people until you `refit` it with some.

    Args:
        task: What the outputs are for, and what good ones do.
        data: Sample outputs, which shape the criteria and test the metric against gaming.
        lm: The judge, which also writes the criteria.
        policy: The text of a document that outputs must follow.
        criteria: A TOML file of your own criteria, rules and guidelines. If it has criteria, none are written.
        check_rows, seed, **options: As for `learn`.

    Returns:
        A `LearnedMetric` that scores from 0 to 100.

    Example:
        steelyard.rubric("Reply to a customer.", "logs.jsonl", "openai/gpt-6-luna").save("my-metric")
    """
    return RubricWriter(task, lm, **_keywords(locals(), "task", "data", "lm")).compile(trainset=data)


def _keywords(arguments: Mapping[str, Any], *positional: str) -> dict[str, Any]:
    """A function's keyword arguments, without those that are None, so that a refit keeps the metric's own."""
    given = {name: value for name, value in arguments.items() if name not in (*positional, "options")}
    return {name: value for name, value in given.items() if value is not None} | dict(arguments["options"])
