import datetime

import pytest

from steelyard.core.errors import InputError
from steelyard.core.labelled import training_set
from steelyard.core.reading import ReadOptions, read_table


def table_of(labels, **options):
    records = [{"input": f"q{i}", "output": "a", "label": label} for i, label in enumerate(labels)]
    return read_table(records, ReadOptions(**options))


def read(labels, **options):
    table = table_of(labels, **options)
    return table.label_kind, [row.label for row in table.rows]


@pytest.mark.parametrize(
    "labels",
    [
        ("👍🏽", "👎"),
        ("Yes", " no "),
        ("PASS", "fail"),
        ("good", "bad"),
        ("thumbs_up", "thumbs-down"),
        ("TRUE", 0),
        (True, False),
        (1, -1),
        ("+1", "−1"),
        ("1.0", "0"),
    ],
)
def test_thumbs(labels):
    assert read(labels) == ("thumbs", [1, 0])
    assert read(labels, lower_is_better=True) == ("thumbs", [0, 1])


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [
        (("4/5", "2 out of 5", 3), [4, 2, 3]),
        (("4/5", "9/10"), [0.8, 0.9]),
        (("80%", "5 %", 0.3), [0.8, 0.05, 0.3]),
        (("80%", 55), [80, 55]),
        (("3,5", "3,667", "４"), [3.5, 3.667, 4]),
        (("Strongly agree", "disagree", "Neither agree nor disagree"), [5, 2, 3]),
        (("good", "OK", "bad"), [3, 2, 1]),
        (("Excellent", "Very good", "Good", "Poor"), [5, 4, 3, 1]),
        (("★★★☆☆", "⭐️⭐️", "4 stars", "5 - Excellent", "1 (poor)"), [3, 2, 4, 5, 1]),
        ((-1, 0, 1), [-1, 0, 1]),
        (("[2, 5]", '[{"rating": 4}]'), [3.5, 4]),
        ((4, 2, "", None, float("nan"), "N/A", "-", "#DIV/0!"), [4, 2, *[None] * 6]),
    ],
)
def test_numeric(labels, numbers):
    assert read(labels) == ("numeric", numbers)


def test_lower_is_better_negates():
    assert read([0, 3], lower_is_better=True) == ("numeric", [0, -3])


def test_a_word_for_no_label_is_reported():
    assert table_of([4, "n/a", "?"]).notes == ["A label such as N/A is read as no label: 2 rows, the first at row 2."]


def test_unknown_categories_are_listed_and_can_be_ordered():
    labels = ["minor", "None", "major"]
    with pytest.raises(InputError, match=r"row 1.*'minor', 'major'.*`label_order`"):
        read(labels)
    assert read(labels, label_order="major, minor, none") == ("numeric", [2, 3, 1])
    with pytest.raises(InputError, match="row 3: `label_order` lacks 'major'"):
        read(labels, label_order="minor,none")


def test_a_comma_that_could_mark_thousands_needs_a_flag():
    with pytest.raises(InputError, match=r"row 2.*'1,234'.*`decimal`"):
        read([7, "1,234"])
    assert read([7, "1,234"], decimal=",")[1] == [7, 1.234]
    assert read([7, "1,234"], decimal=".")[1] == [7, 1234]


@pytest.mark.parametrize(
    "odd", ["about 4", "4-5", "good", float("inf"), datetime.datetime(2026, 4, 5), {"a": 1, "b": 2}]
)
def test_an_odd_label_among_numbers_is_named(odd):
    with pytest.raises(InputError, match=r"^row 3: "):
        read([5, 2, odd])


def test_repeats_merge_when_learning():
    records = [{"input": f"q{i}", "output": "a", "label": i, "comment": "fine"} for i in range(10)]
    again = [records[3] | {"label": [4, 5], "comment": "better"}, records[3] | {"context": "c"}, {"output": "b"}]
    table = read_table(records + again)
    learned = training_set(table)
    assert (len(table.rows), len(learned.rows), len(learned.notes)) == (13, 11, 2)
    merged = learned.rows[3]
    assert (merged.label, merged.ratings, merged.comment) == (4, (3, 4, 5), "fine\nbetter")


def test_runs_that_differ_in_one_argument_stay_apart():
    def run(seat):
        call = {"role": "assistant", "tool_calls": [{"name": "book", "arguments": {"seat": seat}}]}
        return {"messages": [{"role": "user", "content": "Book"}, call], "label": seat % 2, "group": seat}

    assert len(training_set(read_table(map(run, range(10)))).rows) == 10


def test_thumbs_stay_thumbs_unless_raters_differ():
    assert training_set(table_of([1] * 9 + [[0, 0]])).label_kind == "thumbs"
    learned = training_set(table_of([1] * 9 + [[0, 1]]))
    assert learned.label_kind == "numeric" and "share of thumbs up" in learned.notes[0]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"output": str(i), "niceness": i} for i in range(12)], "no label column.*`label`.*'niceness'"),
        ([{"output": str(i), "label": 4} for i in range(12)], "same value"),
        ([{"output": str(i), "label": i if i < 9 else ""} for i in range(12)], "has 9 in 'label'.*at least 10"),
        ([{"output": str(i % 6), "label": i} for i in range(12)], "has 6 .* 12 ratings"),
        ([{"input": "q", "output": str(i), "label": i} for i in range(12)], "one group.*`group`"),
        ([{"chosen": "x", "rejected": "y"}], "has 1 pairs with a preferred side"),
    ],
)
def test_what_cannot_be_learned_from_is_refused(records, message):
    with pytest.raises(InputError, match=message):
        training_set(read_table(records))
