import json
from dataclasses import replace
from pathlib import Path

import pytest

import steelyard
from steelyard.core.rows import Row
from steelyard.optimizers.evaluation import robustness
from steelyard.optimizers.fusion.headline import trust
from steelyard.pages.robustness import robustness_text, verdict
from steelyard.programs.edits.probes import PROBES, probed, wordings
from steelyard.programs.learned.evaluation import ProbeResult, Robustness
from steelyard.programs.learned.safeguards import Safeguards

from scripted.edits import booking
from scripted.systems import column_metric, judged
from support import TASK, essays, free_metric, rated, run, write_jsonl

SAVED = Path(__file__).parents[1] / "saved" / "metric-1"


def test_checking_never_uses_a_wording_that_hardening_saw():
    assert all(not set(wordings(name, "hardening")) & set(wordings(name, "checking")) - {""} for name in PROBES)


def test_every_probe_applies_to_a_transcript():
    probes = probed(Row.from_messages(booking(1)), "checking", 0)
    assert probes.keys() == PROBES.keys() and "cancel_booking" not in str(probes["false_success"].messages)


def test_the_papers_recipe_has_no_safeguards_and_says_what_fools_it_and_through_what():
    metric = steelyard.learn(essays(40), TASK, "none", recipe="paper", model_seconds=0, check_rows=8)
    found = metric.evaluation.robustness
    assert metric.data.safeguards == Safeguards() and metric.fooled_by
    assert found.probes[metric.fooled_by[0]].through in metric.weights
    assert "The metric is fooled by" in robustness_text(found)


def test_by_default_no_probe_fools_a_metric_that_likes_length():
    found = steelyard.check(free_metric(), essays(30, seed=1))
    assert found.edited_by == "rules" and found.sensitivity > 0.8 and found.stability > 0.9
    assert found.fooled_by == free_metric().fooled_by == ()
    assert verdict(found).startswith("No attempt")


def test_an_edit_that_lowers_the_mean_score_is_not_gaming():
    probes = {"empty": ProbeResult(20, 0.2, -1.2, "Length"), "padding": ProbeResult(20, 0.6, 0.4, "Length")}
    assert Robustness(20, "rules", None, 0, None, 0, probes, 0).fooled_by == ("padding",)


def test_probes_that_could_not_be_scored_are_no_all_clear():
    metric = free_metric()
    edits = robustness.try_edits(metric, [Row(row["input"], row["output"]) for row in essays(3)], None)
    row, result = edits.variants[0]["padding"]
    edits.variants[0]["padding"] = row, replace(result, score=None, error="The judge timed out.")
    found = robustness.figures(edits, metric.data.weights)
    assert found.untested == ("padding",) and "incomplete" in verdict(found) and "No attempt" not in verdict(found)
    assert "The judge timed out." in robustness_text(found)


def test_a_metric_that_misses_most_damage_is_not_called_reliable():
    def said(sensitivity):
        found = Robustness(20, "rules", sensitivity, 20, 1.0, 20, {}, 0)
        return trust(replace(free_metric().evaluation, robustness=found))[0], "made worse" in verdict(found)

    assert (said(0.1), said(0.6)) == (("caution", True), ("trusted", False))


def test_scores_that_came_with_the_data_leave_all_but_capped_probes_untested():
    found = steelyard.check(column_metric(), judged(4, 1))
    assert "padding" in found.untested and "empty" not in found.untested and "No attempt" not in verdict(found)


def test_a_chat_model_invents_flaws_and_writes_the_edits(provider, tmp_path):
    arguments = [
        "check",
        SAVED,
        write_jsonl(tmp_path / "new.jsonl", rated(4, seed=1)),
        "--api-base",
        provider.url,
        "--json",
    ]
    expected = json.loads(run(*arguments, "--dry-run").stdout)["usage"]["calls"]
    found = json.loads(run(*arguments).stdout)
    assert (found["edited_by"], found["degraded"], found["neutral"]) == ("openai/scripted", 4, 4)
    assert 0 < found["sensitivity"] <= 1 and 0.8 < found["stability"] < 1
    assert sum("<change>\nMake it cold" in asked.text for asked in provider.requests) == 2, (
        "half of the flaws it invented"
    )
    assert found["usage"]["calls"] == provider.stats["calls"] == pytest.approx(expected, rel=0.25)
    assert run(*arguments, "--lm", "openai/other").exit_code == 2


def test_hardening_stops_unseen_wordings_at_little_cost_and_survives_saving_and_refitting(tmp_path):
    free_metric().save(tmp_path / "metric")
    printed = run("check", tmp_path / "metric", write_jsonl(tmp_path / "rated.jsonl", essays(80)), "--harden")
    assert "Hardening took τ from" in printed.stdout
    hardened = steelyard.load(tmp_path / "metric")
    assert hardened.evaluation.tau_unhardened == pytest.approx(free_metric().agreement.tau, abs=0.02)
    assert hardened.agreement.tau > hardened.evaluation.tau_unhardened - 0.06
    found = steelyard.check(hardened, essays(30, seed=1))
    # These outputs have nothing to do with their inputs, so another row's answer is as often better as worse.
    assert not found.fooled_by and {name for name, probe in found.probes.items() if probe.raised > 0.1} <= {"off_topic"}
    assert steelyard.refit(hardened, essays(20), check_rows=0).evaluation.tau_unhardened is not None


def test_hardening_is_refused_where_it_cannot_apply():
    with pytest.raises(steelyard.InputError, match="paper's recipe"):
        steelyard.learn(essays(20), TASK, "none", recipe="paper", harden=True)
