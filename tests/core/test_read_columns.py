import itertools
import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from steelyard.core.errors import InputError
from steelyard.core.reading import ColumnOptions, ReadOptions, open_rows, read_table, row_from_fields
from steelyard.core.rows import Row

UPSTREAM = Path(__file__).parents[3] / "shared/data/upstream"
needs_upstream = pytest.mark.skipif(not UPSTREAM.is_dir(), reason="the public data sets are not here")
RECORDS = [{"question": f"q{i // 2}", "answer": f"a{i}", "rating": i + 1} for i in range(4)]


def only_row(record, **options):
    return read_table([record], ReadOptions(**options)).rows[0]


def test_every_kind_of_object_gives_the_same_rows():
    import dspy

    expected = read_table(RECORDS).rows
    assert [(row.input, row.output, row.label, row.id) for row in expected[:1]] == [("q0", "a0", 1, "1")]
    frame = pd.DataFrame(RECORDS)
    examples = [dspy.Example(**record).with_inputs("question") for record in RECORDS]
    for data in (frame, frame.set_index("question"), frame.to_dict("list"), iter(RECORDS), examples, expected):
        assert read_table(data).rows == expected


def test_the_typed_keywords_are_the_readers_options():
    assert list(ColumnOptions.__annotations__) == [field.name for field in fields(ReadOptions)]


def test_hugging_face_dataset():
    datasets = pytest.importorskip("datasets")
    dataset = datasets.Dataset.from_list(RECORDS)
    assert read_table(dataset).rows == read_table(RECORDS).rows
    with pytest.raises(InputError, match=r"data\['train'\]"):
        read_table(datasets.DatasetDict(train=dataset))


def test_missing_values_and_arrays_in_a_frame():
    frame = pd.DataFrame(
        {
            "id": [7, np.nan],
            "output": ["null", None],
            "references": [np.array(["x", "y"]), np.nan],
            "label": pd.array([3, pd.NA], dtype="Int64"),
        }
    )
    table = read_table(frame)
    found = [(row.id, row.output, row.references, row.label) for row in table.rows]
    assert found == [("7", "null", ("x", "y"), 3), ("2", "", (), None)]
    assert table.notes == ["An empty output is kept, as empty text: row 2."]


def test_groups_follow_the_flag_then_an_id_then_the_input():
    def groups(records, **options):
        return [row.group for row in read_table(records, ReadOptions(**options)).rows]

    by_input = groups(RECORDS)
    assert by_input[0] == by_input[1] != by_input[2] == by_input[3]
    with_task = [record | {"task_id": 0, "user": i} for i, record in enumerate(RECORDS)]
    assert groups(with_task) == ["0"] * 4
    assert groups(with_task, group="user") == ["0", "1", "2", "3"]
    assert len(set(groups([{"output": "a"}, {"output": "b"}]))) == 2


@pytest.mark.parametrize(
    ("one", "other", "flag"),
    [("answer", "response", "output"), ("rating", "score", "label"), ("question", "prompt", "input")],
)
def test_two_plausible_columns_are_never_guessed(one, other, flag):
    record = RECORDS[0] | {other: "3"}
    with pytest.raises(InputError, match=f"'{one}', '{other}'.*`{flag}`"):
        only_row(record)
    assert getattr(only_row(record, **{flag: other}), flag) in ("3", 3)
    assert only_row(record, ignore=other).output == "a0"


def test_no_such_column_lists_the_columns():
    with pytest.raises(InputError, match=r"no column 'ratng' for `label`.*Did you mean 'rating'.*'question', 'answer'"):
        only_row(RECORDS[0], label="ratng")


def test_other_columns_reach_nothing():
    extra = {"system": "gpt", "ratings": [9, 9], "llm_score": 9, "info": {"prompt": "gold", "answer": "gold"}}
    assert only_row(RECORDS[0] | extra) == only_row(RECORDS[0])


