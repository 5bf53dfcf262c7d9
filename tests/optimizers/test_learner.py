import json
import random
import re
from collections import Counter

import dspy
import pandas as pd
import pytest
from scipy.stats import kendalltau
from sklearn.metrics import roc_auc_score

import steelyard
from steelyard import BudgetReached, InputError, SteelyardError

from scripted.answers import answer
from scripted.exchange import Refusal, chance
from scripted.learning import between, criteria_in, is_judging, is_teaching, judged_text, verdicts
from support import MODEL, TASK, learn, rated


def unseen_scores(metric, rows):
    return metric.score(rows)["score"], [row["label"] for row in rows]


def test_the_default_recipe_learns_what_only_a_judge_can_see(provider):
    rows = rated(80)
    for row in rows:
        row["comment"], row["system"] = f"Remark on {row['id']}.", "EXTRA-COLUMN"
    metric = learn(provider, rows, check_rows=None)
    asked_for = {name for asked in provider.requests for name in criteria_in(asked)}
    assert {"meaning_kept", "rating", "overall_quality"} <= asked_for
    assert any('{"names": [' in asked.text for asked in provider.requests), "general criteria are retrieved"
    assert all("Remark on" in between("examples", asked.text) for asked in filter(is_teaching, provider.requests))
    assert not any("Remark on" in between("item", asked.text) for asked in provider.requests)
    assert not any("EXTRA-COLUMN" in asked.text for asked in provider.requests)
    assert metric.evaluation.usage.calls == provider.stats["calls"] < 250
    assert metric.agreement.n == 80 and metric.agreement.significant
    assert metric.agreement.baselines["no_judges"].lead_low > 0
    assert (
        metric.agreement.low < kendalltau(*unseen_scores(metric, rated(60, seed=1))).statistic < metric.agreement.high
    )
    assert metric.usage.calls == 60, "one call a row"
    assert criteria_in(provider.requests[-1]) == ["rating", *(n for n in metric.data.panels[0].names if n != "rating")]
    assert set(criteria_in(provider.requests[-1])) == set(metric.weights), "only weighted parts are paid for"
    assert len(metric.weights) <= 7 and all(metric.weights.values()) and next(iter(metric.weights)) == "rating"
    assert len({asked.messages[0]["content"] for asked in provider.requests[-60:]}) == 1, "one prefix to cache"


def test_the_papers_recipe_generates_17_judges_and_keeps_five_parts(provider):
    metric = learn(provider, rated(80), recipe="paper")
    (selecting,) = [asked for asked in provider.requests if '{"names": [' in asked.text] or [None]
    kinds = Counter(criterion.kind for panel in metric.data.panels for criterion in panel.criteria)
    assert max(len(criteria_in(asked)) for asked in provider.requests) == 1
    assert len({name for asked in provider.requests for name in criteria_in(asked)} - {"overall_quality"}) == 17
    assert max(asked.text.count("<example>") for asked in provider.requests if is_judging(asked)) == 10
    assert len(metric.weights) == 5 == kinds.total() and "library" not in kinds
    assert selecting is None and "FKGL" in metric.evaluation.correlations, "under 30 cards need no picking"
    assert "Length" not in metric.evaluation.correlations, "not among the published metrics"


def test_the_papers_recipe_has_an_lm_pick_thirty_of_colberts_cards(provider, monkeypatch):
    monkeypatch.setattr("steelyard.optimizers.learning.paper.LEAST_LABELS_FOR_BANK", 40)
    rows = [{**row, "references": ["sorry, we will refund the parcel"]} for row in rated(40)]
    metric = learn(provider, rows, recipe="paper")
    (selecting,) = [asked for asked in provider.requests if '{"names": [' in asked.text]
    assert between("cards", selecting.text).count("Intended use:") > 30 == int(between("count", selecting.text))
    assert 25 <= len(metric.evaluation.correlations) <= 30


