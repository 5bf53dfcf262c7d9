"""A learned metric in other frameworks. Each function imports its framework itself.

Scores are on the labels' scale, and a pass is a score of at least `metric.threshold` that breaks no must-pass check.
An unscored row is an error, except in TRL, where it is None.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from steelyard.core.errors import SteelyardError
from steelyard.core.reading import row_from_fields
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result
from steelyard.saved import opened

NAME = "steelyard"


def trl_reward(metric: LearnedMetric | str | Path) -> Callable[..., list[float | None]]:
    """Use a metric as a reward in TRL. A `context` column of the dataset reaches the judges.

    Args:
        metric: A learned metric, or its folder.

    Returns:
        A reward function, with values in (0, 1).

    Example:
        GRPOTrainer(model, reward_funcs=trl_reward("my-metric"), train_dataset=prompts)
    """
    reward = opened(metric).as_reward()

    def steelyard_reward(prompts: Sequence[Any], completions: Sequence[Any], **columns: Any) -> list[float | None]:
        rows = []
        for place, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
            asked = prompt if isinstance(prompt, str) else [turn for turn in prompt if turn["role"] != "system"]
            fields = {"input": asked, "output": completion}
            if not isinstance(completion, str) and len(completion) > 1:  # it called tools
                fields = {"messages": [*asked, *completion]}
            rows.append(
                row_from_fields({**fields, "context": columns["context"][place] if "context" in columns else None})
            )
        return [reward.value(result) for result in reward.metric.stream(rows)]

    return steelyard_reward


def inspect_scorer(metric: LearnedMetric | str | Path, *, whole_conversation: bool = False) -> Any:
    """Use a metric in Inspect.

    Args:
        metric: A learned metric, or its folder.
        whole_conversation: Score all the messages, and not only the final output.

    Returns:
        A scorer.

    Example:
        Task(dataset=samples, scorer=inspect_scorer("my-metric"))
    """
    from inspect_ai.model import messages_to_openai
    from inspect_ai.scorer import Score, mean, scorer, stderr

    learned = opened(metric)

    async def score(state: Any, target: Any) -> Any:
        fields = {"input": state.input_text, "output": state.output.completion, "references": list(target)}
        if whole_conversation:
            fields = {"messages": await messages_to_openai(state.messages)}
        result = await asyncio.to_thread(_scored, learned, fields)
        return Score(value=result.score, explanation=result.reason, metadata=result.parts)

    return scorer(metrics=[mean(), stderr()], name=NAME)(lambda: score)()


def mlflow_scorer(metric: LearnedMetric | str | Path) -> Any:
    """Use a metric in MLflow. The values of a row's `inputs` are joined into one input.

    Args:
        metric: A learned metric, or its folder.

    Returns:
        A scorer.

    Example:
        mlflow.genai.evaluate(data=rows, scorers=[mlflow_scorer("my-metric")])
    """
    from mlflow.entities import Feedback
    from mlflow.genai.scorers import scorer

    learned = opened(metric)

    def score(inputs: Mapping[str, Any], outputs: Any) -> Any:
        asked = {name: value for name, value in inputs.items() if name != "context"}
        joined = next(iter(asked.values())) if len(asked) == 1 else "\n\n".join(map(str, asked.values()))
        result = _scored(learned, {"input": joined, "output": outputs, "context": inputs.get("context")})
        return Feedback(value=result.score, rationale=result.reason)

    return scorer(score, name=NAME)


def promptfoo_assertion(
    metric: LearnedMetric | str | Path, input_variable: str | None = None
) -> Callable[[Any, Any], dict[str, Any]]:
    """Use a metric in promptfoo.

    Args:
        metric: A learned metric, or its folder.
        input_variable: The test's variable that holds the input. By default, the input is the whole prompt.

    Returns:
        The function that a Python assertion's file must define.

    Example:
        get_assert = promptfoo_assertion("my-metric", "question")
    """
    learned = opened(metric)

    def get_assert(output: Any, context: Mapping[str, Any]) -> dict[str, Any]:
        variables = context.get("vars") or {}
        asked = variables[input_variable] if input_variable else context.get("prompt")
        result = _scored(learned, {"input": asked, "output": output, "context": variables.get("context")})
        return {"pass": _passes(learned, result), "score": result.score, "reason": result.reason}

    return get_assert


def deepeval_metric(metric: LearnedMetric | str | Path) -> Any:
    """Use a metric in DeepEval.

    Args:
        metric: A learned metric, or its folder.

    Returns:
        A `BaseMetric` for `LLMTestCase`s.

    Example:
        assert_test(test_case, [deepeval_metric("my-metric")])
    """
    from deepeval.metrics import BaseMetric

    learned = opened(metric)

    class SteelyardMetric(BaseMetric):
        def __init__(self) -> None:
            self.threshold = learned.threshold

        def measure(self, test_case: Any, *args: Any, **kwargs: Any) -> float | None:
            texts = {
                "input": test_case.input,
                "output": test_case.actual_output,
                "references": test_case.expected_output,
            }
            result = _scored(learned, {**texts, "context": test_case.retrieval_context or test_case.context})
            self.score, self.reason, self.success = result.score, result.reason, _passes(learned, result)
            return result.score

        async def a_measure(self, test_case: Any, *args: Any, **kwargs: Any) -> float | None:
            return await asyncio.to_thread(self.measure, test_case)

        def is_successful(self) -> bool:
            return bool(self.success)

        @property
        def __name__(self) -> str:
            return NAME

    return SteelyardMetric()


def _scored(metric: LearnedMetric, fields: Mapping[str, Any]) -> Result:
    (result,) = metric.stream([row_from_fields(fields)])
    if result.error:
        raise SteelyardError(f"This output could not be scored: {result.error}")
    return result


def _passes(metric: LearnedMetric, result: Result) -> bool:
    return result.score is not None and result.score >= metric.threshold and not result.failed
