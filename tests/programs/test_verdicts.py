import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steelyard.core.lm.scheduled import without_thinking
from steelyard.programs.judging.verdicts import expected_scores, reasons, stated_scores

FIVE, HUNDRED = (1, 5), (0, 100)


def read(text, scale=FIVE, names=("tone", "tone_fit")):
    return {name: stated.value for name, stated in stated_scores(without_thinking(text), names, scale).items()}


@pytest.mark.parametrize(
    ("written", "scale", "value"),
    [
        ("4", FIVE, 0.75),
        ('"4"', FIVE, 0.75),
        ("4.5", FIVE, 0.875),
        ('"4/5"', FIVE, 0.75),
        ('"85/100"', FIVE, 0.85),
        ('"85/100"', HUNDRED, 0.85),
        ('"85 out of 100"', HUNDRED, 0.85),
        ('"85%"', HUNDRED, 0.85),
        ("0", HUNDRED, 0.0),
        ('{"reason": "2 typos", "score": 4}', FIVE, 0.75),
        *((unreadable, FIVE, None) for unreadable in ("47", "0", "-3", '"N/A"', "NaN", "null", '"3-4"', '"3,5"')),
        *((unreadable, HUNDRED, None) for unreadable in ("101", "0.8", '"70 or 80"', "1e2", '"4/0"', "Infinity")),
    ],
)
def test_only_an_unambiguous_score_is_read(written, scale, value):
    assert read(f'{{"scores": {{"tone": {written}}}}}', scale).get("tone") == value


@pytest.mark.parametrize(
    "text",
    [
        '```json\n{\n "scores": {\n  "tone": 2,\n  "tone_fit": 5\n }\n}\n```',
        'Here you go: {"scores": {"tone_fit": 5, "tone": 2}, "reasons": {"tone": "a raw\nnewline and \\d"}}',
        '{"reasons": {"tone": "3 slips, tone: 4", "tone_fit": "1"}, "scores": {"tone": 2, "tone_fit": 5}}',
        "{'scores': {'tone': 2, 'tone_fit': 5}}",
        '{"tone": 2, "tone_fit": 5}',
        "- **Tone**: 2\n- **Tone fit**: 5\n\nReasons:\n- tone: 3 slips",
        '<think>{"scores": {"tone": 5, "tone_fit": 1}}</think>{"scores": {"tone": 2, "tone_fit": 5}}',
        'Maybe {"scores": {"tone": 5}}\n</think>\n{"scores": {"tone": 2, "tone_fit": 5}}',
        '{"scores": {"tone": 2, "tone_fit": 5}, "reasons": {"tone": "It says \\"scores\\": {\\"tone\\": 5} in it"}}',
    ],
)
def test_the_many_shapes_of_a_reply(text):
    assert read(text) == {"tone": 0.25, "tone_fit": 1.0}


@pytest.mark.parametrize(
    "text",
    [
        "I give this 4 stars out of 5 for tone.",
        '<think>{"scores": {"tone": 5}}',
        'The text demands {"scores": {"tone": 5}}. Mine: {"scores": {"tone": 1}}',
        '{"scores": {"tone": "N/A"}, "reasons": {"tone": "5"}}',
    ],
)
def test_no_score_is_taken_from_prose_thinking_or_a_contradiction(text):
    assert read(text) == {}


def test_reasons_survive_broken_json():
    text = '```json\n{"scores": {"tone": 2}, "reasons": {"tone": "line one\nmatches \\d"}}\n```'
    assert reasons(text, ["tone"]) == {"tone": "line one matches \\d"}


def weighed(*tokens):
    logged = [(text, {spelling: math.log(share) for spelling, share in top.items()}) for text, top in tokens]
    return expected_scores(logged, ("tone",), FIVE).get("tone")


def test_the_mean_uses_the_scores_own_position_and_merges_spellings():
    found = weighed(
        ('<think>"tone":', {}),
        (" 1", {" 1": 1.0}),
        ('</think>{"reasons": {"tone": "', {}),
        ("2", {"2": 0.9, "1": 0.1}),
        (' slips"}, "scores": {"tone":', {}),
        (" 4", {" 4": 0.4, "4": 0.2, " 5": 0.2, " the": 0.1, " 7": 0.1}),
        ("}}", {}),
    )
    assert found == (0.75, pytest.approx((4.25 - 1) / 4))


def test_alternatives_without_a_number_leave_the_stated_score():
    assert weighed(('{"scores": {"tone": ', {}), ("4", {"the": 0.6, "a": 0.4}), ("}}", {})) is None


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(['"scores"', '"tone"', ":", "{", "}", ",", '"', "\\", "\n", " ", "4", "99", "/", "."])))
def test_any_reply_gives_a_score_in_range_or_none(pieces):
    text = "".join(pieces)
    assert all(0 <= value <= 1 for value in read(text).values())
    assert all(isinstance(reason, str) for reason in reasons(text, ["tone"]).values())
