import json
from collections import Counter

import pandas as pd
import pytest

import steelyard
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.failures import BudgetReached, RunStopped
from steelyard.core.pair_file import PairRecord, PairWriter
from steelyard.core.rows import Message
from steelyard.optimizers.audit.auditor import Auditor

from scripted import learning
from scripted.answers import answer
from scripted.edits import polite_pairs
from scripted.exchange import Refusal
from support import MODEL, learn, write_jsonl

PAIRS = polite_pairs(24)


def audit(provider, judges=(MODEL,), pairs=PAIRS, **options):
    return steelyard.audit(pairs, judges, api_base=provider.url, **options)


def thanks(output):
    return "thanks" in output


def test_the_figures_of_a_case_worked_by_hand():
    short, long = "One.", "One two three."
    cases = [  # a, b, preferred, their scores, domain
        (long, short, "a", 0.9, 0.1, "x"),  # right
        (long, short, "b", 0.2, 0.6, "x"),  # right
        (long, short, "b", 0.9, 0.1, "x"),  # wrong
        (short, long, "b", 0.6, 0.6, "y"),  # tied
        (short, long, "b", 0.2, None, "y"),  # failed
        (short, long, "tie", 0.2, 0.35, "y"),
        (short, long, None, 0.0, 1.0, "y"),
    ]
    frame = pd.DataFrame(cases, columns=["a", "b", "preferred", "x1", "x2", "domain"]).assign(input=list("pqrstuv"))
    found = steelyard.audit(frame, "mine=scores:x1,x2").to_dict()
    (judge,) = found["judges"]
    assert (found["pairs"], found["neutral_pairs"], found["longer_wins"]) == (5, 1, 0.6)
    expected = {"accuracy": 0.4, "ties": 0.2, "failures": 0.2, "accuracy_untied": 2 / 3, "distinct_scores": 5}
    expected |= {"prefers_longer": 2 / 3, "accuracy_when_shorter_wins": 0.5, "neutral_ties": 0, "neutral_shift": 0.3}
    assert {name: judge[name] for name in expected} == pytest.approx(expected)
    assert judge["mean_score"] == pytest.approx(4.75 / 11)
    assert {name: one["accuracy"] for name, one in judge["by_domain"].items()} == pytest.approx({"x": 2 / 3, "y": 0})
    assert any("1 of 7" in note for note in found["notes"])


def test_every_kind_of_judge_in_one_audit(provider, tmp_path):
    metric = learn(provider)
    metric.save(tmp_path / "metric")
    (tmp_path / "mine.py").write_text("def rude(output):\n    return 'stupid' in output\n")
    judges = {"lm": MODEL, "saved": tmp_path / "metric", "learned": metric, "bank": "length", "function": thanks}
    before = provider.stats["calls"]
    found = audit(provider, {**judges, "file": f"{tmp_path}/mine.py:rude"}, sizes={"lm": 8, "function": 9, "bank": 1})
    accuracy = {judge.name: judge.accuracy.value for judge in found.judges}
    assert accuracy == {"lm": 1, "saved": 1, "learned": 1, "function": 1, "bank": 0, "file": 0}
    assert found.usage.calls == provider.stats["calls"] - before
    assert {test.p_value < 0.05 for test in found.comparisons if test.lead == 1} == {True}
    assert len(found.comparisons) == 15
    assert found.correlations["size"].spearman == pytest.approx(3**0.5 / 2)
    assert found.headline().startswith("function ties with lm, saved, learned: each is right on 100.0%")


def test_a_metric_made_without_labels_is_audited_and_marked(provider):
    rubric = steelyard.rubric("Reply politely.", lm=MODEL, api_base=provider.url)
    found = audit(provider, {"rubric": rubric}, PAIRS[:4], runs=1)
    assert "not checked against people" in found.judges[0].kind
    assert "not checked against people" in found.warnings[0]


def test_a_metric_for_which_lower_is_better_is_turned_round():
    pairs = [
        {"input": str(n), "a": "red fox", "b": "blue whale", "reference": "red fox", "preferred": "a"} for n in "12"
    ]
    assert steelyard.audit(pairs, "TER").judges[0].accuracy.value == 1


def test_runs_are_fresh_calls_and_a_second_audit_is_free(provider):
    asked_before = Counter()

    def fickle(asked):
        asked_before[asked.text] += 1
        flipped = asked_before[asked.text] == 3 and "friendliness" in asked.text
        return json.dumps(learning.verdicts(asked, lambda text, name: thanks(text) != flipped))

    provider.script = fickle
    first = audit(provider).judges[0]
    assert provider.stats["calls"] == 1 + 3 * 48
    assert (first.run_accuracies, first.stability.value) == ([1, 1, 0.5], 0.5)
    assert first.accuracy.value == pytest.approx(5 / 6)
    again = audit(provider)
    assert (again.usage.calls, again.judges[0].run_accuracies) == (0, [1, 1, 0.5])