class Memoriser:
    """A model with perfect recall. It writes the labels it is shown into its criteria, and repeats any label that
    it finds in its prompt; of other rows it knows nothing."""

    def __init__(self, rows):
        self.labels = {re.search(r"ticket\w+", row["output"])[0]: row["label"] for row in rows}
        self.taught = set()

    def __call__(self, asked):
        if is_judging(asked):
            ticket = re.search(r"ticket\w+", judged_text(asked))[0]
            knows = len(re.findall(rf"{ticket}\b", asked.text)) > 1
            return json.dumps(verdicts(asked, lambda *keys: self.labels[ticket] if knows else chance(*keys)))
        shown = (
            sorted(set(re.findall(r"ticket\w+", asked.text)))
            if "<rating>" in asked.text or "scores" in asked.text
            else []
        )
        self.taught.update(shown)
        return (
            answer(asked)
            .replace("for this task?", f"{' '.join(shown)}?")
            .replace("rate the", " ".join(shown))
            .replace("Raters reward", " ".join(shown))
        )


@pytest.mark.parametrize(
    ("count", "share_up", "recipe"), [(60, 0.5, "default"), (40, 0.8, "default"), (30, 0.5, "paper")]
)
def test_a_judge_that_memorises_its_examples_gains_nothing(provider, monkeypatch, count, share_up, recipe):
    # Cards full of memorised rows are slow to encode, and their order is beside the point.
    monkeypatch.setattr("steelyard.metric_bank.retrieval.relevance", lambda task, cards: [0.0] * len(cards))
    rows = rated(count)
    for row, place in zip(rows, random.Random(1).sample(range(count), count), strict=True):
        row["label"] = int(place < share_up * count)
    provider.script = memoriser = Memoriser(rows)
    metric = learn(provider, rows, recipe=recipe)
    assert len(memoriser.taught) >= 10
    assert not metric.agreement.significant
    assert max(metric.evaluation.correlations.values()) < 0.55
    # The memory is real: the panel knows the rows that taught it, and no such row was evaluated through it.
    evaluated = {f"ticket0x{row['id'][1:]}" for row in metric.evaluation.held_out}
    for asked in filter(is_judging, provider.requests):
        ticket = re.search(r"ticket\w+", judged_text(asked))[0]
        if ticket in evaluated and "predicted_rating" not in asked.text:
            assert len(re.findall(rf"{ticket}\b", asked.text)) == 1
    assert any(
        "ticket" in between("criteria" if recipe == "paper" else "guidelines", a.text) for a in provider.requests
    )


def test_seventy_thumbs_with_few_down_give_a_usable_metric(provider):
    rows = sorted(rated(70), key=lambda row: row["label"])
    metric = learn(provider, [{**row, "label": "👎" if place < 10 else "👍"} for place, row in enumerate(rows)])
    assert metric.agreement.n == 70 and metric.agreement.significant and metric.agreement.auc > 0.8
    assert any("10 more thumbs down" in warning for warning in metric.warnings)
    assert "AUC" in metric.report.partition("Kendall τ")[0]
    scores, labels = unseen_scores(metric, rated(60, seed=1))
    assert roc_auc_score([label > 2 for label in labels], scores) > 0.85
    assert scores.between(0, 1).all()


def test_a_second_run_makes_no_call_and_a_capped_one_resumes(provider):
    with pytest.raises(BudgetReached):
        learn(provider, rated(24), max_calls=30)
    assert provider.stats["calls"] == 30
    first = learn(provider, rated(24))
    calls = provider.stats["calls"]
    assert len({json.dumps(asked.body) for asked in provider.requests}) == calls
    second = learn(provider, rated(24))
    assert provider.stats["calls"] == calls
    assert (second.weights, second.agreement) == (first.weights, first.agreement)