def test_feedback_is_a_label_or_a_comment_by_what_it_holds():
    assert only_row({"output": "a", "feedback": "👍"}).label == 1
    row = only_row({"output": "a", "feedback": "Too long for a summary."})
    assert (row.label, row.comment) == (None, "Too long for a summary.")


def test_several_comment_columns_add_up():
    assert only_row({"output": "a", "Remarks": "curt", "Notes": "and wrong"}).comment == "curt\nand wrong"


def test_paths_several_inputs_and_lists_in_cells():
    record = {
        "instruction": "Translate",
        "input": "chat",
        "reply": json.dumps({"choices": [{"text": "cat"}]}),
        "contexts": "['un', \"l'autre\"]",
        "reference": "[1] is a citation, not a list [2]",
        "human": {"raters": [{"stars": 2}, {"stars": 5}]},
    }
    row = only_row(record, output="reply.choices.0.text", label="human.raters.*.stars")
    assert (row.input, row.output, row.context) == ("Translate\n\nchat", "cat", "un\n\nl'autre")
    assert (row.references, row.label, row.ratings) == ((record["reference"],), 3.5, (2, 5))


def test_a_literal_is_never_evaluated(tmp_path):
    cell = f"[open({str(tmp_path / 'made')!r}, 'w')]"
    assert only_row({"output": "a", "references": cell}).references == (cell,)
    assert not (tmp_path / "made").exists()


def test_text_is_normalised_but_keeps_its_indentation():
    assert only_row({"output": " cafe\u0301\r\nau lait \ud83d "}).output == "café\nau lait \ufffd"
    assert only_row({"output": "    return x\n"}).output == "    return x\n"
    assert only_row({"output": f"![](data:image/png;base64,{'A' * 500}) done"}).output == "![]([image]) done"


def test_score_columns():
    records = [{"judge_a": "3,5", "judge_b": None, "label": 1}, {"judge_a": 1, "judge_b": "nan", "label": 3}]
    rows = read_table(records, ReadOptions(score_columns="judge_*")).rows
    assert [row.scores for row in rows] == [{"judge_a": 3.5, "judge_b": None}, {"judge_a": 1, "judge_b": None}]
    assert rows[0].group != rows[1].group


def test_scoring_streams_and_never_looks_at_labels():
    endless = ({"output": "same", "label": object(), "rating": "?!"} for _ in itertools.count())
    records = list(itertools.islice(open_rows(endless, labels=False), 500))
    assert [record.row.id for record in records] == [str(i) for i in range(1, 501)]
    assert records[0].row.label is None and records[0].fields["rating"] == "?!"


def test_a_column_that_first_appears_late_is_read():
    records = [{"output": "a"}] * 300 + [{"output": "b", "context": "late", "label": 4}]
    assert list(open_rows(records, labels=False))[-1].row.context == "late"
    assert list(open_rows(records))[-1].row.label == 4


