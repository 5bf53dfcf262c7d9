"""The pages in real Chromium."""

import re
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest

from steelyard.core.reading import ReadOptions
from steelyard.labelling.questions import read_questions
from steelyard.labelling.server import LabelServer
from steelyard.labelling.session import Session

from browsing import HOSTILE, browser, page  # noqa: F401 - fixtures
from support import COMMAND, essays, read_jsonl, write_jsonl


@contextmanager
def serving(*arguments):
    with subprocess.Popen([COMMAND, "label", *map(str, arguments)], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
        finally:
            server.kill()


@contextmanager
def in_process(rows, out, scale="1-5", rater="", port=0):
    session = Session(read_questions(rows, ReadOptions(), None), out, scale, None, rater)
    with LabelServer(session, port, "") as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.url
        finally:
            server.shutdown()


@pytest.fixture
def label(page, tmp_path):
    """Opens the page on some rows, in their own order, and gives a function that reads what is saved."""
    out = tmp_path / "labels.jsonl"

    def start(rows=None, scale="1-5"):
        page.goto(stack.enter_context(in_process(rows or essays(4), out, scale)))
        sees(page, "0 rated")
        return lambda *keys: [tuple(line[key] for key in keys) for line in read_jsonl(out)] if out.exists() else []

    with ExitStack() as stack:
        yield start


def sees(page, text):
    page.get_by_text(text).first.wait_for()


def types(page, keys, then):
    page.keyboard.type(keys)
    sees(page, then)


def test_space_after_a_click_and_a_double_click_change_nothing_more(page, label):
    saved = label()
    page.get_by_role("button", name="4").dblclick()
    sees(page, "1 rated, 3 left")
    for button, progress in (("#skip", "1 rated, 2 left"), ("#undo", "1 rated, 3 left")):
        page.click(button)
        sees(page, progress)
        page.keyboard.press("Space")
        assert page.is_enabled("#skip") and page.evaluate("document.activeElement.tagName") == "BODY"
    assert saved("label") == [(4,)]


def test_words_typed_anywhere_become_the_comment(page, label):
    saved = label(scale="thumbs")
    for count, words in enumerate(("sounds unsure", "not 1 fact", "2 errors", "unkind"), 1):
        types(page, f"{words}\ny\n", f"{count} rated")
        assert saved("label", "comment")[count - 1 :] == [(1, words)]


@pytest.mark.parametrize(
    ("scale", "buttons", "values"), [("0-10", 11, [5, 10, 0]), ("1-10", 10, [10, 1]), ("0-100", 5, [73])]
)
def test_a_number_is_typed_as_itself(page, label, scale, buttons, values):
    saved = label(scale=scale)
    assert page.locator("#choices button").count() == buttons
    assert re.fullmatch(r"Worst\s.*\sBest", page.inner_text("#choices"), re.DOTALL)
    types(page, "333\n", "333 is not on the scale")
    for count, value in enumerate(values, 1):
        types(page, f"{value}\n", f"{count} rated")
    assert saved("label") == [(value,) for value in values]


def test_a_stale_tab_neither_overwrites_nor_undoes(page, label):
    saved = label()
    stale = page.context.new_page()
    stale.goto(page.url)
    sees(stale, "0 rated")
    types(page, "too long\n2\n", "1 rated")
    types(stale, "5\n", "already rated")
    sees(stale, "1 rated")
    types(page, "3\n", "2 rated")
    types(stale, "u\n", "nothing was undone")
    assert saved("label", "comment") == [(2, "too long"), (3, "")]


def test_comments_outlive_undo_and_reload(page, label):
    saved = label()
    types(page, "too long\n2\n", "1 rated")
    types(page, "half written\nu\n", "0 rated")
    page.reload()
    sees(page, "0 rated")
    types(page, "1\n", "1 rated")
    types(page, "3\n", "2 rated")
    assert saved("label", "comment") == [(1, "too long"), (3, "half written")]


def test_skipped_rows_return_before_all_is_done(page, label):
    saved = label(essays(2))
    types(page, "later\ns\n", "1 skipped")
    types(page, "4\n", "1 rated, 0 left, 1 skipped")
    assert page.is_visible("#returned") and "All done" not in page.inner_text("main")
    types(page, "2\n", "All done")
    assert saved("id", "label", "comment") == [("e1", 4, ""), ("e0", 2, "later")]


def test_a_vote_and_its_comment_name_the_same_output_whichever_way_a_pair_is_shown(page, label):
    saved = label([{"a": f"kind {n}", "b": "rude"} for n in range(6)], "pairs")
    for count in range(1, 7):
        kind = "A" if "kind" in page.inner_text(".side >> nth=0") else "B"
        types(page, f"{kind} is kinder\n{kind}\n", f"{count} rated")
    assert set(saved("preferred", "comment", "shown_first")) == {("a", "A is kinder", side) for side in "ab"}


def test_tool_calls_keep_their_digits_and_get_their_own_results(page, label):
    arguments = {"order": '{"id": 1234567890123456789}', "stock": '{"most": Infinity}'}
    calls = [{"id": name, "function": {"name": name, "arguments": given}} for name, given in arguments.items()]
    results = [("stock", "none left"), ("order", '{"parcel": 9876543210987654321}')]
    turns = [{"role": "tool", "tool_call_id": name, "content": text} for name, text in results]
    label([{"messages": [{"role": "assistant", "tool_calls": calls}, *turns]}])
    order, stock = page.locator(".call").all_inner_texts()
    assert "1234567890123456789" in order and "9876543210987654321" in order and "none left" not in order
    assert "most: Infinity" in stock and "none left" in stock


@pytest.mark.parametrize("as_turns", [False, True])
def test_a_long_input_leaves_the_output_on_the_screen(page, label, as_turns):
    asked = "A long article. " * 2000
    turns = [("user", asked), ("assistant", "In brief")]
    label([{"messages": turns} if as_turns else {"input": asked, "output": "In brief"}])
    for width, height in ((1280, 720), (390, 740)):
        page.set_viewport_size({"width": width, "height": height})
        output = page.get_by_text("In brief").bounding_box()
        assert output["y"] + output["height"] <= page.locator("footer").bounding_box()["y"] < height
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_no_answer_is_lost_to_a_reload_or_a_killed_server_and_hostile_text_is_text(page, tmp_path):
    call = {"id": "c", "function": {"name": "refund", "arguments": '{"note": "<b>订单</b>"}'}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": HOSTILE, "tool_call_id": "c"}]
    rows = [{"messages": [{"role": "user", "content": f"{HOSTILE} {n}"}, *turns]} for n in range(6)]
    out = tmp_path / "labels.jsonl"
    arguments = [write_jsonl(tmp_path / "rows.jsonl", rows), "--out", out, "--task", HOSTILE, "--rater", "Ann"]

    def press(key, progress):
        page.keyboard.press(key)
        page.get_by_text(progress).wait_for()

    with serving(*arguments, "--port", 0) as url:
        page.goto(url)
        page.get_by_text("0 rated, 6 left").wait_for()
        shown = page.inner_text("#sides")
        assert shown.count(HOSTILE) == 2 and "calls refund" in shown and "note: <b>订单</b>" in shown
        page.keyboard.type("csays 5 things\n")
        press("4", "1 rated, 5 left")
        assert [(line["label"], line["comment"]) for line in read_jsonl(out)] == [(4, "says 5 things")]
        press("s", "1 rated, 4 left")
        mistaken = page.inner_text("#sides")
        press("1", "2 rated, 3 left")
        page.reload()
        page.get_by_text("2 rated, 3 left").wait_for()
        press("u", "1 rated, 4 left")
        assert page.inner_text("#sides") == mistaken
    press("2", "Not saved")
    assert page.inner_text("#sides") == mistaken
    with in_process(rows, out, rater="Ann", port=urlsplit(url).port):
        press("2", "2 rated, 3 left")
    assert [(line["label"], line["rater"]) for line in read_jsonl(out)] == [(4, "Ann"), (None, "Ann"), (2, "Ann")]
    assert page.title() != "run" and not page.locator("img").count()
