"""The optimisation page in real Chromium."""

import steelyard

from browsing import HOSTILE, browser, page  # noqa: F401
from scripted import generic
from support import MODEL, TASK, free_metric


def test_it_names_what_was_used_shows_the_change_and_copies_the_prompt(page, provider, tmp_path):  # noqa: F811
    new = f"Answer the customer at length.\n{HOSTILE}"
    provider.script = lambda asked: generic.dspy_fields(asked, new_instruction=new)

    def reply(prompt, example):
        return f"The {' '.join(f'w{n}' for n in range(14 if 'length' in prompt else 8))}. I'll send ticket 1x1."

    examples = [{"question": f"Case {number}?"} for number in range(6)]
    options = {"examples": examples, "rollouts": 18, "lm": MODEL, "api_base": provider.url, "out": tmp_path}
    steelyard.optimize(metric=free_metric(), prompt="Answer the customer briefly.", run=reply, **options)
    page.set_viewport_size({"width": 390, "height": 800})
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto((tmp_path / "optimization.html").as_uri())
    assert "reply" in page.inner_text("h1") and MODEL in page.inner_text("dl") and TASK in page.inner_text("dl")
    assert "“Does nothing” gives an empty answer" in page.inner_text("main")
    assert "briefly" in page.inner_text("del") and "length" in page.inner_text("ins")
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == new and page.title() != "run"
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
