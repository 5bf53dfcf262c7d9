import numpy as np
import pandas as pd
import pytest

import steelyard
from steelyard import InputError, fuse
from steelyard.optimizers.synthesis.log_pairs import synthesize_from_logs

from scripted.edits import booking
from scripted.learning import between, is_teaching
from support import TASK, essays, learn, rated, run, write_jsonl


def compared(count, seed=0, ties=0.0):
    """Each input has its own level, which says nothing about which of its two outputs is better."""
    rng = np.random.default_rng(seed)
    quality, level = rng.normal(size=2 * count), np.repeat(3 * rng.normal(size=count), 2)
    scores = pd.DataFrame({"signal": quality + level, "noise": rng.normal(size=2 * count)})
    lead = quality[::2] - quality[1::2] + 0.5 * rng.normal(size=count)
    labels = np.column_stack([lead > ties, lead < -ties]).ravel().astype(float)
    return scores, labels, np.repeat(np.arange(count), 2)


def as_pairs(rows):
    return [
        {
            "input": a["input"],
            "a": a["output"],
            "b": b["output"],
            "preferred": ["b", "tie", "a"][1 + int(np.sign(a["label"] - b["label"]))],
        }
        for a, b in zip(rows[::2], rows[1::2], strict=True)
    ]


def test_only_differences_within_a_pair_are_fitted_and_ties_count():
    scores, labels, pairs = compared(80, ties=0.3)
    fusion = fuse(scores, labels, pairs=pairs, length=scores["noise"])
    decided = (labels[::2] != labels[1::2]).sum()
    assert (fusion.agreement.unit, fusion.agreement.n, fusion.agreement.pairs.n) == (
        "pairs",
        80,
        decided,
    ) and decided < 80
    assert fusion.agreement.pairs.accuracy > 0.85 and 0.3 < fusion.agreement.pairs.longer_wins < 0.7
    assert fusion.agreement.significant and fusion.weights["signal"] > 0.8
    assert fusion.agreement.tau > fuse(scores, labels, pairs).agreement.tau + 0.3, "than as unrelated ratings"


def test_which_side_comes_first_changes_nothing():
    scores, labels, pairs = compared(40)
    other_way = np.arange(80).reshape(-1, 2)[:, ::-1].ravel()
    assert fuse(scores.iloc[other_way], labels[other_way], pairs=pairs).weights == pytest.approx(
        fuse(scores, labels, pairs=pairs).weights
    )


def test_random_preferences_are_seldom_called_significant():
    significant = 0
    for seed in range(20):
        scores, _, pairs = compared(30, seed)
        significant += fuse(scores, compared(30, 100 + seed)[1], pairs=pairs).agreement.significant
    assert significant <= 3


def test_pairs_add_to_ratings_and_leave_their_scale():
    scores, labels, pairs = compared(100)
    rng = np.random.default_rng(1)
    single = pd.DataFrame({"signal": rng.normal(size=14), "noise": 5 + rng.normal(size=14)})
    ratings = 70 + 10 * single["signal"] + 8 * rng.normal(size=14)
    fusion = fuse(pd.concat([single, scores]), [*ratings, *labels], pairs=[*[None] * 14, *pairs])
    assert (fusion.agreement.unit, fusion.agreement.n, fusion.agreement.pairs.n) == ("rows", 14, 100)
    assert fusion.agreement.pairs.accuracy > 0.8
    assert fusion.predict(single).mean() == pytest.approx(ratings.mean(), abs=0.5)


def test_a_pair_needs_two_sides():
    scores, labels, pairs = compared(20)
    with pytest.raises(InputError, match="two labelled rows of one group"):
        fuse(scores[1:], labels[1:], pairs=pairs[1:])


def test_a_metric_is_learned_from_preferences_alone(provider):
    metric = learn(provider, as_pairs(rated(100)))
    assert metric.agreement.pairs.accuracy > 0.8 and "where the longer one wins" in metric.report
    assert (
        1
        > metric(input="Hi?", output="sorry, thanks").score
        > 0.5
        > metric(input="Hi?", output="stupid, never").score
        > 0
    )
    shown = [between("examples", asked.text) for asked in provider.requests if is_teaching(asked)]
    assert shown and all(each.count("the preferred side") == each.count("the rejected side") >= 3 for each in shown)


def test_synthesized_pairs_take_the_same_path_alone_or_beside_ratings(tmp_path):
    logs = [{"messages": list(booking(number))} for number in range(24)]
    synthesize_from_logs(logs, tmp_path / "pairs.jsonl", edits=["action_removed"])
    metric = steelyard.learn(tmp_path / "pairs.jsonl", TASK, "none", model_seconds=0, check_rows=2)
    assert metric.agreement.pairs.accuracy == 1 and metric.weights["StateChanges"] > 0

    ratings, pairs = (
        write_jsonl(tmp_path / "rated.jsonl", essays(30)),
        write_jsonl(tmp_path / "p.jsonl", as_pairs(essays(60, 1))),
    )
    printed = run(
        "learn",
        ratings,
        "--pairs",
        pairs,
        "--task",
        TASK,
        "--lm",
        "none",
        "--model-seconds",
        0,
        "--check-rows",
        2,
        "--out",
        tmp_path / "m",
    )
    assert "On 30 held-out rows" in printed.stdout and "of 30 pairs" in printed.stdout
