import re
from dataclasses import replace

from markupsafe import escape

from steelyard.pages.metric_report import metric_report
from steelyard.programs.learned.metric import LearnedMetric

from support import free_metric


def what_raters_care_about(chosen):
    data = free_metric().data
    page = metric_report(LearnedMetric(replace(data, evaluation=replace(data.evaluation, chosen=chosen))))
    return re.search(r"What do my raters care about.*?</section>", page, re.DOTALL)[0]


def test_the_first_screen_names_only_parts_that_most_resamples_keep():
    metric = free_metric()
    first, second, *_ = metric.weights
    said = what_raters_care_about({first: 0.6, second: 1.0})
    assert [escape(metric.data.cards[name].description) in said for name in (first, second)] == [False, True]
    assert "do not show it yet" in what_raters_care_about({first: 0.6})
