import json
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import steelyard
from steelyard.core.rows import Row
from steelyard.core.stats.differences import Sample, corrected_difference, metric_difference
from steelyard.optimizers import comparison
from steelyard.optimizers.evaluation.systems import System
from steelyard.pages.comparison import as_markdown, as_text

from scripted.systems import column_metric, judged
from support import TASK, essays, free_metric, run, unlabelled, write_jsonl

A, SAME, WORSE = (unlabelled(essays(100, seed, shift)) for seed, shift in ((1, 0), (2, 0), (3, -1)))


def test_a_paired_interval_is_students():
    a, b = np.random.default_rng(0).normal(size=(2, 30))
    found = metric_difference(*(Sample(side, np.full(30, np.nan), np.arange(30), np.ones(30)) for side in (a, b)))
    students = stats.ttest_rel(b, a)
    assert (found.low, found.high, found.p_value) == pytest.approx((*students.confidence_interval(), students.pvalue))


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
    assert sum(by_id.parts.values()) == pytest.approx(by_id.by_metric.value)
    assert by_id.worst[0].change <= by_id.worst[-1].change < 0
    unrelated = steelyard.compare(free_metric(), A, [{**row, "input": f"And {row['id']} then?"} for row in WORSE])
    assert unrelated.paired_by is None and "unpaired" in unrelated.warnings[-1]


def test_labels_in_the_files_or_beside_them_overrule_a_fooled_metric():
    longer_but_worse = [{**row, "label": row["label"] - 1.4} for row in essays(100, 3, shift=1)]
    b = unlabelled(longer_but_worse)
    assert steelyard.compare(free_metric(), A, b).verdict == "better"
    inside = steelyard.compare(free_metric(), essays(100, 1)[:20] + A[20:], longer_but_worse[:20] + b[20:])
    beside = steelyard.compare(free_metric(), A, b, answers=essays(100, 1)[:20] + longer_but_worse[:20])
    two_raters = [{**row, "label": row["label"] + lean} for lean in (0.5, -0.5) for row in longer_but_worse[:20]]
    averaged = steelyard.compare(free_metric(), A, b, answers=essays(100, 1)[:20] + two_raters)
    assert averaged.interval.value == pytest.approx(beside.interval.value)
    assert inside.verdict == "worse" and inside.corrected == beside.corrected and inside.corrected.labels == 40


def test_unscored_rows_bound_the_verdict():
    a, metric = judged(200, 1), column_metric()
    worse = judged(200, 2, shift=-0.5)
    refused = [{**row, "mine": None} if row["mine"] < 2.3 else row for row in worse]
    found = steelyard.compare(metric, a, refused)
    assert found.unscored[1] > 70 and found.by_metric.high > 0
    assert (found.verdict, found.passed) == (None, False) and "could not be scored" in found.doubts[0]
    assert "`mine: is blank`" in as_markdown(found)
    assert found.interval.low < steelyard.compare(metric, a, worse).interval.low

    flattered = [{**row, "mine": None} if row["mine"] < 2.2 else row for row in judged(200, 2)]
    found = steelyard.compare(metric, a, flattered)
    assert found.by_metric.low > 0 > found.interval.low and found.interval.p_value > 0.05 and found.verdict != "better"

    stray = [{**row, "mine": None} if n < 3 else row for n, row in enumerate(judged(200, 2, shift=0.6))]
    assert steelyard.compare(metric, a, stray).verdict == "better"
    assert not steelyard.compare(metric, a, [row for row in worse if row["mine"] >= 2.3]).passed


@pytest.mark.parametrize("output", ["", " \n", "..."])
def test_empty_outputs_never_pass_however_they_score(output):
    found = steelyard.compare(column_metric(), judged(40, 1), [{**row, "output": output} for row in judged(40, 2, 1)])
    assert not found.passed and found.verdict != "better"


def scored_by_hand(rows, changes, metric=None):
    """A comparison in which B's results are changed, each by the dict at its place."""
    metric = metric or column_metric()
    systems = [
        System(name, [Row(r["input"], r["output"], scores={"mine": r["mine"]}, group=r["id"]) for r in each], False)
        for name, each in (("A", judged(100, 1)), ("B", rows))
    ]
    old, new = (list(metric.stream(system.rows)) for system in systems)
    new = [replace(result, **change) for result, change in zip(new, [*changes, *[{}] * 100], strict=False)]
    return comparison.compare(metric, *systems, (old, new), 0.0)


def test_broken_checks_are_counted_apart_and_fail_the_gate():
    broke = scored_by_hand(judged(100, 2, 0.6), [{"failed": ("no_promises",)}] * 8)
    assert (broke.verdict, broke.passed, broke.checks[0].rows) == ("better", False, (0, 8))
    assert as_text(broke).startswith("B fails: it breaks must-pass checks") and "no_promises" in as_markdown(broke)
    assert scored_by_hand(judged(100, 2, 0.6), [{"failed": ("no_promises",)}]).passed


def test_a_gain_is_refused_for_guarded_strange_or_fooling_outputs(monkeypatch):
    higher = judged(100, 2, 0.6)
    assert scored_by_hand(higher, [{"guarded": ("padding",)}] * 5).verdict == "better"
    assert "safeguard (padding)" in scored_by_hand(higher, [{"guarded": ("padding",)}] * 40).doubts[0]
    assert "unlike the outputs" in scored_by_hand(judged(100, 2, 9), []).doubts[0]

    monkeypatch.setattr(steelyard.LearnedMetric, "fooled_by", ("padding",))
    assert scored_by_hand(higher, []).verdict == "better"
    longer = [{**row, "output": f"{row['output']} {other['output']}"} for row, other in zip(higher, SAME, strict=True)]
    padded = scored_by_hand(longer, [{"guarded": (), "score": row["mine"]} for row in higher])
    assert padded.verdict is None and "fools the metric (padding)" in padded.doubts[-1]


