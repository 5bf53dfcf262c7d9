from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, spearmanr

from steelyard.core.stats.shares import holm, paired_difference, share
from steelyard.optimizers.audit.figures import across_judges

PUBLISHED = Path(__file__).parents[2].parent / "shared" / "data" / "padme_evaluators.csv"


def test_independent_rows_give_wilsons_interval():
    found = share(np.arange(1000) < 700, np.ones(1000), np.arange(1000))
    assert (found.low, found.high) == pytest.approx(
        tuple(binomtest(700, 1000).proportion_ci(method="wilson")), abs=1e-3
    )


def test_copies_within_a_group_add_no_certainty():
    hits, groups = np.arange(30) < 20, np.arange(30)
    once, copied = share(hits, np.ones(30), groups), share(hits.repeat(9), np.ones(270), groups.repeat(9))
    assert (copied.low, copied.high) == pytest.approx((once.low, once.high))


def test_a_few_right_answers_are_not_certainty():
    assert share([1] * 8, [1] * 8, range(8)).low < 0.7
    assert share([1] * 8, [1] * 8, [0] * 8).low == 0
    assert share([0], [0], [0]) is None


@pytest.mark.parametrize(("size", "alpha", "beta"), [(12, 2, 2), (40, 4.5, 0.5)])
def test_intervals_cover_the_truth_when_groups_differ(size, alpha, beta):
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        groups = np.arange(size).repeat(rng.integers(1, 10, size))
        found = share(rng.random(len(groups)) < rng.beta(alpha, beta, size)[groups], np.ones(len(groups)), groups)
        covered.append(found.low <= alpha / (alpha + beta) <= found.high)
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize(("wins", "losses"), [(7, 1), (30, 15)])
def test_without_groups_the_paired_test_is_mcnemars(wins, losses):
    first, second = [1] * wins + [0] * losses + [1] * 20, [0] * wins + [1] * losses + [1] * 20
    found = paired_difference(first, second, range(len(first)))
    assert found.p_value == pytest.approx(binomtest(wins, wins + losses).pvalue, abs=0.003)
    assert found.low < found.value == pytest.approx((wins - losses) / len(first))


def test_a_lead_in_one_large_group_proves_nothing():
    groups = [0] * 50 + list(range(1, 21))
    assert paired_difference([1] * 70, [0] * 50 + [1] * 20, groups).p_value > 0.98
    assert paired_difference([1] * 70, [1] * 70, groups).p_value == 1


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_correlation_across_judges():
    accuracy, trait = [0.5, 0.6, 0.7, 0.8, 0.9], [3, 1, 4, 4, 9]
    assert across_judges(accuracy, trait).spearman == pytest.approx(spearmanr(accuracy, trait).statistic)
    three = across_judges(accuracy, [1, None, 2, None, 3])
    assert (three.spearman, three.p_value, three.judges) == pytest.approx((1, 1 / 3, 3))
    assert across_judges(accuracy, [1] * 5) is None
    assert across_judges(accuracy, [1, 2, None, None, None]) is None


@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs PADMÉ's published figures")
def test_the_published_correlations():
    judges = pd.read_csv(PUBLISHED)
    found = [across_judges(judges["accuracy"], judges[trait]) for trait in ("ties", "distinct_scores", "mean_score")]
    assert [round(one.spearman, 2) for one in found] == [-0.95, 0.80, -0.73]


def test_a_paired_interval_agrees_with_its_p_value_and_covers():
    two = paired_difference([0.9, 0.8], [0.4, 0.3], [0, 1])
    assert (two.low, two.high, two.p_value) == (-1, 1, 0.5)
    rng, covered = np.random.default_rng(0), []
    for size in [*rng.integers(3, 12, 200), 15, 30, 150]:
        gaps = rng.normal(0.1, 0.15, size)
        for values in (gaps, gaps.round(1)):
            found = paired_difference(values, np.zeros(size), range(size))
            assert (found.low > 0 or found.high < 0) == (found.p_value <= 0.05)
        covered.append(found.low <= 0.1 <= found.high)
    assert np.mean(covered) >= 0.94
