"""What a DSPy user expects of any module, each checked with the real optimiser or call."""

import asyncio
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dspy
import pytest

import steelyard
from steelyard import BudgetReached

from scripted.learning import between
from support import MODEL, TASK, learn, rated, write_jsonl

SAVED = Path(__file__).parents[1] / "saved" / "metric-2"
ROW = {"input": "Where is my parcel?", "output": "Sorry, we will send the parcel on monday, thanks."}


@pytest.fixture
def metric(provider):
    return steelyard.load(SAVED, api_base=provider.url)


@pytest.fixture
def lm(provider):
    return dspy.LM(MODEL, api_base=provider.url, api_key="none", model_type="chat", cache=False)


def examples(count):
    return [
        dspy.Example(input=r["input"], output=r["output"], label=r["label"]).with_inputs("input", "output")
        for r in rated(count, seed=3)
    ]


def closeness(gold, pred, *_):
    return 1 - abs(gold.label - pred.score) / 6


@pytest.mark.parametrize("name", ["LabeledFewShot", "BootstrapFewShot", "MIPROv2", "GEPA"])
def test_an_optimiser_leaves_the_metric_that_it_was_given(metric, lm, name):
    before, rows = metric.data.to_dict(), examples(8)
    with dspy.context(lm=lm):
        if name == "MIPROv2":
            mipro = dspy.MIPROv2(closeness, auto=None, num_candidates=2, max_bootstrapped_demos=1, max_labeled_demos=1)
            copy = mipro.compile(
                metric, trainset=rows[:4], valset=rows[4:], num_trials=2, minibatch=False, program_aware_proposer=False
            )
        elif name == "GEPA":
            copy = dspy.GEPA(
                lambda g, p, trace, name, part: closeness(g, p), max_metric_calls=12, reflection_lm=lm
            ).compile(metric, trainset=rows[:4])
        else:
            optimizer = dspy.LabeledFewShot(3) if name == "LabeledFewShot" else dspy.BootstrapFewShot(closeness)
            copy = optimizer.compile(metric, trainset=rows)
    assert copy is not metric and metric.data.to_dict() == before and not metric.stale
    assert copy.stale == (copy.data.to_dict()["panels"] != before["panels"])
    assert copy.stale or name in ("MIPROv2", "GEPA"), "only a search may find nothing better"
    assert copy(**ROW).score > metric.baseline


def test_a_compiled_copy_shows_its_demos_says_it_is_stale_and_keeps_the_caps(provider, tmp_path, caplog):
    metric, rows = steelyard.load(SAVED, api_base=provider.url, max_calls=2), examples(3)
    copy = dspy.LabeledFewShot(3).compile(metric, trainset=rows)
    copy(**ROW)
    assert all(row.output in provider.requests[-1].text for row in rows)
    assert "refit" in caplog.text and "refit" in copy.warnings[0] and "τ" not in repr(copy)
    metric(**ROW)
    with pytest.raises(BudgetReached):
        copy(input="Hi", output="A third call.")
    copy.save(tmp_path)
    assert steelyard.load(tmp_path).stale
    assert not steelyard.refit(tmp_path, rated(40), api_base=provider.url, check_rows=0).stale


def test_set_lm_makes_the_weights_stale_and_keeps_the_caps(provider):
    metric = steelyard.load(SAVED, api_base=provider.url, max_calls=2)
    metric.set_lm(dspy.LM("openai/other", api_base=provider.url, api_key="none", model_type="chat"))
    assert metric.stale and metric(**ROW).score and provider.requests[-1].body["model"] == "other"
    with pytest.raises(BudgetReached):
        metric(input="Hi", output="A third call.")


def test_dspy_sees_a_metrics_calls(metric):
    with dspy.track_usage() as usage:
        metric.score([ROW, {**ROW, "output": "Your parcel is late."}])
    assert usage.get_total_tokens()[MODEL]["prompt_tokens"] == metric.usage.prompt_tokens > 0
    assert "Your parcel is late." in str(metric.get_lm().history)


def test_learning_uses_dspys_configured_model_and_names_it(lm, provider, caplog):
    with dspy.context(lm=lm):
        metric = steelyard.learn(rated(20), TASK, check_rows=0)
    assert metric.data.judge_model == MODEL and f"Using {MODEL}" in caplog.text


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_reward_works_in_another_process(metric, method):
    metric(**ROW)
    context, reward = multiprocessing.get_context(method), metric.as_reward()
    arguments = {"input": ROW["input"]}, "We will send your parcel, sorry."
    with context.Pool(1) as pool:
        assert pool.apply_async(reward, arguments).get(timeout=200).score == reward(*arguments).score


def test_saving_to_a_json_path_writes_that_file(metric, tmp_path, provider):
    metric.save(tmp_path / "x.json")
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["x.json"]
    assert steelyard.load(tmp_path / "x.json", api_base=provider.url)(**ROW).score == metric(**ROW).score


def test_evaluate_takes_the_metric_itself(metric):
    devset = [dspy.Example(question=ROW["input"]).with_inputs("question")]
    result = dspy.Evaluate(devset=devset, metric=metric)(lambda question: dspy.Prediction(answer=ROW["output"]))
    assert result.score == pytest.approx(100 * metric.as_reward()(devset[0], ROW["output"]).score, abs=0.01)


def test_valset_takes_any_data(tmp_path):
    learner = steelyard.Learner(TASK, "none", model_seconds=0, check_rows=0)
    metric = learner.compile(trainset=rated(20), valset=write_jsonl(tmp_path / "more.jsonl", rated(10, seed=1)))
    assert (metric.agreement.n, metric.agreement.groups) == (30, 15)


def test_two_threads_learn_at_once(provider):
    stdout = sys.stdout
    with ThreadPoolExecutor(2) as pool:
        metrics = list(pool.map(lambda seed: learn(provider, rated(24, seed), compiler="gepa"), (1, 2)))
    assert sys.stdout is stdout and [metric.agreement.n for metric in metrics] == [24, 24]


def test_a_judge_alone_takes_a_rows_fields_and_labelled_demos(lm, provider):
    judge, rows = steelyard.Judge(TASK, "Is the reply polite?", scale=(1, 7)), examples(2)
    compiled = dspy.LabeledFewShot(2).compile(judge, trainset=rows)
    with dspy.context(lm=lm):
        assert 7 >= compiled(**ROW).score > judge(input="Hi", output="Whatever, stupid.").score >= 1
        assert (
            "Scripted remark"
            in judge(messages=[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]).reason
        )
    assert all(f"(raters: {row.label})" in provider.requests[0].text for row in rows)
    assert "[2] <turn" in provider.requests[-1].text


def test_a_proposer_alone_takes_rows(lm, provider):
    with dspy.context(lm=lm):
        criteria = steelyard.Proposer()(task=TASK, examples=examples(6), count=2).criteria
        assert asyncio.run(steelyard.Proposer().acall(task=TASK, examples=examples(6), count=2)).criteria == criteria
    assert len(criteria) == 2 and "People gave it" in between("examples", provider.requests[0].text)
    assert callable(steelyard.adapters.inspect_scorer)
