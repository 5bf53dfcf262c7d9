"""The files in exports/ were written by each tool's own classes; see write_examples.py there."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from steelyard.core.errors import InputError
from steelyard.core.reading import ReadOptions, open_rows, read_table
from steelyard.core.rows import Message, ToolCall

EXPORTS = Path(__file__).parent / "exports"
EXPECTED = [("Capital of France?", "Paris.", 5, "right"), ("Capital of Peru?", "Cusco.", 2, "wrong city")]
FILES = [
    ("langfuse_observations", "langfuse_scores"),
    ("langfuse_observations", "langfuse_scores_older"),
    ("langsmith_runs", "langsmith_feedback"),
    ("phoenix_spans", "phoenix_annotations"),
    ("mlflow",),
    ("label_studio",),
    ("argilla",),
    ("argilla_flat",),
]
WEATHER = (
    Message("user", "Weather?"),
    Message("assistant", tool_calls=(ToolCall("weather", {"city": "北京"}, "c1"),)),
    Message("tool", "sunny", tool_call_id="c1"),
    Message("assistant", "It is sunny."),
)


def load(name):
    content = json.loads((EXPORTS / f"{name}.json").read_text(encoding="utf-8"))
    return content["data"] if isinstance(content, dict) else content


def rated(data, **options):
    return [(row.input, row.output, row.label, row.comment) for row in read_table(data, ReadOptions(**options)).rows]


def turns_of(messages):
    return read_table([{"messages": messages}]).rows[0].messages


@pytest.mark.parametrize("names", FILES, ids=lambda names: names[-1])
def test_human_labels_are_found_with_no_flag(tmp_path, names):
    for name in names:
        shutil.copy(EXPORTS / f"{name}.json", tmp_path)
    assert rated(tmp_path) == EXPECTED
    table = read_table(tmp_path)
    assert table.rows[0].group != table.rows[1].group
    scored = list(open_rows(tmp_path, labels=False, remembered=table.mapping))
    assert [(record.row.output, record.fields) for record in scored] == [
        *zip(("Paris.", "Cusco."), load(names[0]), strict=True)
    ]


@pytest.mark.parametrize("names", FILES, ids=lambda names: names[-1])
def test_exports_saved_through_pandas_as_csv(tmp_path, names):
    for name in names:
        pd.DataFrame(load(name)).to_csv(tmp_path / f"{name}.csv")
    assert rated(tmp_path) == EXPECTED


def test_phoenix_dataframes(tmp_path):
    spans = pd.json_normalize(load("phoenix_spans")).set_index("context.span_id")
    annotations = pd.json_normalize(load("phoenix_annotations")).rename(columns={"name": "annotation_name"})
    annotations.to_parquet(tmp_path / "annotations.parquet")
    assert rated(spans, labels_file=tmp_path / "annotations.parquet") == EXPECTED


def test_ratings_without_their_text_say_what_is_missing():
    with pytest.raises(InputError, match=r"LangSmith ratings.*`labels_file`"):
        read_table(EXPORTS / "langsmith_feedback.json")


def test_a_folder_of_different_tools_is_refused(tmp_path):
    for name in ("mlflow", "argilla"):
        shutil.copy(EXPORTS / f"{name}.json", tmp_path)
    with pytest.raises(InputError, match=r"argilla\.json.*mlflow\.json"):
        read_table(tmp_path)


def test_a_machine_rating_is_used_only_by_name():
    table = read_table(EXPORTS / "mlflow.json", ReadOptions(label="judged"))
    assert [(row.label, row.references) for row in table.rows] == [(2, ("A city.",)), (5, ("A city.",))]
    assert "not marked as a person's" in table.notes[0]


def test_several_human_ratings_need_a_choice():
    records = load("argilla")
    records[0]["responses"]["tone"] = [{"value": 1}, {"value": 4}]
    with pytest.raises(InputError, match=r"'quality', 'tone'.*`label`"):
        rated(records)
    assert [row[2] for row in rated(records, label="tone")] == [2.5, None]


def test_a_traces_score_goes_to_its_root():
    root = load("langfuse_observations")[0]
    child = root | {"id": "child", "parentObservationId": root["id"], "output": "a step"}
    table = read_table([child, root], ReadOptions(labels_file=EXPORTS / "langfuse_scores_older.json"))
    assert [row.label for row in table.rows] == [None, 5]
    assert "'t1'" in table.notes[0]


def test_a_langfuse_category_with_no_config_is_read_by_its_word():
    def trace(word):
        score = {"name": "ok", "source": "ANNOTATION", "dataType": "CATEGORICAL", "value": 0, "stringValue": word}
        return {"id": word, "timestamp": "", "htmlPath": "", "input": "q", "output": "a", "scores": [score]}

    assert [row[2] for row in rated([trace("good"), trace("bad")])] == [1, 0]


@pytest.mark.parametrize(
    "outputs",
    [
        {"choices": [{"message": {"role": "assistant", "content": "a"}}], "usage": {}},
        {"generations": [[{"text": "a"}]], "llm_output": {"model": "m"}},
        {"messages": [{"type": "human", "content": "q"}, {"type": "ai", "content": "a"}]},
        {"output": {"type": "ai", "content": "a", "id": "1"}},
    ],
)
def test_traced_model_calls_are_unwrapped(outputs):
    asked = {"lc": 1, "id": ["langchain", "HumanMessage"], "kwargs": {"content": "q"}}
    assert rated([{"run_type": "llm", "inputs": {"messages": [[asked]]}, "outputs": outputs}]) == [("q", "a", None, "")]


def test_label_studio_pairs():
    chose = {"result": [{"from_name": "pick", "value": {"selected": "right"}}]}
    (pair,) = read_table([{"data": {"prompt": "q", "answer1": "x", "answer2": "y"}, "annotations": [chose]}]).pairs
    assert (pair.a.output, pair.b.output, pair.preferred) == ("x", "y", "b")


def test_open_webui_follows_the_rated_branch():
    tree = {
        "u": {"role": "user", "content": "Hi", "parentId": None},
        "first": {"role": "assistant", "content": "Go away", "parentId": "u"},
        "second": {"role": "assistant", "content": "Hello", "parentId": "u"},
    }
    snapshot = {"chat": {"chat": {"history": {"messages": tree}}}}
    feedback = [
        {"data": {"rating": "-1", "comment": "rude"}, "meta": {"message_id": "first"}, "snapshot": snapshot},
        {"data": {"rating": 1}, "meta": {"message_id": "second"}, "snapshot": snapshot},
        {"data": {"rating": 1}, "meta": {"message_id": "gone"}, "snapshot": None},
    ]
    assert rated(feedback) == [("user: Hi", "Go away", 0, "rude"), ("user: Hi", "Hello", 1, ""), ("", "", None, "")]


def test_promptfoo(tmp_path):
    machine = {"assertion": {"type": "contains"}, "pass": True, "score": 1}
    human = {"assertion": {"type": "human"}, "pass": False, "score": 0, "comment": "curt"}
    results = [
        {"prompt": {"raw": "q"}, "response": {"output": "a"}, "score": 1, "gradingResult": {"componentResults": graded}}
        for graded in ([machine, human], [machine])
    ]
    document = {"results": {"prompts": [{"raw": "{{q}}"}], "results": results}, "traces": [{"traceId": "t"}]}
    (tmp_path / "a.json").write_text(json.dumps(document))
    assert rated(tmp_path / "a.json") == [("q", "a", 0, "curt"), ("q", "a", None, "")]


def test_tau_bench_hides_the_answers():
    run = {"task_id": 3, "reward": 1.0, "info": {"task": {"instruction": "gold"}}, "traj": [("user", "Hi")]}
    (row,) = read_table([run]).rows
    assert (row.label, row.group, row.messages) == (1, "3", (Message("user", "Hi"),)) and "gold" not in repr(row)


@pytest.mark.parametrize("name", ["inspect.eval", "inspect.json"])
def test_inspect_logs_give_peoples_edits_or_a_named_scorer_and_hide_the_target(name):
    assert rated(EXPORTS / name) == EXPECTED
    rows = read_table(EXPORTS / name, ReadOptions(label="match")).rows
    assert [row.label for row in rows] == [0, 1] and "gold" not in repr(rows)


def test_inspect_tool_calls_and_their_errors():
    call = {"id": "c1", "function": "weather", "arguments": {"city": "北京"}, "type": "function"}
    failed = {"role": "tool", "content": "", "tool_call_id": "c1", "error": {"type": "timeout", "message": "Slow"}}
    turns = turns_of([{"role": "assistant", "content": "", "tool_calls": [call]}, failed])
    assert turns == (WEATHER[1], Message("tool", "Slow", tool_call_id="c1", is_error=True))


@pytest.mark.parametrize("cell", [json.dumps, lambda value: value if isinstance(value, str) else json.dumps(value)])
def test_the_tables_that_langfuses_web_page_exports(tmp_path, cell):
    traces, scores = [], []
    for i, (asked, replied, rating, comment) in enumerate(EXPECTED * 2):
        trace = {"id": f"t{i}", "timestamp": "2026-01-05", "tags": ["live"], "bookmarked": False}
        traces.append(trace | {"input": [{"role": "user", "content": asked}], "output": replied, "quality": [rating]})
        score = {"traceId": f"t{i}", "source": "ANNOTATION", "name": "quality", "dataType": "NUMERIC"}
        scores.append(score | {"value": rating, "comment": comment, "authorUserName": "Ann"})
    for name, records in (("traces", traces), ("scores", scores)):
        pd.DataFrame(records, dtype=object).map(cell).to_csv(tmp_path / f"{name}.csv", index=False)
    assert rated(tmp_path / "traces.csv") == [(*row[:3], "") for row in EXPECTED * 2]
    assert "not marked as a person's" in read_table(tmp_path / "traces.csv").notes[-1]
    assert rated(tmp_path) == EXPECTED * 2 and read_table(tmp_path).rows[0].raters == ("Ann",)


def test_tau2_bench():
    rows = read_table(EXPORTS / "tau2.json").rows
    assert [(row.label, row.group) for row in rows] == [(1, "7"), (0, "7"), (None, "7")]
    assert rows[0].messages == (
        Message("user", tool_calls=(ToolCall("restart", {}, "u1"),)),
        Message("tool", "no signal", tool_call_id="u1", is_error=True),
        Message("assistant", "Try again."),
    )


@pytest.mark.parametrize("stored", [list, json.dumps, repr])
@pytest.mark.parametrize("record", load("transcripts"), ids=lambda record: record["id"])
def test_every_transcript_shape_gives_the_same_turns(record, stored):
    assert turns_of(stored(record["messages"])) == WEATHER


def test_transcripts_from_parquet_where_every_message_has_every_key(tmp_path):
    pd.DataFrame(load("transcripts")[:1]).to_parquet(tmp_path / "a.parquet")
    frame = pd.read_parquet(tmp_path / "a.parquet")
    assert read_table(tmp_path / "a.parquet").rows[0].messages == read_table(frame).rows[0].messages == WEATHER


def test_gemini_turns():
    call = {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "weather", "args": {"city": "北京"}}}]}
    result = {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": "sunny"}}]}
    asked, replied = ({"role": turn.role, "parts": [{"text": turn.content}]} for turn in WEATHER[::3])
    assert turns_of({"contents": [asked, call, result, replied]}) == WEATHER


def test_opentelemetry_span():
    *asked, replied = load("transcripts")[-1]["messages"]
    attributes = {"gen_ai.input.messages": json.dumps(asked), "gen_ai.output.messages": json.dumps([replied])}
    assert read_table([{"attributes": attributes}]).rows[0].messages == WEATHER


def test_images_become_markers_and_broken_arguments_stay_text():
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 999}}
    call = {"function": {"name": "f", "arguments": '{"cut'}}
    turns = turns_of(
        [{"from": "human", "value": [image, {"type": "text", "text": "我"}]}, {"role": "ai", "tool_calls": [call]}]
    )
    assert list(map(str, turns)) == ["user: [image]\n我", 'assistant calls f({"cut)']


def test_a_conversation_with_its_reply_in_another_column():
    history = [("system", "Be brief"), ("user", "Hi")]
    assert rated([{"messages": history, "response": "Hello"}]) == [("system: Be brief\nuser: Hi", "Hello", None, "")]


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([{"role": "narrator", "content": "x"}], "the role 'narrator'"),
        ([{"role": "user", "body": "x"}], "no content"),
        ('[{"role": "user", "content": "cut sho', "not a list of messages"),
    ],
)
def test_a_damaged_transcript_is_named(messages, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        turns_of(messages)
