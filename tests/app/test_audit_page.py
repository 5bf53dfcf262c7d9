"""The audit's page in real Chromium."""

# ruff: noqa: F811

import steelyard

from browsing import browser, page  # noqa: F401 - fixtures
from scripted.edits import polite_pairs

LONG_NAME = "a_judge_whose_name_is_very_long_" * 3


def open_audit(page, folder, pairs, judges):
    steelyard.audit(pairs, judges, out=folder)
    page.set_viewport_size({"width": 390, "height": 740})
    page.goto((folder / "audit.html").as_uri())
    return page.locator("#advice")


def test_the_first_screen_says_when_no_judge_beats_a_coin_or_length(page, tmp_path):
    advice = open_audit(page, tmp_path, polite_pairs(24), {LONG_NAME: "length", "flat": lambda output: 1})
    assert "No judge beats a coin" in advice.inner_text()
    assert "No judge beats length" in advice.inner_text()
    assert "bad" in advice.get_attribute("class")
    assert advice.bounding_box()["y"] < 370
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("nav a[href='#baselines']").count() == 1


def test_the_first_screen_names_the_judge_to_use(page, tmp_path):
    pairs = polite_pairs(48)
    for pair in pairs[::4] + pairs[1::4]:  # so that length says nothing
        pair[pair["preferred"]] += " We will write to you again very soon."
    advice = open_audit(page, tmp_path, pairs, {"polite": lambda output: "thanks" in output, "length": "length"})
    assert advice.inner_text().startswith("Use polite.")
    assert "good" in advice.get_attribute("class")
