import json
from pathlib import Path

import pytest

from steelyard.core.labelled import training_set
from steelyard.core.reading import ReadOptions, open_rows, read_table

EXPORTS = Path(__file__).parent / "exports"


@pytest.mark.parametrize(
    ("fields", "options", "ratings", "raters"),
    [
        ({"label": 4}, {}, (), ()),
        ({"label": 4, "Annotator": "ann"}, {}, (), ("ann",)),
        ({"label": 4, "rater_id": 7.0, "rater_name": "Ann"}, {}, (), ("7",)),
        ({"label": 4, "who": "ann"}, {"rater": "who"}, (), ("ann",)),
        ({"label": None, "rater": "ann"}, {}, (), ()),
        ({"ann": 4, "bo": "n/a", "cy": 2}, {"label": "ann,bo,cy"}, (4, 2), ("ann", "cy")),
        ({"label": [4, None, 2], "raters": ["ann", "bo", "cy"]}, {}, (4, 2), ("ann", "cy")),
    ],
)
def test_each_rating_keeps_who_gave_it(fields, options, ratings, raters):
    (row,) = read_table([{"output": "a", **fields}], ReadOptions(**options)).rows
    assert (row.ratings, row.raters) == (ratings, raters)


@pytest.mark.parametrize(("name", "ending"), [("label_studio", "1"), ("argilla", "001"), ("argilla_flat", "001")])
def test_exports_name_their_raters(name, ending):
    (rater,) = read_table(EXPORTS / f"{name}.json").rows[0].raters
    assert rater.endswith(ending)


def test_a_named_column_overrides_an_exports_raters():
    tasks = [task | {"who": "ann"} for task in json.loads((EXPORTS / "label_studio.json").read_bytes())]
    assert read_table(tasks, ReadOptions(rater="who")).rows[0].raters == ("ann",)


def test_raters_of_a_labels_file(tmp_path):
    (tmp_path / "labels.csv").write_text("id,rating,who\n1,5,ann\n1,2,bo\n")
    options = ReadOptions(labels_file=tmp_path / "labels.csv", rater="who")
    (row,) = read_table([{"id": 1, "output": "a"}], options).rows
    assert (row.ratings, row.raters) == ((5, 2), ("ann", "bo"))


def test_merged_repeats_keep_raters_in_step_with_ratings():
    records = [{"input": f"q{i}", "output": "a", "label": i, "rater": "ann"} for i in range(10)]
    again = [records[3] | {"label": [4, 5], "rater": None}, records[3] | {"label": 1, "rater": "bo"}]
    row = training_set(read_table(records + again)).rows[3]
    assert (row.ratings, row.raters) == ((3, 4, 5, 1), ("ann", "", "", "bo"))


@pytest.mark.parametrize(
    "answer",
    [
        lambda value: {"Answer.quality": value, "Answer.comments": ""},
        lambda value: {f"Answer.quality.{n}": str(n == value).lower() for n in range(1, 6)},
        lambda value: {"Answer.taskAnswers": json.dumps([{"quality": {str(n): n == value for n in range(1, 6)}}])},
    ],
)
def test_mechanical_turk_is_one_row_a_hit_without_rejected_work(answer):
    hit = {"HITId": "H", "Reward": "$0.10", "Input.question": "q", "Input.response": "a"}
    work = [("W0", "Approved", 2), ("W1", "Rejected", 1), ("W2", "Submitted", 5)]
    batch = [hit | {"WorkerId": worker, "AssignmentStatus": status} | answer(value) for worker, status, value in work]
    for options in (ReadOptions(), ReadOptions(label="Answer.quality", rater="WorkerId")):
        (row,) = read_table(batch, options).rows
        assert (row.input, row.output, row.ratings, row.raters) == ("q", "a", (2, 5), ("W0", "W2"))
    shouted = [{name.upper() if "task" not in name else name: cell for name, cell in line.items()} for line in batch]
    assert read_table(shouted).rows == [row]
    assert [record.fields for record in open_rows(batch, labels=False)] == batch