@pytest.mark.parametrize("options", [{}, {"recipe": "paper"}, {"judging": "separate"}])
def test_the_dry_run_is_within_25_percent(provider, options):
    options = {
        "api_base": provider.url,
        "model_seconds": 0,
        "price": (1, 4),
        "check_rows": None,
        "example_tokens": 1000,
        **options,
    }
    rows = rated(48)
    expected = steelyard.Learner(TASK, MODEL, **options).estimate(trainset=rows)
    assert provider.stats["calls"] == 0
    spent = learn(provider, rows, **options).evaluation.usage
    for name in ("calls", "prompt_tokens", "completion_tokens", "cost"):
        assert getattr(expected, name) == pytest.approx(getattr(spent, name), rel=0.25), name


def test_a_key_that_fails_during_compilation_is_not_swallowed(provider):
    provider.script = lambda asked: Refusal(401, "Key revoked") if "predicted_rating" in asked.text else answer(asked)
    with pytest.raises(SteelyardError, match="Key revoked"):
        learn(provider, recipe="paper")


def test_failures_on_long_rows_are_counted_and_said_to_follow_length(provider):
    rows = rated(80)
    for row in rows[::8]:
        row["output"] += " lengthy" * 80
    provider.script = lambda asked: "No idea." if "lengthy" in judged_text(asked) else answer(asked)
    metric = learn(provider, rows)
    assert metric.agreement.significant
    assert "Failures follow length" in metric.report


def test_too_many_failures_stop_the_fit(provider):
    provider.script = lambda asked: (
        "No idea." if chance(judged_text(asked)) < 0.5 and is_judging(asked) else answer(asked)
    )
    with pytest.raises(SteelyardError, match=r"\d+ of \d+ judge verdicts could not be scored.*No idea"):
        learn(provider)


def test_a_model_that_cannot_propose_says_so_and_uses_general_criteria(provider):
    provider.script = lambda asked: answer(asked) if is_judging(asked) else "Hmm."
    metric = learn(provider, rated(24))
    assert sum("could not write" in warning for warning in metric.warnings) == 2
    assert {criterion.kind for panel in metric.data.panels for criterion in panel.criteria} >= {"library"}


def test_each_role_can_have_its_own_model(provider):
    learn(provider, rated(16), proposer_lm="openai/writer")
    assert {(asked.body["model"], is_judging(asked)) for asked in provider.requests} == {
        ("writer", False),
        ("scripted", True),
    }


def test_the_learner_is_a_teleprompter(provider):
    program = dspy.Predict(dspy.Signature("question -> reply", TASK))
    examples = [dspy.Example(question=r["input"], reply=r["output"], rating=r["label"]) for r in rated(24)]
    lm = dspy.LM(MODEL, api_base=provider.url, api_key="none", model_type="chat")
    before = dict(dspy.settings.config)
    learner = steelyard.Learner(lm=lm, model_seconds=0)
    metric = learner.compile(program, trainset=examples)
    assert isinstance(learner, dspy.teleprompt.Teleprompter) and metric.data.task == TASK
    assert metric(question="Hi?", reply="sorry, thanks").score > metric(question="Hi?", reply="stupid, never").score
    assert dict(dspy.settings.config) == before


def test_a_users_function_and_score_column_are_candidates():
    table = pd.DataFrame(rated()).assign(mine=lambda frame: frame["label"] + frame.index % 3)
    metric = steelyard.learn(table, TASK, "none", score_columns="mine", model_seconds=0, check_rows=2)
    assert next(iter(metric.weights)) == "mine"
    assert metric.score(table.tail(3)).index.tolist() == [57, 58, 59]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "best"}, "Unknown recipe"),
        ({"lable": "x"}, "Unknown option lable"),
        ({"metrics": ["BLUE"]}, "no metric named"),
        ({"concurrency": 0}, "above zero"),
    ],
)
def test_bad_options_are_refused_before_any_call(provider, options, message):
    with pytest.raises(InputError, match=message):
        learn(provider, **options)
    assert provider.stats["calls"] == 0
