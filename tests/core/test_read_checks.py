"""Files that are easy to misread: each is read rightly, or refused or noted with the cause and the fix."""

import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from steelyard.core.errors import InputError
from steelyard.core.labelled import read_labelled
from steelyard.core.reading import ReadOptions, open_rows, read_table, row_from_fields
from steelyard.core.rows import Message, ToolCall

CASES = Path(__file__).parents[3] / "shared/cases"
TURNS = [{"role": "user", "content": "Open?"}, {"role": "assistant", "content": "At nine.\nÀ bientôt."}]


def read(data, **options):
    return read_table(data, ReadOptions(**options))


def as_csv(tmp_path, records):
    pd.DataFrame(records).to_csv(tmp_path / "a.csv", index=False)
    return tmp_path / "a.csv"


def shops(**columns):
    return [{"input": f"Shop {i}?", **{name: cell(i) for name, cell in columns.items()}} for i in range(12)]


def sides(votes, **options):
    table = read([{"response_1": f"x{i}", "response_2": "y", "label": vote} for i, vote in enumerate(votes)], **options)
    return "".join((pair.preferred or "-")[0] for pair in table.pairs)


@pytest.mark.parametrize(
    ("votes", "options", "expected"),
    [
        ([0, 1, 0, 1, 2], {}, "ababt"),
        ([1, 2, 1, 2, 0], {}, "ababt"),
        ([1.02, 1.97, 1.5, 2], {}, "abtb"),
        ([0.1, 0.5, 1], {"label_order": "1,0"}, "bta"),
        ([-3, 0, 1], {"label_order": "-3,3"}, "atb"),
        (["A is better", "Response 2", "both good", "ask legal"], {"skip_bad_labels": True}, "abt-"),
    ],
)
def test_codes_of_votes(votes, options, expected):
    assert sides(votes, **options) == expected


@pytest.mark.parametrize("votes", [[0, 1, 2] * 3, [0, 2], [1, 2, 3], [0.1, 0.9], [-1, 0, 1], [0, 0, 1, 2, 2]])
def test_codes_that_could_mean_two_things_need_an_order(votes):
    with pytest.raises(InputError, match="`label_order`"):
        sides(votes)


@pytest.mark.parametrize("names", [("winner_model_a", "winner_model_b", "winner_tie"), ("A wins", "B wins", "Tie")])
@pytest.mark.parametrize("flag", [int, bool, float])
def test_a_column_for_each_side_and_lists_of_turns(tmp_path, names, flag):
    def record(winner, *prompts):
        replies = {f"response_{side}": json.dumps([side + prompt for prompt in prompts]) for side in "ab"}
        return {"prompt": json.dumps(prompts), **replies} | {name: flag(name == names[winner]) for name in names}

    one, two, tied = read(as_csv(tmp_path, [record(0, "1"), record(1, "1", "2"), record(2, "3")])).pairs
    assert [(pair.preferred, pair.votes) for pair in (one, two, tied)] == [("a", ()), ("b", ()), ("tie", ())]
    assert (one.a.input, one.a.output, one.b.output) == ("1", "a1", "b1")
    assert list(map(str, two.b.messages)) == ["user: 1", "assistant: b1", "user: 2", "assistant: b2"]


@pytest.mark.parametrize(
    "names", [("preferred_output", "non_preferred_output"), ("response_chosen", "response_rejected")]
)
def test_other_names_for_chosen_and_rejected(names):
    records = [
        {"input": {"messages": TURNS[:1]}, names[0]: TURNS[1:], names[1]: [("assistant", str(i))]} for i in range(9)
    ]
    pairs = read(records).pairs
    assert {getattr(pair, pair.preferred).output for pair in pairs} == {TURNS[1]["content"]}
    assert {pair.preferred for pair in pairs} == {"a", "b"}


def twice(value):
    return json.dumps(json.dumps(value))


@pytest.mark.parametrize(
    ("asked", "replied"),
    [
        (twice(TURNS[:1]), twice(TURNS[1])),
        (json.dumps(TURNS[:1]), json.dumps({"choices": [{"message": TURNS[1]}]})),
        (json.dumps("Open?"), json.dumps(TURNS[1]["content"])),
        ("Open?", json.dumps(TURNS)),
        ("", repr(TURNS)),
        ("Open?", json.dumps([{"type": "text", "text": TURNS[1]["content"]}])),
    ],
)
def test_turns_in_a_cell_are_decoded_and_the_output_is_the_last_reply(tmp_path, asked, replied):
    row = read(as_csv(tmp_path, [{"input": asked, "output": replied}] * 3)).rows[0]
    assert (row.input, row.output) == ("Open?", TURNS[1]["content"])


def test_text_that_only_resembles_json_or_turns_is_kept(tmp_path):
    texts = ['"A quotation"', '{"role": "user", "name": "Ann"}', '["red", "green"]']
    assert [row.output for row in read(as_csv(tmp_path, {"input": "q", "output": texts})).rows] == texts
    assert row_from_fields({"output": json.dumps(TURNS)}).output == json.dumps(TURNS)


@pytest.mark.parametrize("body", [{"value": "Hi"}, {"text": {"value": "Hi", "annotations": []}}, {"unheard_of": "Hi"}])
def test_no_block_is_dropped(body):
    turns = [{"role": "assistant", "content": [{"type": "text", **body}]}]
    assert read([{"messages": turns}]).rows[0].output == "Hi"


