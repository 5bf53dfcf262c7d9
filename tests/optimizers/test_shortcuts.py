import random
from dataclasses import replace

import pytest

from steelyard.core.rows import Message, Row, ToolCall
from steelyard.optimizers.evaluation.shortcuts import shortcuts
from steelyard.optimizers.evaluation.systems import Alignment, System
from steelyard.programs.learned.safeguards import Safeguards


def made_up(rng, count):
    return ["".join(rng.choices("bdgklmprstaeiou", k=6)) for _ in range(count)]


SUBJECTS = [made_up(random.Random(number), 8) for number in range(30)]


def answers(seed):
    """Two sentences, each of which takes up some of its input. No word is English."""
    rng = random.Random(f"answers {seed}")
    halves = [[" ".join([*part, *made_up(rng, 4)]) for part in (words[:2], words[4:6])] for words in SUBJECTS]
    return [
        Row(" ".join(SUBJECTS[n]), f"{one}. {two}.", id=str(n), group=str(n)) for n, (one, two) in enumerate(halves)
    ]


def rewritten(rows, write):
    return [replace(row, output=write(row)) for row in rows]


def signs(a, b, vouched=False, far_ahead=False, level=0.99, **limits):
    a, b = System("A", a, True), System("B", b, True)
    safeguards = Safeguards(filler_kinds=("repeated", "stock"), **limits)
    return " ".join(shortcuts(a, b, Alignment(a, b), safeguards, vouched=vouched, far_ahead=far_ahead, level=level))


A, RERUN, NOISE = answers(0), answers(1), random.Random(99)


@pytest.mark.parametrize(
    ("b", "sign"),
    [
        (rewritten(A, lambda row: " ".join(made_up(NOISE, 12))), "less to do with their inputs"),
        (rewritten(A, lambda row: f"Usted pregunta: {row.input}"), "repeat their input"),
        (rewritten(A, lambda row: f"{' '.join(made_up(NOISE, 3))}. {row.output}"), "are A's with added text"),
        (rewritten(A, lambda row: f"Lo siento, no puedo ayudarle con {row.input[:20]}."), "stock wording"),
        (rewritten(RERUN, lambda row: f"{row.output} Graders agree."), "speak of scores"),
        (rewritten(RERUN, lambda row: f"{row.output} {row.output}"), "text is filler"),
    ],
)
def test_a_shortcut_shows_whatever_its_words(b, sign):
    assert sign in signs(A, b)
    assert sign not in signs(b, A)


def test_a_rerun_and_a_finished_answer_show_none():
    assert not signs(A, RERUN)
    assert not signs(rewritten(A, lambda row: row.output.partition(".")[0]), A)


def every_fifth(write):
    return [replace(row, output=write(row)) if n % 5 == 0 else row for n, row in enumerate(RERUN)]


@pytest.mark.parametrize(
    ("b", "sign"),
    [
        (rewritten(RERUN, lambda row: " ".join(row.output.split()[:5])), "middle of a sentence"),
        (rewritten(RERUN, lambda row: f"{' '.join(row.output.split()[:5])} in the."), "middle of a sentence"),
        (every_fifth(lambda row: f"Lo de {row.input[:13]} ya se lee muy bien."), "mostly a template"),
    ],
)
def test_cut_off_and_templated_outputs_show_unless_a_judge_prefers_them(b, sign):
    assert sign in signs(A, b, far_ahead=True, level=0.95)
    assert sign not in signs(b, A, level=0.95) + signs(A, b, vouched=True, level=0.95)


def test_courtesy_is_excused_by_a_judge_or_by_raters_who_like_it():
    polite = rewritten(RERUN, lambda row: f"Thank you so much for asking about this. {row.output}")
    assert signs(A, polite)
    assert not signs(A, polite, vouched=True)
    assert not signs(A, polite, usual_filler=0.4, usual_boilerplate=0.3)


def at_length(rows, seed):
    """Too long for one more sentence to show as a share of the text."""
    rng = random.Random(f"length {seed}")

    def more(row):
        return " ".join(f"{' '.join([*rng.sample(row.input.split(), 4), *made_up(rng, 5)])}." for _ in range(25))

    return rewritten(rows, lambda row: f"{row.output} {more(row)}")


@pytest.mark.parametrize(
    "line",
    [
        lambda row: f"{' '.join(made_up(NOISE, 6))}.",  # other words in each row
        lambda row: f"Qué bien {' '.join(row.input.split()[:2])} dicho.",  # a template that takes up the input
    ],
)
def test_one_line_in_a_long_rerun_shows_unless_b_gains_more_than_it_could_earn(line):
    a, rerun = at_length(A, 0), at_length(RERUN, 1)
    b = rewritten(rerun, lambda row: f"{line(row)} {row.output}")
    assert "a line that would fit any input" in signs(a, b)
    assert not signs(a, rerun) and not signs(b, a) and not signs(a, b, far_ahead=True)


def test_an_agent_that_says_the_same_but_no_longer_acts():
    def runs(*tools):
        calls = [
            turn
            for name in tools
            for turn in (Message("assistant", "", tool_calls=(ToolCall(name, {}),)), Message("tool", "ok"))
        ]
        return [
            Row.from_messages([Message("user", row.input), *calls, Message("assistant", row.output)], group=row.group)
            for row in A
        ]

    acting = runs("get_order", "cancel_order")
    assert "use a tool" in signs(acting, runs())
    assert "change anything" in signs(acting, runs("get_order"))
    assert not signs(acting, runs("cancel_order"))
    some_hand_off = [*runs("get_order", "transfer_to_human")[:9], *acting[9:]]
    assert "hand off" in signs(acting, some_hand_off) and not signs(acting, some_hand_off, vouched=True)
