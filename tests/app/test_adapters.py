"""What each adapter hands its framework. Inspect is the real one; in_frameworks.py runs the others for real."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import steelyard
from steelyard import SteelyardError, adapters

from scripted.learning import between
from support import essays, free_metric

SHORT, LONG = (essays(1, 1, shift)[0] for shift in (-3, 1))
ROWS = (SHORT, LONG)


def expected():
    return [free_metric()(input=row["input"], output=row["output"]).score for row in ROWS]


def test_inspect(tmp_path):
    inspect_ai = pytest.importorskip("inspect_ai")
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput
    from inspect_ai.solver import solver

    async def recorded(state, generate):
        state.output = ModelOutput.from_content("recorded", state.metadata["output"])
        state.messages.append(state.output.message)
        return state

    samples = [Sample(row["input"], metadata=row) for row in ROWS]
    scorers = [adapters.inspect_scorer(free_metric(), whole_conversation=whole) for whole in (False, True)]
    task = inspect_ai.Task(samples, solver=solver(name="recorded")(lambda: recorded)(), scorer=scorers)
    (log,) = inspect_ai.eval(task, model="mockllm/model", log_dir=str(tmp_path), display="none")
    assert [[score.value for score in sample.scores.values()] for sample in log.samples] == [
        [value] * 2 for value in expected()
    ]


def test_trl_gets_a_reward_for_text_and_for_chat():
    reward = adapters.trl_reward(free_metric())
    plain = reward([row["input"] for row in ROWS], [row["output"] for row in ROWS], trainer_state=None)
    prompts = [[{"role": "system", "content": "Be long."}, {"role": "user", "content": row["input"]}] for row in ROWS]
    assert reward(prompts, [[{"role": "assistant", "content": row["output"]}] for row in ROWS]) == plain
    assert 0 < plain[0] < 0.5 < plain[1] < 1


@pytest.fixture
def judged(provider):
    """A metric with a judge, and a function that gives the input, context and output that the judge last saw."""

    def seen():
        item = between("item", provider.requests[-1].text)
        return [between(tag, item) for tag in ("input", "context", "output")]

    return steelyard.load(Path(__file__).parents[1] / "saved" / "metric-1", api_base=provider.url), seen


def test_mlflow_gets_the_score_and_its_reason_for_joined_inputs(judged, monkeypatch):
    metric, seen = judged
    monkeypatch.setitem(sys.modules, "mlflow.entities", SimpleNamespace(Feedback=dict))
    monkeypatch.setitem(sys.modules, "mlflow.genai.scorers", SimpleNamespace(scorer=lambda score, name: score))
    feedback = adapters.mlflow_scorer(metric)(inputs={"a": "Hi.", "b": "Where?", "context": "Oslo"}, outputs="sorry")
    assert seen() == ["Hi.\n\nWhere?", "Oslo", "sorry"]
    direct = metric(input="Hi.\n\nWhere?", context="Oslo", output="sorry")
    assert feedback == {"value": direct.score, "rationale": direct.reason}


def test_deepeval_passes_by_the_threshold_and_shows_retrieved_text(judged, monkeypatch):
    metric, seen = judged
    monkeypatch.setitem(sys.modules, "deepeval.metrics", SimpleNamespace(BaseMetric=object))
    adapted, passed = adapters.deepeval_metric(metric), []
    for output in ("stupid whatever never nothing", "sorry thanks because please"):
        case = SimpleNamespace(input="Where?", actual_output=output, expected_output=None, retrieval_context=["Oslo"])
        assert adapted.measure(case) == adapted.score and seen() == ["Where?", "Oslo", output]
        passed.append(adapted.is_successful())
    assert passed == [False, True]


def test_promptfoo_reads_the_named_variable_or_else_the_prompt(judged):
    metric, seen = judged
    context = {"prompt": "Be kind. Where?", "vars": {"question": "Where?", "context": "Oslo"}}
    graded = adapters.promptfoo_assertion(metric, "question")("sorry thanks because please", context)
    assert graded["pass"] is True and json.dumps(graded) and seen()[:2] == ["Where?", "Oslo"]
    assert adapters.promptfoo_assertion(metric)("stupid whatever never", context)["pass"] is False
    assert seen()[0] == "Be kind. Where?"


def test_an_unscored_output_is_none_in_trl_and_an_error_elsewhere(judged, provider):
    provider.script = lambda asked: "No."
    assert adapters.trl_reward(judged[0])(["Where?"], ["sorry"]) == [None]
    with pytest.raises(SteelyardError, match="could not be scored"):
        adapters.promptfoo_assertion(judged[0])("sorry", {"prompt": "Where?"})