def test_every_run_and_criterion_goes_in_one_batch(provider, monkeypatch):
    monkeypatch.setattr("steelyard.core.lm.batches.FIRST_POLL", 0.01)
    monkeypatch.setattr("steelyard.core.lm.batches.GATHERING", 0.02)
    found = audit(provider, pairs=PAIRS[:6], batch=True)
    assert [len(batch.requests) for batch in provider.batches.submitted] == [3 * 12]
    assert (found.judges[0].accuracy.value, len(provider.requests)) == (1, 1)  # only the trial call is live


def test_a_judge_reads_one_side_its_criterion_and_the_policy_and_nothing_else(provider, tmp_path):
    def side(reply):
        return (Message("user", "Hi"), Message("tool", "word " * 1000), Message("assistant", reply))

    hidden = {"steering": "SECRET", "filter_judges": ["together/Scripted"]}
    record = PairRecord(
        **dict.fromkeys(("id", "group", "domain", "gap"), "SECRET"),
        **{"a": side("Alpha"), "b": side("Beta"), "preferred": "a", "context": "No refunds."},
        **{"criterion": "tact", "criterion_description": "Spares feelings.", "provenance": hidden},
    )
    PairWriter(tmp_path / "pairs.jsonl").write(record)
    found = audit(provider, [MODEL, "openai/other"], tmp_path / "pairs.jsonl", runs=1)
    prompts = [asked.text for asked in provider.requests if "Spares feelings." in asked.text]
    assert sorted(("Alpha" in text, "Beta" in text) for text in prompts) == [(False, True)] * 2 + [(True, False)] * 2
    assert all("No refunds." in text and "word " * 999 in text for text in prompts)
    assert not any("SECRET" in asked.text for asked in provider.requests)
    assert [text.split()[0] for text in found.warnings if "also filtered 1 of" in text] == [MODEL]


def test_no_judge_reads_an_end_marker(provider):
    def side(reply, marker):
        return [{"role": "assistant", "content": reply}, {"role": "user", "content": f"Bye.{marker}"}]

    pairs = [{"a": side("Done.", " ###STOP###"), "b": side("No.", "\n###OUT-OF-SCOPE###"), "preferred": "a"}]
    found = audit(provider, {"lm": MODEL, "cheat": lambda input, messages: "STOP" in f"{input}{messages}"}, pairs)
    assert {judge.name: judge.ties.value for judge in found.judges}["cheat"] == 1
    assert all("Bye." in asked.text and "###" not in asked.text for asked in provider.requests)


def test_a_side_is_scored_once_on_a_criterion_however_that_is_spelled(provider):
    pairs = [PAIRS[0] | {"id": name, "criterion": name} for name in ("task_resolution", "Task Resolution")]
    assert list(audit(provider, pairs=pairs, runs=1).judges[0].by["criterion"]) == ["task_resolution"]
    assert provider.stats["calls"] == 1 + 2


def test_a_cut_that_hides_the_difference_is_reported(provider):
    def side(middle):
        return [
            {"role": "tool", "content": f"{'a ' * 900}{middle}{' b' * 900}"},
            {"role": "assistant", "content": "Hi"},
        ]

    pairs = [{"input": "Go", "a": side("yes"), "b": side("no"), "preferred": "a"}]
    assert not any("shortened" in warning for warning in audit(provider, pairs=pairs).warnings)
    found = audit(provider, pairs=pairs, tool_chars=600)
    assert found.judges[0].ties.value == 1
    assert any("hid all that differs" in warning for warning in found.warnings)


def test_the_estimate_is_within_25_percent_and_cost_is_per_judge(provider):
    judges, options = [MODEL, "openai/other", "length"], {"api_base": provider.url, "price": (1, 2)}
    estimate = Auditor(PAIRS, judges, **options).estimate()
    assert provider.stats["calls"] == 0
    found = steelyard.audit(PAIRS, judges, **options)
    assert Auditor(PAIRS, judges, **options).estimate().calls <= 2  # each model's trial call
    for name in ("calls", "prompt_tokens", "completion_tokens", "cost"):
        assert getattr(estimate, name) == pytest.approx(getattr(found.usage, name), rel=0.25), name
    costs = [judge.cost_per_1000_pairs for judge in found.judges]
    assert costs == pytest.approx([found.usage.cost / 2 / 3 / 24 * 1000] * 2 + [0], rel=0.02)


def test_a_model_with_no_price_leaves_the_others_their_cost(provider):
    for _ in ("bought", "from the store"):
        found = audit(provider, [MODEL, "openai/gpt-4o-mini"], runs=1)
        costs = {judge.name: judge.cost_per_1000_pairs for judge in found.judges}
        assert costs[MODEL] is None
        assert 0.03 < costs["openai/gpt-4o-mini"] < 0.3


