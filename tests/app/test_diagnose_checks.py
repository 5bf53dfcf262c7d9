"""`diagnose` and must-pass rules, on files that were scored before and after the rules changed."""

from dataclasses import replace

import pytest

import steelyard
from steelyard.metric_bank.rules import Rule

from scripted.systems import column_metric, judged

NO_PROMISES, NO_SHOUTING = Rule("no_promises", forbid="promise"), Rule("no_shouting", forbid="!!")
ROWS = [
    {**row, "output": row["output"] + " I promise" * (n < 6) + "!!" * (3 <= n < 10)}
    for n, row in enumerate(judged(40, 1))
]


def with_rules(*rules):
    return steelyard.LearnedMetric(replace(column_metric().data, rules=rules))


def scored_by(metric):
    return [row | result for row, result in zip(ROWS, metric.score(ROWS).to_dict("records"), strict=True)]


@pytest.mark.parametrize("rules_then", [(), (NO_PROMISES,), (NO_PROMISES, NO_SHOUTING)])
def test_a_row_counts_under_each_rule_that_it_breaks_now(rules_then):
    metric = with_rules(NO_PROMISES, NO_SHOUTING)
    fresh, stored = (steelyard.diagnose(metric, data) for data in (ROWS, scored_by(with_rules(*rules_then))))
    for found in (fresh, stored):
        counts = {mode.name: mode.count for mode in found.modes}
        assert (counts["no_promises"], counts["no_shouting"], found.low_rows) == (6, 7, 10 + counts["mine"])
    assert stored.mean == pytest.approx(fresh.mean) and not stored.warnings


def test_scores_from_an_earlier_version_of_the_metric_are_a_warning():
    stored, data = scored_by(with_rules(NO_PROMISES)), column_metric().data
    for metric in (with_rules(), with_rules(replace(NO_PROMISES, forbid="guarantee"))):
        assert "has changed since 6 rows" in steelyard.diagnose(metric, stored).warnings[-1]
    refitted = steelyard.LearnedMetric(replace(data, weights=replace(data.weights, baseline=2.5)))
    assert "has changed since 40 rows" in steelyard.diagnose(refitted, stored).warnings[-1]
