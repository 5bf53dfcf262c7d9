"""The metric's report and the page of a diagnosis, in real Chromium."""

import functools
from dataclasses import replace

import pytest

import steelyard
from steelyard.pages.metric_report import metric_report
from steelyard.programs.learned.evaluation import CheckFailure, ProbeResult, RaterProfile, Robustness

from browsing import HOSTILE, browser  # noqa: F401 - a fixture
from scripted.systems import column_metric, judged
from support import TASK, essays

PHONE = {"width": 390, "height": 740}
CUT_OFF = """() => [...document.querySelectorAll("html, main *")]
    .filter((one) => one.checkVisibility() && !one.closest("svg"))
    .filter((one) => one.scrollWidth > one.clientWidth + 1 || one.getBoundingClientRect().right > innerWidth)
    .map((one) => one.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def page(browser):  # noqa: F811
    with browser.new_context(viewport=PHONE) as context:
        yield context.new_page()


@functools.cache
def learned():
    rows = [
        {**row, "input": f"{'Long. ' * 80}needle{n}. {'Long. ' * 80}", "comment": HOSTILE}
        for n, row in enumerate(essays(30))
    ]
    rows[0] |= {"id": "0123456789abcdef" * 4, "output": f"{rows[0]['output']} https://example.com/{'x' * 90} {HOSTILE}"}
    return steelyard.learn(rows, f"{TASK} {HOSTILE}", "none", model_seconds=0)


def show(page, html):
    page.goto("about:blank")  # the last page's content security policy would stay in force
    page.set_content(html)


def report_with(page, data=None, **evaluation):
    data = data or learned().data
    show(page, metric_report(steelyard.LearnedMetric(replace(data, evaluation=replace(data.evaluation, **evaluation)))))


def probed(raised, mean_change):
    return Robustness(20, "rules", 0.9, 20, 0.9, 20, {"padding": ProbeResult(20, raised, mean_change, None)}, 0)


def test_it_works_offline_and_nothing_is_cut_off_on_a_phone(page, tmp_path):
    learned().save(tmp_path)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach((one) => { one.open = true; })")
    assert page.title() != "run" and HOSTILE in page.inner_text("#rows") and len(requested) == 1
    assert page.evaluate(CUT_OFF) == []
    backgrounds = set()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_in_a_notebook_search_reads_whole_rows_and_counts_them_and_rows_and_cards_open(page):
    show(page, learned()._repr_html_())
    report = page.frame_locator("iframe")
    report.locator("#search").fill("NEEDLE17.")
    found = report.locator("#rows tbody tr:visible")
    assert found.count() == 1 and report.locator("#matches").inner_text() == "1 of 30 rows"
    assert "needle17" not in found.inner_text()
    found.locator("summary").click()
    assert found.inner_text().count("Long.") == 160

    part = next(iter(learned().weights))
    report.get_by_role("navigation").get_by_role("link", name="Weights").click()
    report.locator("table").get_by_role("link", name=part, exact=True).click()
    assert learned().data.cards[part].limitations in report.locator("details[id^=card][open]").inner_text()


@pytest.mark.parametrize(
    ("robustness", "tone", "words"),
    [
        (probed(0.95, 0.8), "bad", "fooled by padding"),
        (None, "caution", "has not been checked"),
        (replace(probed(0, 0), untested=("padding",)), "caution", "incomplete"),
        (probed(0.2, -1.2), "good", "No attempt to game it"),
    ],
)
def test_the_trust_box_is_green_only_if_nothing_fooled_the_metric(page, robustness, tone, words):
    report_with(page, robustness=robustness)
    assert page.get_attribute("#trust", "class") == f"box {tone}" and words in page.inner_text("#trust")
    assert ("fooled by" in page.inner_text("main")) == (tone == "bad")


def test_what_raters_care_about_names_judges_before_counts_and_only_steady_counts(page):
    data = learned().data
    first, second, *others = learned().weights
    report_with(page, chosen={first: 0.6, second: 1.0})
    assert page.locator("#cares a").all_inner_texts() == [second]
    report_with(page, chosen={first: 0.6})
    assert "do not show it yet" in page.inner_text("#cares")
    cards = {name: replace(card, cost="lm") if name in (first, *others) else card for name, card in data.cards.items()}
    report_with(page, replace(data, cards=cards), chosen={first: 0.6, second: 1.0})
    assert page.locator("#cares a").all_inner_texts() == [first, *others[:2]]


def test_guidelines_raters_and_strict_checks_are_shown_and_a_rubric_says_that_it_is_unchecked(page, monkeypatch):
    monkeypatch.setattr(steelyard.LearnedMetric, "guidelines", ["Raters want a date."])
    raters = [RaterProfile("ann", 20, -0.9, 0.6), RaterProfile("bo", 20, 0.0, 0.05)]
    report_with(page, raters=raters, check_failures=[CheckFailure("no_promises", "e3", 4.5, HOSTILE)])
    assert page.locator("#cares li").all_inner_texts() == ["Raters want a date."]
    seems = page.locator("#raters + div td:last-child").all_inner_texts()
    assert seems == ["harsh", "at odds with the others"]
    assert HOSTILE in page.inner_text("#check-failures") and page.evaluate(CUT_OFF) == []
    report_with(page, agreement=None, held_out=[], correlations={}, chosen={}, learning_curve=[])
    assert "Not checked against people" in page.inner_text("#trust.caution")


def test_a_diagnosis_answers_first_and_fits_a_phone(page, tmp_path):
    rows = [
        {**row, "team": (HOSTILE, "b", "c")[n % 3], "day": n // 9, "mine": row["mine"] - (n % 3 == 1), "why": HOSTILE}
        for n, row in enumerate(judged(90, 1))
    ]
    steelyard.diagnose(column_metric(), rows, by="team", time="day", reason="why", out=tmp_path)
    page.goto((tmp_path / "diagnosis.html").as_uri())
    assert "Fix “mine” first" in page.inner_text(".lead") and "lower where team = b." in page.inner_text("section")
    assert page.locator("nav a").all_inner_texts() == ["What goes wrong", "Where", "Since when"]
    assert HOSTILE in page.inner_text("blockquote") and page.title() != "run" and page.evaluate(CUT_OFF) == []