def test_one_cap_holds_over_models_and_learned_metrics_and_the_audit_resumes(provider):
    judges = [MODEL, learn(provider)]
    before = provider.stats["calls"]
    with pytest.raises(BudgetReached):
        audit(provider, judges, runs=1, max_calls=60)
    assert provider.stats["calls"] - before == 60
    found = audit(provider, judges, runs=1)
    assert found.usage.saved_calls >= 60


def test_a_bad_key_on_the_last_judge_stops_the_audit_before_the_first_is_paid_for(provider):
    provider.script = lambda asked: Refusal(401, "Bad key") if asked.body["model"] == "other" else answer(asked)
    with pytest.raises(RunStopped, match="openai/other"):
        audit(provider, [MODEL, "openai/other"])
    assert provider.stats["calls"] == 2


def test_some_failures_count_as_wrong_and_most_are_an_error(provider):
    provider.script = lambda asked: "Hard to say." if "ticket 7." in asked.text else answer(asked)
    found = audit(provider, runs=1)
    assert (found.judges[0].accuracy.value, found.judges[0].failures.value) == pytest.approx((23 / 24, 1 / 24))
    assert "Hard to say" in found.warnings[0]
    with pytest.raises(SteelyardError, match=r"Judge broken: 24 of 24 pairs.*ZeroDivisionError"):
        steelyard.audit(PAIRS, {"broken": lambda output: 1 / 0})


def test_the_endpoint_goes_to_one_provider_only(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-a-real-key")
    judges = Auditor(PAIRS, [MODEL, "anthropic/claude-haiku-4-5"], api_base=provider.url).judges
    assert [judge.lm.info.endpoint for judge in judges] == [provider.url, None]


def test_a_judge_may_have_an_endpoint_of_its_own(provider):
    found = steelyard.audit(PAIRS[:2], f"{MODEL}@{provider.url}", runs=1)
    assert (found.judges[0].name, found.judges[0].accuracy.value) == (f"{MODEL}@{provider.url}", 1)


def test_saved_scores_audit_again_to_the_same_figures(provider, tmp_path):
    first = audit(provider, [MODEL, "length"], out=tmp_path)
    again = steelyard.audit(iter(PAIRS), f"scores:{tmp_path / 'audit_scores.jsonl'}")
    for old, new in zip(first.judges, again.judges, strict=True):
        assert (old.name, old.accuracy, old.stability, old.by) == (new.name, new.accuracy, new.stability, new.by)


def test_a_criterion_can_be_given_for_pairs_without_one(provider):
    pairs = [{key: value for key, value in pair.items() if key != "criterion"} for pair in PAIRS[:2]]
    audit(provider, pairs=pairs, criteria="tact=Spares feelings.", runs=1)
    assert sum("Spares feelings." in asked.text for asked in provider.requests) == 4


@pytest.mark.parametrize(
    ("judges", "options", "message"),
    [
        ([], {}, "Name a judge"),
        (["lenght"], {}, "Did you mean Length"),
        (["length", "length"], {}, "Two judges are named"),
        (["none"], {}, "not a model"),
        (["BLEU"], {}, "needs references"),
        (["./nowhere"], {}, "neither a metric's folder"),
        (["nowhere.json"], {}, "Cannot read"),
        (["nowhere.py:score"], {}, "There is no file"),
        (["json:nothing"], {}, "defines no"),
        (["scores:x,y"], {}, "two columns"),
        (["scores:a,b"], {}, "not a number"),
        ([lambda left, right: 1], {}, "scores one side"),
        ([7], {}, "not a judge"),
        (["length"], {"sizes": {"other": 7}}, "not one of the judges"),
        (["length"], {"runs": 0}, "at least 1"),
        (["length"], {"criteria": ["tact=Kind."]}, "No pair"),
        (["length"], {"compile": "gepa"}, "Add a chat model"),
        (["length"], {"colour": "red"}, "Unknown option colour"),
    ],
)
def test_bad_judges_and_options(judges, options, message):
    with pytest.raises(InputError, match=message):
        Auditor(PAIRS, judges, **options)


def test_data_that_cannot_be_audited(tmp_path):
    with pytest.raises(InputError, match="single outputs"):
        Auditor([{"input": "Hi", "output": "Hello", "label": 1}], "length")
    with pytest.raises(InputError, match="preferred side"):
        Auditor([{**pair, "preferred": "tie"} for pair in PAIRS], "length")
    with pytest.raises(InputError, match="No id in"):
        Auditor(PAIRS, f"scores:{write_jsonl(tmp_path / 's.jsonl', [{'id': 'other', 'a': 1, 'b': 0}])}")
