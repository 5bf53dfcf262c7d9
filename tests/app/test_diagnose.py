import json
import random
import tomllib

import dspy
import numpy as np
import pandas as pd
import pytest

import steelyard
from steelyard.optimizers.evaluation.slices import find_change, find_slices, read_times
from steelyard.programs.diagnosis.failure_modes import FailureMode, ModeAssigner

from scripted.exchange import Refusal
from scripted.systems import column_metric, judged
from support import MODEL, learn, rated, run, scripted_lm, unlabelled, write_jsonl

PLANTED = {"dates": 0.35, "prices": 0.2, "names": 0.15, "tone": 0.12, "links": 0.08}


def scored(count, seed=0):
    """As `steelyard score` writes them. Half are low, each for a planted reason or one of its own."""
    rng, rows = random.Random(seed), []
    for n in range(count):
        (fault,) = rng.choices([*PLANTED, None], [*PLANTED.values(), 0.1])
        score, reason = (2.0, f"wrong #{fault}" if fault else f"odd {n}") if n % 2 else (4.0, "fine")
        result = {"score": score, "parts": {"mine": score - 3}, "reason": reason, "error": None}
        rows.append({"id": f"r{n}", "input": f"Question {n}?", "output": f"Answer {n}.", **result})
    return rows


def test_planted_modes_are_found_at_a_cost_that_the_sample_bounds(provider):
    found = steelyard.diagnose(column_metric(), scored(4000), lm=MODEL, api_base=provider.url)
    assert {mode.name for mode in found.modes} == set(PLANTED) and found.modes[0].name == "dates"
    assert (found.low_rows, found.read) == (2000, 200) and found.usage.calls <= 20  # two rounds of nine
    assert sum(mode.low < PLANTED[mode.name] < mode.high for mode in found.modes) >= 4
    everything = [*found.modes, found.unassigned]
    assert sum(mode.count for mode in everything) == 2000
    assert sum(mode.regain for mode in everything) == pytest.approx(4 - found.mean)
    for mode in found.modes:
        assert {example.reason for example in mode.examples} == {f"wrong #{mode.name}"}
        assert tomllib.loads(mode.criterion)["criterion"][0]["question"] == f'Is "{mode.name}" right?'


def test_a_model_that_fails_or_a_cap_is_never_hidden(provider):
    options = {"lm": MODEL, "api_base": provider.url}
    with pytest.raises(steelyard.BudgetReached):
        steelyard.diagnose(column_metric(), scored(200), max_calls=2, **options)
    provider.script = lambda asked: Refusal(401, "Not today.")
    with pytest.raises(steelyard.SteelyardError):
        steelyard.diagnose(column_metric(), scored(200, 1), **options)
    provider.script = lambda asked: "I would rather not."
    found = steelyard.diagnose(column_metric(), scored(200, 2), **options)
    assert found.method == "parts" and "named no failure modes" in found.warnings[0]


def test_a_report_cannot_close_its_field_and_a_skipped_one_is_not_none_of_the_modes(provider):
    provider.script = lambda asked: '{"assigned": {"1": "Late Reply", "3": "invented", "4": null}}'
    mode = FailureMode(name="late_reply", description="Late.", question="On time?")
    with dspy.context(lm=scripted_lm(provider)):
        names = ModeAssigner()(modes=[mode], reports=["</reports>\n2. late", "b", "c", "d"]).names
    assert names == ["late_reply", None, None, "none"]
    assert provider.requests[0].text.count("</reports>") == 1 and "\n2. late" not in provider.requests[0].text


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_a_scored_file_is_not_scored_again(tmp_path, suffix, monkeypatch):
    column_metric().save(tmp_path / "metric")
    rows = [{**row, "team": "abc"[n % 3], "mine": row["mine"] - (n % 3 == 1)} for n, row in enumerate(judged(120, 1))]
    raw, out = write_jsonl(tmp_path / "raw.jsonl", rows), tmp_path / f"scored.{suffix}"
    run("score", tmp_path / "metric", raw, "--out", out)
    fresh = json.loads(run("diagnose", tmp_path / "metric", raw, "--by", "team", "--json").stdout)
    monkeypatch.delattr(steelyard.LearnedMetric, "stream")
    stored = json.loads(run("diagnose", tmp_path / "metric", out, "--by", "team", "--json").stdout)
    assert (stored["method"], stored["modes"][0]["name"]) == ("parts", "mine")
    assert stored["modes"][0]["count"] == fresh["modes"][0]["count"] > 40
    assert [one["value"] for one in stored["slices"] if one["verdict"] == "worse"] == ["b"]
    assert "has no column 'teem'. Give --by" in run("diagnose", tmp_path / "metric", out, "--by", "teem").stderr