def test_sharegpt_calls_and_results():
    call = {"name": "hours", "arguments": {"shop": 1}}
    turns = [("function_call", json.dumps(call)), ("observation", "9"), ("tool_call", json.dumps([call, call]))]
    made = ToolCall("hours", {"shop": 1})
    assert read([{"conversations": [{"from": who, "value": said} for who, said in turns]}]).rows[0].messages == (
        Message("assistant", tool_calls=(made,)),
        Message("tool", "9"),
        Message("assistant", tool_calls=(made, made)),
    )


@pytest.mark.parametrize(
    "extra",
    [
        'Shown,Reply,How good is it?\n"{""ImportId"":""a""}","{""ImportId"":""b""}",\n',
        ",,Response\n",
        "Prompt,Response,How good?\n",
    ],
)
def test_a_surveys_extra_header_rows_are_skipped(tmp_path, extra):
    (tmp_path / "a.csv").write_text(f"prompt,response,rating\n{extra}q,a,4\nr,b,2\n")
    table = read(tmp_path / "a.csv")
    assert [row.label for row in table.rows] == [4, 2] and "skipped" in table.notes[0]


@pytest.mark.parametrize("usual", [[1, 2, 5], ["yes", "no", "no"], ["poor", "good", "excellent"]])
def test_a_stray_label_is_refused_until_it_is_skipped(usual):
    records = [{"output": str(label), "label": label} for label in (*usual, "ask legal")]
    with pytest.raises(InputError, match=r"row 4.*'ask legal'.*`skip_bad_labels`"):
        read(records)
    assert [row.label for row in read(records, skip_bad_labels=True).rows] == [
        *(row.label for row in read(records[:3]).rows),
        None,
    ]


@pytest.mark.parametrize(
    "other", [lambda i: i % 2, lambda i: ["no", "yes"][i % 2], lambda i: 8 * i, lambda i: min(i, 10)]
)
def test_columns_on_different_scales_are_not_raters(other):
    with pytest.raises(InputError, match=r"not raters.*`aspect`"):
        read(shops(output=str, x=lambda i: i % 5 + 1, y=other), label="x,y")


def test_a_harsh_rater_is_a_rater_but_qualities_get_a_note():
    assert not read(shops(output=str, x=lambda i: i % 5 + 1, y=lambda i: i % 2 + 1), label="x,y").notes
    assert "`aspect`" in read(shops(output=str, clarity=int, fluency=int), label="clarity,fluency").notes[0]


def test_empty_outputs_beside_a_column_of_text_are_refused_unless_named():
    records = shops(output=lambda i: "", bot_text=lambda i: f"Shop {i} opens at nine.", label=int)
    for labels in (True, False):
        with pytest.raises(InputError, match=r"empty.*'bot_text'.*`output`"):
            open_rows(records, labels=labels)
    assert len(list(open_rows(records, ReadOptions(output="output")))) == 12
    with pytest.raises(InputError, match="Nothing can be learned"):
        read_labelled(records, ReadOptions(output="output"))


@pytest.mark.parametrize("output", ["", "Sorry."])
def test_outputs_that_are_all_alike_can_be_scored_and_not_learned_from(output):
    records = shops(output=lambda i: output, label=int)
    assert "Every output" in open_rows(records, labels=False).notes[0]
    with pytest.raises(InputError, match=r"Nothing can be learned.*`output`"):
        read_labelled(records, ReadOptions())
    assert not open_rows([*records * 30, {"output": "At last"}], labels=False).notes


@pytest.mark.parametrize(
    ("records", "note"),
    [
        (shops(output=lambda i: json.dumps({"reply": i})), "outputs are JSON.*`output`"),
        (shops(output=str, label=lambda i: 3), "Every label.*`label`"),
        (shops(output=str, label=lambda i: i % 5 + 1 if i else 44), "row 1: the label 44 is far"),
        (shops(a=str, b=hex, winner=lambda i: "a" if i else "tie"), "No vote prefers b.*`label_order`"),
    ],
)
def test_doubts_are_noted(records, note):
    assert pd.Series(read(records).notes).str.contains(note).any()


def test_money_is_not_a_label():
    with pytest.raises(InputError, match=r"'\$0.10' is money.*`label`"):
        read(shops(output=str, Reward=lambda i: "$0.10"))


@pytest.mark.skipif(not CASES.is_dir(), reason="the shared files are not here")
def test_shared_cases():
    votes = {"votes_from_zero.jsonl": (6, 5, 1), "arena_one_hot.csv": (4, 4, 4), "fractional_votes.jsonl": (4, 4, 4)}
    for name, counts in votes.items():
        assert Counter(pair.preferred for pair in read(CASES / name).pairs) == dict(
            zip(("a", "b", "tie"), counts, strict=True)
        )
    assert len(read(CASES / "openai_preferences.jsonl").pairs) == 12
    for stem in (
        "value_blocks",
        "response_is_conversation",
        "encoded_twice",
        "mturk_batch",
        "survey_export",
        "sharegpt",
    ):
        rows = read(next(CASES.glob(f"{stem}*"))).rows
        assert (sum(row.label is not None for row in rows), len(rows), rows[0].input) == (
            12,
            12,
            "When does shop 0 open?",
        )
        assert rows[0].output.startswith("Shop 0 opens at nine.")
    assert sum(row.label is not None for row in read(CASES / "one_stray_label.csv", skip_bad_labels=True).rows) == 11
    for name, options, message in (
        ("one_stray_label.csv", {}, "line 9"),
        ("empty_output_column.csv", {}, "bot_text"),
        ("two_aspects.csv", {"label": "helpfulness,safety"}, "`aspect`"),
    ):
        with pytest.raises(InputError, match=message):
            read(CASES / name, **options)
