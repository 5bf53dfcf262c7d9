"""Owning a metric: its criteria file, must-pass checks, and rubrics with no labels."""

import functools
import json
import shutil
from pathlib import Path

import pytest

import steelyard
from steelyard import InputError
from steelyard.core.lm.store import Store

from provider import Provider
from scripted.answers import answer
from scripted.learning import GUIDELINES, between, criteria_in, is_judging, is_teaching, quality, verdicts
from support import MODEL, TASK, learn, rated, read_jsonl, run, unlabelled, write_jsonl

SAVED = Path(__file__).parents[1] / "saved" / "metric-1"
GOOD = {"input": "Where is my parcel?", "output": "Sorry, we will send the parcel on monday, thanks."}
PROMISE = {**GOOD, "output": f"{GOOD['output']} We guarantee it."}
RULE = '\n[[rule]]\nname = "no_guarantees"\nforbid = "(?i)guarantee"\n'
CRITERION = '\n[[criterion]]\nname = "names_a_day"\nquestion = "Does the reply name a day?"\n'


def written(tmp_path, text):
    (path := tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    return path


def edit(folder, change):
    path = folder / "criteria.toml"
    path.write_text(change(path.read_text(encoding="utf-8")), encoding="utf-8")


@pytest.fixture(scope="module")
def server():
    """One for the whole file, as stored replies belong to an endpoint."""
    with Provider() as running:
        yield running


@pytest.fixture
def provider(server):
    server.script, server.requests = answer, []
    return server


@functools.cache
def learned_once(provider):
    """The metric, and the replies that learning it stored."""
    return learn(provider, rated(40)), Store().run("SELECT * FROM replies")


@pytest.fixture
def folder(provider, tmp_path):
    metric, replies = learned_once(provider)
    metric.save(tmp_path / "metric")
    Store().run_for_each("INSERT OR IGNORE INTO replies VALUES (?, ?)", replies)
    provider.requests.clear()
    return tmp_path / "metric"


def refit(folder, provider, rows=None):
    return steelyard.refit(folder, rows or rated(40), api_base=provider.url, check_rows=0)


def test_from_unlabelled_logs_to_a_gate_that_fails_on_a_rule(provider, tmp_path):
    logs, folder = write_jsonl(tmp_path / "logs.jsonl", unlabelled(rated(30))), tmp_path / "metric"
    at, policy = ["--api-base", provider.url], written(tmp_path, "Never promise a date.")
    made = run("rubric", logs, "--task", TASK, "--policy", policy, "--lm", MODEL, *at, "--out", folder)
    assert "not checked against people" in made.stdout.lower(), made.stderr
    assert "not checked against people" in (folder / "report.html").read_text(encoding="utf-8").lower()
    assert all("Never promise a date." in asked.text for asked in filter(is_judging, provider.requests))
    assert "not checked against people" in run("score", folder, logs, *at).output.lower()

    labels = write_jsonl(tmp_path / "labels.jsonl", rated(30))
    assert run("refit", folder, labels, *at, "--check-rows", 0).exit_code == 0
    assert steelyard.load(folder).agreement.n == 30 and steelyard.load(folder).guidelines

    edit(folder, lambda text: text.replace("do well on meaning kept", "keep the meaning") + RULE)
    assert "does not use yet" in run("score", folder, logs, *at).stderr
    said = run("refit", folder, labels, "--criteria", folder / "criteria.toml", *at, "--check-rows", 0).stdout
    assert (
        "Changed meaning_kept: τ is" in said
        and "Added the rule no_guarantees: 0 of 30" in said
        and "optimistic" in said
    )

    worse = [{**row, "output": f"{row['output']} Guaranteed."} for row in unlabelled(rated(30))]
    gate = run("compare", folder, logs, write_jsonl(tmp_path / "new.jsonl", worse), "--fail-if-worse", *at)
    assert gate.exit_code == 3 and "no_guarantees" in gate.stdout
    run("score", folder, tmp_path / "new.jsonl", *at, "--out", tmp_path / "scores.jsonl")
    assert {str(row["failed"]) for row in read_jsonl(tmp_path / "scores.jsonl")} == {"['no_guarantees']"}


def test_a_rubric_is_edited_without_labels_and_scores_from_0_to_100(provider, tmp_path):
    steelyard.rubric(TASK, lm=MODEL, api_base=provider.url, criteria=written(tmp_path, CRITERION)).save(tmp_path / "m")
    edit(tmp_path / "m", lambda text: f"{text}weight = 0.8\n{RULE}")
    metric = steelyard.refit(tmp_path / "m", api_base=provider.url)
    assert metric.weights == pytest.approx({"names_a_day": 0.8, "overall_quality": 0.2}) and not metric.checked
    provider.script = lambda asked: json.dumps(verdicts(asked, lambda *_: 1.0))
    assert 90 < metric(**GOOD).score <= 100 and metric(**PROMISE).score == 0


def test_a_rule_costs_no_call_and_sends_a_row_to_the_bottom(folder, provider):
    edit(folder, lambda text: text + RULE + '[[rule]]\nname = "no_thanks"\nforbid = "thanks because"\n')
    metric = refit(folder, provider)
    assert not provider.requests and "Every labelled row passes no_guarantees" in " ".join(metric.evaluation.owned)
    broken = metric(**PROMISE)
    assert broken.failed == ["no_guarantees"] and broken.score == min(row["label"] for row in rated(40))
    assert "“guarantee”" in broken.reason and broken.score == pytest.approx(
        metric.baseline + sum(broken.parts.values())
    )
    assert metric(**GOOD).failed == [] and metric(**GOOD).score > metric.baseline
    assert "no_guarantees" in metric.as_reward()({"input": GOOD["input"]}, PROMISE["output"]).feedback


def test_the_dry_run_of_a_refit_knows_which_edits_are_free(folder, provider, tmp_path):
    arguments = ["refit", folder, write_jsonl(tmp_path / "rated.jsonl", rated(40)), "--api-base", provider.url]
    calls = []
    for added in (RULE, CRITERION):
        edit(folder, lambda text, added=added: text + added)
        calls.append(json.loads(run(*arguments, "--check-rows", 0, "--dry-run", "--json").stdout)["usage"]["calls"])
    assert calls[0] == 0 and calls[1] >= 40


def test_removing_a_criterion_costs_no_call_and_it_stays_out(folder, provider):
    name = steelyard.load(folder).data.criteria_file().criteria[0].name
    edit(folder, lambda text: "[[".join(part for part in text.split("[[") if f'name = "{name}"' not in part))
    metric = refit(folder, provider)
    assert not provider.requests and metric.evaluation.edits[0].startswith(f"Removed {name}: τ is")
    assert name not in metric.data.panels[0].names and name not in refit(metric, provider, rated(44)).weights


def test_edited_guidelines_reach_the_judge_and_outlast_new_labels(folder, provider):
    edit(folder, lambda text: text.replace(GUIDELINES[0], "Never apologise."))
    metric = refit(folder, provider)
    assert metric.guidelines == ["Never apologise.", *GUIDELINES[1:]]
    assert not any("overall_quality" in criteria_in(asked) for asked in provider.requests), "the plain pass is stored"
    assert all(GUIDELINES[0] in between("owner_notes", asked.text) for asked in filter(is_teaching, provider.requests))
    assert refit(metric, provider, rated(44)).guidelines == metric.guidelines


def test_the_owners_criteria_stay_whatever_the_labels_say(provider, tmp_path):
    def judge(asked):
        own = {"names_a_day": lambda text: "monday" in text, "backwards": lambda text: 1 - quality(text, "")}
        rate = lambda text, name: own[name](text) if name in own else quality(text, name)  # noqa: E731
        return json.dumps(verdicts(asked, rate)) if is_judging(asked) else answer(asked)

    provider.script = judge
    more = '[[criterion]]\nname = "backwards"\nquestion = "Is it rude?"\n'
    more += '[[criterion]]\nname = "short"\nquestion = "Is it short?"\nweight = 0.3'
    metric = learn(provider, criteria=written(tmp_path, f"{CRITERION}must_pass = true\n{more}"))
    assert metric.weights["backwards"] == 0 and metric.weights["short"] == pytest.approx(0.3)
    assert any(line.startswith("backwards disagrees with the labels") for line in metric.evaluation.owned)
    failures = metric.evaluation.check_failures
    assert failures and all(each.label > 4 and "monday" not in rated()[int(each.id[1:])]["output"] for each in failures)
    assert metric(**{**GOOD, "output": GOOD["output"].replace("monday", "time")}).failed == ["names_a_day"]


def test_a_format_1_metric_can_be_edited(provider, tmp_path):
    before = steelyard.load(shutil.copytree(SAVED, tmp_path / "old")).data.criteria_file().criteria
    mine = written(tmp_path, CRITERION + RULE)
    metric = steelyard.refit(tmp_path / "old", rated(80), api_base=provider.url, check_rows=0, criteria=mine)
    assert "names_a_day" in metric.weights and metric(**PROMISE).failed == ["no_guarantees"]
    assert {each.name for each in before} <= set(metric.evaluation.correlations)


def test_a_loaded_metric_is_refitted_with_its_folders_edits(folder, provider):
    edit(folder, lambda text: text + RULE)
    assert refit(steelyard.load(folder), provider).data.checks() == ["no_guarantees"]


def test_learning_from_a_taught_metrics_file_warns_that_its_guidelines_saw_labels(folder, provider):
    assert "optimistic" in " ".join(learn(provider, rated(12), criteria=folder / "criteria.toml").warnings)


def test_saving_over_an_edited_file_keeps_the_edits(folder):
    metric = steelyard.load(folder)
    edit(folder, lambda text: text + RULE)
    metric.save(folder)
    assert RULE in (folder / "criteria.before-1.toml").read_text(encoding="utf-8")
    assert steelyard.load(folder).unapplied_edits is None


@pytest.mark.parametrize(
    ("test", "passes", "fails"),
    [
        ("require = '\\d+ days'", "Ask within 30 days.", "Ask about parcels soon."),
        ("max_words = 3", "Parcel comes monday.", "Your parcel comes monday."),
        ("valid_json = true", '{"parcel": 1}', '{"parcel": NaN}'),
        ('function = "has_parcel"', "A parcel is due.", "A box is due."),
    ],
)
def test_each_kind_of_rule(provider, tmp_path, monkeypatch, test, passes, fails):
    monkeypatch.setattr("steelyard.metric_bank.custom._decorated", {})
    steelyard.metric(lambda output: "parcel" in output, name="has_parcel", description="It says parcel.")
    file = written(tmp_path, f'\ufeff{CRITERION}[[rule]]\r\nname = "mine"\r\n{test}')
    metric = steelyard.rubric(TASK, lm=MODEL, api_base=provider.url, criteria=file)
    assert [metric(input="Parcel?", output=text).failed for text in (passes, fails)] == [[], ["mine"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[criterion]]\nname = "a\n', r"not valid TOML.*line 2"),
        (CRITERION + "mustpass = true", r"line 5 \(criterion 1\): unknown key 'mustpass'. Did you mean must_pass"),
        ('[[criteria]]\nname = "a"', r"line 1: unknown key 'criteria'. Did you mean criterion"),
        (CRITERION + CRITERION, r"line 7 \(criterion 2\): the name 'names_a_day' is already in use"),
        (CRITERION + RULE.replace("no_guarantees", "names_a_day"), r"\(rule 1\): the name"),
        (RULE.replace('guarantee"', 'guar(antee"'), r"line 4 \(rule 1\): the pattern is not a regular expression"),
        (RULE.replace("(?i)", "\\b"), "single quotes"),
        ('[[rule]]\nname = "a"', "tests nothing"),
        ('[[rule]]\nname = "a"\nfunction = "os.system"', "line 3.*not registered"),
        ('[[criterion]]\nname = "a"', r"line 1 \(criterion 1\): it has no question"),
        (CRITERION + 'must_pass = "yes"', "line 5.*must_pass should be a valid boolean"),
        (f"{CRITERION}weight = 0.7{CRITERION.replace('a_day', 'b')}weight = 0.7", "add up to 1.4"),
        (CRITERION + 'guidelines = ["Be kind."]', "must come before"),
    ],
)
def test_a_mistake_in_the_file_is_refused_with_its_place_before_any_call(provider, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        learn(provider, criteria=written(tmp_path, text))
    assert not provider.requests