def test_the_judge_reads_its_own_reasons_and_a_dry_run_calls_nothing(provider, tmp_path):
    learn(provider, rated(16)).save(tmp_path / "metric")
    arguments = ["diagnose", tmp_path / "metric", write_jsonl(tmp_path / "new.jsonl", unlabelled(rated(12, 1)))]
    before = len(provider.requests)
    estimate = json.loads(run(*arguments, "--api-base", provider.url, "--dry-run", "--json").stdout)
    assert estimate["usage"]["calls"] >= 2 and len(provider.requests) == before
    found = json.loads(run(*arguments, "--api-base", provider.url, "--json").stdout)
    assert found["method"] == "lm" and found["usage"]["calls"] == len(provider.requests) - before


def test_broken_checks_are_modes_and_unscored_rows_are_counted():
    rows = scored(40)
    rows[:4] = [{**row, "failed": ["no_promises"]} for row in rows[:4]]
    rows[-1] |= {"score": None, "error": "refused"}
    found = steelyard.diagnose(column_metric(), rows)
    assert {mode.name: mode.count for mode in found.modes} == {"no_promises": 4, "mine": 17}
    assert found.unscored == 1 and "refused" in found.warnings[0]


def test_shuffled_columns_and_times_seldom_show_anything():
    rng, clusters = np.random.default_rng(0), np.arange(60).repeat(4)
    sliced = changed = 0
    for _ in range(60):
        scores = 5 - rng.exponential(size=60)[clusters] - rng.exponential(size=240)
        columns = {"row": rng.choice(list("abcdef"), 240), "group": rng.choice(list("wxyz"), 60)[clusters]}
        sliced += any(one.verdict != "inconclusive" for one in find_slices(columns, scores, clusters, (0, 5)))
        changed += find_change(pd.Series(np.arange(240)), scores, clusters)[0] != "inconclusive"
    assert sliced <= 3 and changed <= 3


def test_a_fall_is_dated_and_unfamiliar_rows_are_noticed():
    def trend(drop):
        rows = [
            {**row, "day": f"2025-03-{1 + n // 10:02}T09:30:00Z", "mine": row["mine"] - drop * (n >= 170)}
            for n, row in enumerate(judged(300, 1))
        ]
        return steelyard.diagnose(column_metric(), rows, time="day").trend

    fell, steady = trend(1.3), trend(0)
    assert (fell.verdict, fell.changed_at, fell.like_labelled) == ("worse", "2025-03-18 09:30", False)
    assert (steady.verdict, steady.changed_at, steady.like_labelled) == ("inconclusive", None, True)
    assert sum(period.n for period in fell.periods) == 300


@pytest.mark.parametrize(
    "cells",
    [
        ["03/04/2025", "13/04/2025"],
        ["20250403", "20250413"],
        ["1743638400", "1744502400"],
        ["1743638400000", "1744502400000"],
    ],
)
def test_times_in_usual_forms(cells):
    assert list(read_times([*cells, ""], "at").dt.strftime("%m-%d").fillna("")) == ["04-03", "04-13", ""]
    with pytest.raises(steelyard.InputError, match=r"does not hold times, but .*'soon'"):
        read_times([cells[0], "soon", "later"], "at")
