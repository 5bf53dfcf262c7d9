"""DSPy's own verbs, on a learned metric."""

import asyncio
from pathlib import Path

import dspy
import pytest

import steelyard

ROW = {"input": "Where is it?", "output": "Sorry, we will send the parcel on monday, thanks."}


@pytest.fixture
def metric(provider):
    return steelyard.load(Path(__file__).parents[1] / "saved" / "metric-1", api_base=provider.url)


def test_it_is_a_reward_when_awaited_too(metric):
    pair = dspy.Example(question=ROW["input"]).with_inputs("question"), dspy.Prediction(answer=ROW["output"])
    assert asyncio.run(metric.acall(*pair)).score == metric(*pair).score


def test_it_scores_inside_a_streamed_program(metric):
    (prediction,) = dspy.streamify(metric, async_streaming=False)(**ROW)
    assert prediction.score == metric(**ROW).score


def test_dspys_ways_of_saving_work_or_say_what_does(metric, tmp_path):
    metric.save(tmp_path / "program", save_program=True)
    assert dspy.load(tmp_path / "program", allow_pickle=True)(**ROW).score == metric(**ROW).score
    with pytest.raises(steelyard.InputError, match="saved as JSON"):
        metric.save(tmp_path / "metric.pkl")
    with pytest.raises(steelyard.InputError, match=r"steelyard\.load"):
        metric.load(tmp_path / "metric.json")
