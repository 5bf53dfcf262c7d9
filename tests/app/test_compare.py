import json
import random

import numpy as np
import pytest
from scipy import stats

import steelyard
from steelyard.core.stats.differences import Sample, corrected_difference, metric_difference

from support import TASK, essays, free_metric, run, unlabelled, write_jsonl

A, SAME, WORSE = (unlabelled(essays(100, seed, shift)) for seed, shift in ((1, 0), (2, 0), (3, -1)))


def test_a_paired_interval_is_students():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    found = metric_difference(*(Sample(side, np.full(30, np.nan), np.arange(30), np.ones(30)) for side in (a, b)))
    assert (found.low, found.high) == pytest.approx(tuple(stats.ttest_rel(b, a).confidence_interval()))


def test_labels_correct_a_biased_metric_and_it_narrows_their_interval():
    rng, covered, narrowing = np.random.default_rng(0), [], []
    for _ in range(300):
        truth = rng.normal(size=(2, 300)) + np.array([[0.0], [-0.3]])
        scores = truth + 0.5 * rng.normal(size=truth.shape) + np.array([[0.0], [0.8]])  # it flatters B
        labels = np.where(np.arange(300) < 25, truth, np.nan)
        found = corrected_difference(
            *(Sample(*side, np.arange(300), np.ones(300)) for side in zip(scores, labels, strict=True))
        )
        covered.append(found.interval.low < -0.3 < found.interval.high)
        narrowing.append(found.worth / found.labels)
    assert np.mean(covered) > 0.92 and np.median(narrowing) > 2


def test_the_verdict_follows_the_interval_and_the_margin():
    def verdict(a, b, **options):
        return steelyard.compare(free_metric(), a, b, **options).verdict

    assert (verdict(A, WORSE), verdict(WORSE, A), verdict(A, SAME)) == ("worse", "better", "inconclusive")
    assert verdict(A, WORSE, margin=2) == "inconclusive"


def test_rows_pair_by_id_or_input_in_any_order_and_unrelated_logs_do_not():
    shuffled = random.Random(0).sample(WORSE, 90)
    by_id = steelyard.compare(free_metric(), A, shuffled)
    by_input = steelyard.compare(free_metric(), A, [{**row, "id": f"other{n}"} for n, row in enumerate(shuffled)])
    assert (by_id.paired_by, by_id.rows, by_id.unmatched) == ("id", (90, 90), (10, 0))
    assert (by_input.paired_by, by_input.by_metric) == ("input", by_id.by_metric)
    assert sum(by_id.parts.values()) == pytest.approx(by_id.by_metric.difference)
    assert by_id.worst[0].change <= by_id.worst[-1].change < 0
    unrelated = steelyard.compare(free_metric(), A, [{**row, "input": f"And {row['id']} then?"} for row in WORSE])
    assert unrelated.paired_by is None and "unpaired" in unrelated.warnings[-1]


def test_labels_in_the_files_or_beside_them_overrule_a_fooled_metric():
    longer_but_worse = [{**row, "label": row["label"] - 1.4} for row in essays(100, 3, shift=1)]
    b = unlabelled(longer_but_worse)
    assert steelyard.compare(free_metric(), A, b).verdict == "better"
    inside = steelyard.compare(free_metric(), essays(100, 1)[:20] + A[20:], longer_but_worse[:20] + b[20:])
    beside = steelyard.compare(free_metric(), A, b, answers=essays(100, 1)[:20] + longer_but_worse[:20])
    assert inside.verdict == "worse" and inside.corrected == beside.corrected and inside.corrected.labels == 40


def test_unscored_rows_are_counted_and_strange_outputs_are_a_warning():
    metric = steelyard.learn(
        [{**row, "mine": row["label"]} for row in essays(40)], TASK, "none", score_columns="mine", model_seconds=0
    )
    a = [{**row, "mine": 3} for row in A]
    b = [{**row, "mine": None if n < 20 else 3, "output": row["output"] * 30} for n, row in enumerate(SAME)]
    found = steelyard.compare(metric, a, b)
    assert (found.unscored, found.rows) == ((0, 20), (80, 80))
    assert ["unscored" in found.warnings[0], "unlike the outputs" in found.warnings[1]] == [True, True]


def test_the_gate_and_its_markdown(tmp_path):
    free_metric().save(tmp_path / "metric")
    hostile = [{**row, "output": f"@team `x` | ![](u) {row['output'][:9]}"} for row in WORSE]
    a, same, worse = (write_jsonl(tmp_path / f"{n}.jsonl", rows) for n, rows in enumerate((A, SAME, hostile)))
    gate = ["--fail-if-worse", "--markdown", tmp_path / "pr.md"]
    assert run("compare", tmp_path / "metric", a, same, *gate).exit_code == 0
    assert run("compare", tmp_path / "metric", a, worse).exit_code == 0
    failed = run("compare", tmp_path / "metric", a, worse, *gate, "--json")
    assert (failed.exit_code, json.loads(failed.stdout)["verdict"]) == (3, "worse")
    markdown = (tmp_path / "pr.md").read_text()
    assert markdown.startswith("### B is worse than A") and markdown.count("| `@team 'x' ' ![](u)") == 5
    assert run("compare", tmp_path / "metric", a, worse, "--markdown", a).exit_code == 2


def test_a_metric_no_better_than_chance_gives_no_verdict_and_fails_the_assertion():
    noise = [{**row, "label": random.Random(row["id"]).random()} for row in essays(40)]
    useless = steelyard.learn(noise, TASK, "none", model_seconds=0)
    assert steelyard.compare(useless, A, WORSE).verdict is None
    for metric, b, message in ((useless, SAME, "No verdict"), (free_metric(), WORSE, "B is worse")):
        with pytest.raises(AssertionError, match=message):
            steelyard.assert_not_worse(metric, A, b)
    assert steelyard.assert_not_worse(free_metric(), A, SAME).verdict == "inconclusive"


def test_a_broken_off_run_a_lost_column_and_unchanged_outputs_do_not_pass_in_silence():
    with pytest.raises(steelyard.InputError, match="only 30 of the 100"):
        steelyard.compare(free_metric(), A, WORSE[:30])
    with pytest.raises(steelyard.InputError, match="--input"):
        steelyard.compare(free_metric(), A, [{"asked": row["input"], "output": row["output"]} for row in SAME])
    assert "no scored match" in steelyard.compare(free_metric(), A, SAME[:80]).warnings[0]
    assert "very same outputs" in steelyard.compare(free_metric(), A, A).warnings[0]