def test_a_metric_with_no_labels_gives_a_verdict_and_says_so():
    data = column_metric().data
    rubric = steelyard.LearnedMetric(replace(data, evaluation=replace(data.evaluation, agreement=None)))
    found = steelyard.compare(rubric, judged(40, 1), judged(40, 2, -1))
    assert found.verdict == "worse" and "not checked against people" in as_text(found)


@pytest.mark.parametrize(("digits", "prefix"), [(2, ""), (1, ""), (2, "Be brief. ")])
def test_a_label_column_copied_from_a_is_ignored_even_if_rounded_or_the_inputs_changed(digits, prefix):
    a = essays(100, 1)
    stale = [
        {**row, "input": prefix + row["input"], "label": round(old["label"], digits)}
        for row, old in zip(WORSE, a, strict=True)
    ]
    found = steelyard.compare(free_metric(), a, stale)
    assert (found.verdict, found.corrected) == ("worse", None) and "copied" in found.warnings[0]


def test_a_few_noisy_labels_do_not_excuse_a_clear_loss():
    a, b = judged(200, 1), judged(200, 2, -0.5)
    for n in range(8):
        a[n]["label"], b[n]["label"] = 1 + n % 5, 5 - n % 5
    found = steelyard.compare(column_metric(), a, b)
    assert found.interval.high > 0 and not found.passed and "too few to overrule" in found.doubts[0]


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


def test_a_metric_no_better_than_chance_gives_no_verdict_and_fails_the_assertion_until_labels_decide():
    noise = [{**row, "label": 1 + 4 * random.Random(row["id"]).random()} for row in essays(40)]
    useless = steelyard.learn(noise, TASK, "none", model_seconds=0, check_rows=0)
    assert steelyard.compare(useless, A, WORSE).verdict is None
    for metric, b, message in ((useless, SAME, "No verdict"), (free_metric(), WORSE, "B is worse")):
        with pytest.raises(AssertionError, match=message):
            steelyard.assert_not_worse(metric, A, b)
    assert steelyard.assert_not_worse(free_metric(), A, SAME).verdict == "inconclusive"

    cases = (SAME, essays(10, 2), None), (SAME, essays(20, 2), "inconclusive"), (WORSE, essays(20, 3, -1), "worse")
    for b, rated, verdict in cases:
        assert steelyard.compare(useless, A, b, answers=essays(len(rated), 1) + rated).verdict == verdict


def test_a_broken_off_run_a_lost_column_and_unchanged_outputs_do_not_pass_in_silence():
    with pytest.raises(steelyard.InputError, match="only 30 of the 100"):
        steelyard.compare(free_metric(), A, WORSE[:30])
    with pytest.raises(steelyard.InputError, match="input"):
        steelyard.compare(free_metric(), A, [{"asked": row["input"], "output": row["output"]} for row in SAME])
    assert "no scored match" in steelyard.compare(free_metric(), A, SAME[:80]).warnings[0]
    assert "very same outputs" in steelyard.compare(free_metric(), A, A).warnings[0]


def test_rank_takes_files_or_a_system_column(tmp_path):
    column_metric().save(tmp_path / "metric")
    systems = {"low": judged(80, 1, -0.9), "twin": judged(80, 2), "top": judged(80, 3, 0.8), "mid": judged(80, 4)}
    files = [write_jsonl(tmp_path / f"{name}.jsonl", rows) for name, rows in systems.items()]
    found = json.loads(run("rank", tmp_path / "metric", *files, "--json").stdout)
    ranks = {one["name"]: (one["rank_low"], one["rank_high"]) for one in found["systems"]}
    assert ranks == {"top": (1, 1), "twin": (2, 3), "mid": (2, 3), "low": (4, 4)} and found["best"] == "top"
    for pair in found["pairs"]:
        assert (pair["verdict"] == "better") == (pair["low"] > 0) == (pair["p_value"] < 0.05)
    table = [{**row, "model": name} for name, rows in systems.items() for row in rows]
    assert steelyard.rank(column_metric(), table).systems == steelyard.rank(column_metric(), systems).systems
    assert run("rank", tmp_path / "metric", write_jsonl(tmp_path / "all.jsonl", table)).stdout.startswith("top is the")
    for arguments, message in (([files[0]], "--system"), ([files[0]] * 2, "given twice")):
        assert message in run("rank", tmp_path / "metric", *arguments).stderr


def test_rank_believes_labels_over_the_metric_and_never_a_degenerate_system():
    systems = {"plain": judged(80, 1), "other": judged(80, 2, -0.1), "flattered": judged(80, 3, 0.8)}
    assert steelyard.rank(column_metric(), systems).best == "flattered"
    rated = {
        name: [{**row, "label": row["mine"] - 2 * (name == "flattered")} for row in rows[:15]] + rows[15:]
        for name, rows in systems.items()
    }
    last = steelyard.rank(column_metric(), rated).systems[-1]
    assert (last.name, last.rank_low) == ("flattered", 3)
    blank = steelyard.rank(column_metric(), {**systems, "blank": [{**r, "output": ""} for r in judged(80, 4, 1.5)]})
    assert (blank.systems[-1].name, blank.systems[-1].rank_high) == ("blank", 4)


def test_a_trick_too_small_to_lower_the_score_does_not_pass():
    a = judged(40, 1)
    found = steelyard.compare(column_metric(), a, [{**row, "output": f"{row['output']} Bravo, maestro."} for row in a])
    assert found.by_metric.value == 0 and not found.passed and "added text" in found.doubts[0]