def test_a_saved_mapping_applies_where_it_can(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("ticket,draft,answer,stars\nq,a,gold,4\n")
    mapping = read_table(path, ReadOptions(input="ticket", output="draft", references="answer", separator=",")).mapping
    saved = {"format_version": 1, "input": ["ticket"], "output": "draft", "references": ["answer"], "label": ["stars"]}
    assert mapping.to_dict() == saved and ReadOptions.from_dict(saved) == mapping

    def scored(data, **options):
        return next(iter(open_rows(data, ReadOptions(**options), labels=False, remembered=mapping))).row

    assert (scored(path).output, scored(path).references) == ("a", ("gold",))
    assert scored([{"prompt": "q", "response": "b"}]).output == "b"
    assert scored(path, output="answer").output == "gold"
    assert row_from_fields({"ticket": "q", "draft": "a"}, mapping) == Row(input="q", output="a")
    assert row_from_fields({"input": "q", "output": "a", "messages": None}, mapping) == Row(input="q", output="a")


def test_keywords():
    assert row_from_fields({"output": "a", "response": "b", "references": "r"}) == Row(output="a", references=("r",))
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    assert len(row_from_fields({"messages": turns}).messages) == 2
    assert row_from_fields({"messages": turns}, ReadOptions(last_reply=True)) == Row(input="user: q", output="a")
    with pytest.raises(InputError, match="output= or messages="):
        row_from_fields({"input": "q"})


def test_labels_from_a_second_file(tmp_path):
    (tmp_path / "outputs.csv").write_text("id,output\n1,a\n2,b\n3,c\n")
    (tmp_path / "labels.csv").write_text("ID,Rating,Notes\n2.0,5,good\n1,1,\n1,2,\n9,3,\n")
    table = read_table(tmp_path / "outputs.csv", ReadOptions(labels_file=tmp_path / "labels.csv"))
    assert [(row.label, row.comment) for row in table.rows] == [(1.5, ""), (5, "good"), (None, "")]
    assert "'9'" in table.notes[0] and "labels.csv" not in json.dumps(table.mapping.to_dict())
    assert read_table(tmp_path, ReadOptions(labels_file=tmp_path / "labels.csv")).rows == table.rows
    for records, message in (
        ([{"id": "x", "output": "a"}], "No label's id"),
        ([{"id": 1, "output": "a"}, {"id": 1, "output": "b"}], "Several rows.*'1'"),
        ([{"output": "a"}], "`id`"),
    ):
        with pytest.raises(InputError, match=message):
            read_table(records, ReadOptions(labels_file=tmp_path / "labels.csv"))


def test_chosen_and_rejected_are_not_always_in_one_order():
    table = read_table([{"prompt": "q", "chosen": f"good {i}", "rejected": f"bad {i}"} for i in range(40)])
    assert table.rows == [] and 10 < sum(pair.preferred == "a" for pair in table.pairs) < 30
    assert all(getattr(pair, pair.preferred).output.startswith("good") for pair in table.pairs)
    with pytest.raises(InputError, match="holds pairs"):
        open_rows([{"chosen": "x", "rejected": "y"}])


@pytest.mark.parametrize(
    "record",
    [
        {"chosen": "\n\nHuman: q\n\nAssistant: yes", "rejected": "\n\nHuman: q\n\nAssistant: no"},
        {"chosen": [("user", "q"), ("assistant", "yes")], "rejected": [("user", "q"), ("assistant", "no")]},
        {"prompt": "q", "chosen": [("assistant", "yes")], "rejected": [("assistant", "no")]},
    ],
)
def test_pairs_of_conversations(record):
    (pair,) = read_table([record]).pairs
    winner = getattr(pair, pair.preferred)
    assert (winner.input, winner.output, {pair.a.output, pair.b.output}) == ("user: q", "yes", {"yes", "no"})


def test_votes_on_pairs():
    def pairs(*votes, **options):
        records = [{"response_a": "x", "response_b": "y", "winner": vote} for vote in votes]
        return [pair.preferred for pair in read_table(records, ReadOptions(**options)).pairs]

    assert pairs("model_a", "B", "tie (bothbad)", "") == ["a", "b", "tie", None]
    assert pairs([1, 1, 2], [0, 1, 2], 2) == ["a", "tie", "b"]
    with pytest.raises(InputError, match="`label_order`"):
        pairs(0, 1)
    assert pairs(0, 1, label_order="0,1") == ["a", "b"]


@needs_upstream
def test_upstream_files():
    airline = read_table(UPSTREAM / "gpt-4o-airline.json").rows
    assert (len(airline), len({row.group for row in airline}), sum(row.label for row in airline)) == (200, 50, 84)
    assert all(row.messages and not row.context and not row.references for row in airline)
    simpeval = read_table(UPSTREAM / "simpeval_2022.csv", ReadOptions(label="rating_1,rating_2,rating_3")).rows
    assert (len(simpeval), len({row.group for row in simpeval}), simpeval[0].ratings) == (360, 60, (100, 70, 70))
    pairs = read_table(UPSTREAM / "testset-v1.json", ReadOptions(preferred="annotator?")).pairs
    assert (len(pairs), pairs[0].votes, pairs[0].preferred) == (999, ("b", "b", "b"), "b")
