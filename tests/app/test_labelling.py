import json
import shutil
import threading
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import steelyard
from steelyard import InputError
from steelyard.core.labelled import training_set
from steelyard.core.reading import ReadOptions, read_table
from steelyard.labelling.questions import in_order, read_questions
from steelyard.labelling.scales import choices, is_on_scale, scale_of
from steelyard.labelling.server import LabelServer
from steelyard.labelling.session import Session
from steelyard.optimizers.evaluation.sampling import diverse_order
from steelyard.optimizers.synthesis.log_pairs import synthesize_from_logs
from steelyard.optimizers.synthesis.votes import read_votes

from scripted.edits import booking
from support import TASK, essays, free_metric, read_jsonl, run, unlabelled, write_jsonl


def sit(data, out, scale="1-5", metric=None, rater=""):
    return Session(in_order(read_questions(data, ReadOptions(), metric), metric, 0), out, scale, metric, rater)


def answer_all(sitting, choose, count):
    for _ in range(count):
        question = sitting.state()["question"]
        sitting.answer(question["key"], choose(question), "")


def test_a_diverse_order_covers_rare_topics_and_favours_no_row():
    texts = [
        f"{topic} {topic}s number {topic[0]}{n}"
        for topic, count in (("parcel", 80), ("invoice", 10), ("recipe", 10))
        for n in range(count)
    ]
    firsts = np.array([diverse_order(texts, seed)[:20] for seed in range(30)])
    rare = (firsts >= 90).sum(axis=1)
    assert rare.min() >= 1 and rare.mean() == pytest.approx(2, abs=0.4)


def test_chosen_rows_are_marked_hidden_from_the_page_and_left_out_of_the_agreement(tmp_path):
    sitting = sit(unlabelled(essays(120, 1)), tmp_path / "labels.jsonl", metric=free_metric())
    shown = sitting.state()
    assert sitting.reveal(shown["question"]["key"]) == "" and not {"score", "chosen", "sampling"} & {
        *shown,
        *shown["question"],
    }
    answer_all(sitting, lambda question: min(5, len(question["sides"][0][0]["text"]) // 30), 40)
    assert sitting.reveal(shown["question"]["key"]).startswith("The metric gave")
    saved = read_jsonl(sitting.out)
    assert [line["sampling"] for line in saved] == ["random", "chosen"] * 20
    chosen, random = (np.std([len(line["output"]) for line in saved[start::2]]) for start in (1, 0))
    assert chosen > random
    for metric in (
        steelyard.learn(sitting.out, TASK, "none", model_seconds=0, check_rows=0),
        steelyard.refit(free_metric(), sitting.out, check_rows=0),
    ):
        assert (metric.evaluation.labelled_rows, metric.agreement.n) == (40, 20)


def test_votes_on_pairs_are_blind_and_go_straight_into_learning_and_validation(tmp_path):
    pairs = tmp_path / "pairs.jsonl"
    synthesize_from_logs([{"messages": list(booking(n))} for n in range(14)], pairs, edits=["action_removed"])
    sitting = sit(pairs, tmp_path / "votes.jsonl", "pairs")
    first = sitting.state()["question"]
    assert "action_removed" not in json.dumps(first) and first["criterion"].startswith("task resolution")

    def fuller(question):
        return "a" if len(question["sides"][0]) > len(question["sides"][1]) else "b"

    answer_all(sitting, fuller, 14)
    assert sitting.state()["question"] is None and f"made with {fuller(first).upper()} as" in sitting.reveal(
        first["key"]
    )
    assert [vote.majority == vote.label for vote in read_votes(sitting.out, pairs)] == [True] * 14
    assert steelyard.learn(sitting.out, TASK, "none", model_seconds=0, check_rows=2).weights["StateChanges"] > 0


def test_answers_to_other_files_stay_and_no_other_file_is_replaced(tmp_path):
    out = tmp_path / "labels.jsonl"
    answer_all(sit(essays(5), out), lambda _: 3, 2)
    second = sit(essays(5, seed=1), out)
    assert not second.state()["can_undo"] and second.state()["left"] == 5
    answer_all(second, lambda _: None, 1)
    assert [line["label"] for line in read_jsonl(out)] == [3, 3, None]
    with pytest.raises(InputError, match="scale 1-5"):
        sit(essays(5), out, "thumbs")
    data = write_jsonl(tmp_path / "data.jsonl", essays(5))
    assert "does not hold answers" in run("label", data, "--out", data).stderr and read_jsonl(data) == essays(5)


@pytest.mark.parametrize("files", [("ann", "bo"), ("both", "both")])
def test_several_peoples_answers_combine(tmp_path, files):
    for rater, name, label in zip(("Ann", "Bo"), files, (2, 5), strict=True):
        session = sit(essays(12), tmp_path / f"{name}.jsonl", rater=rater)
        for value in (1, *[label] * 11):
            session.answer(session.state()["question"]["key"], value, "")
    rows = training_set(read_table(tmp_path)).rows
    assert len(rows) == 12 and (rows[-1].ratings, rows[-1].raters) == ((2, 5), ("Ann", "Bo"))


@pytest.mark.parametrize(
    ("typed", "saved"),
    [
        ("A is clearer than B.", "B is clearer than A."),
        ("A good try. A rambles, and b is a mess", "A good try. B rambles, and A is a mess"),
        ("The left one is rude", "The left one is rude (B was shown first, on the left.)"),
    ],
)
def test_a_comment_on_a_swapped_pair_names_the_files_sides(tmp_path, typed, saved):
    pairs = read_questions([{"a": f"x{n}", "b": "y"} for n in range(9)], ReadOptions(), None)
    swapped = next(question for question in pairs if question.swapped)
    session = Session([swapped], tmp_path / "votes.jsonl", "pairs", None)
    session.answer(swapped.key, "a", typed)
    assert [(line["preferred"], line["comment"]) for line in read_jsonl(session.out)] == [("b", saved)]
    assert session.undo() == typed


def test_scales():
    assert [choice["value"] for choice in choices("0-100")] == [0, 25, 50, 75, 100]
    assert [choice["keys"] for choice in choices("1-10")][-2:] == [["9"], ["10"]]
    assert [is_on_scale(value, "0-100") for value in (73, 101, "a", True)] == [True, False, False, False]
    assert scale_of(SimpleNamespace(agreement=None)) == "1-5"  # a metric that has no labels yet
    with pytest.raises(InputError, match="LOW-HIGH"):
        choices("5-1")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Host": "other.example"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 400),
    ],
)
def test_only_its_own_page_is_answered(tmp_path, headers, status):
    sitting = sit(essays(5), tmp_path / "labels.jsonl")
    with LabelServer(sitting, 0, "") as server:
        threading.Thread(target=server.handle_request).start()
        connection = HTTPConnection(*server.server_address)
        body = json.dumps({"key": sitting.state()["question"]["key"], "value": 4})
        connection.request("POST", "/answer", body, {"Content-Type": "application/json", **headers})
        assert (server.server_address[0], connection.getresponse().status) == ("127.0.0.1", status)
    assert sitting.out.exists() == (status == 200)


def test_answers_refit_a_metric_that_has_its_own_column_names_but_fewer_do_not_replace_it(tmp_path):
    def renamed(rows):
        return [{"asked": row["input"], "said": row["output"], "stars": row["label"]} for row in rows]

    metric = steelyard.learn(
        renamed(essays(30)), TASK, "none", input="asked", output="said", model_seconds=0, check_rows=0
    )
    metric.save(tmp_path / "metric")
    sitting = sit(renamed(essays(40, 1)), tmp_path / "labels.jsonl", metric=metric)
    answer_all(sitting, lambda question: min(5, len(question["sides"][0][0]["text"]) // 30), 24)
    assert "old and new" in run("refit", tmp_path / "metric", sitting.out).stderr
    assert run("refit", tmp_path / "metric", sitting.out, "--out", tmp_path / "new", "--check-rows", 2).exit_code == 0
    assert steelyard.load(tmp_path / "new").score(renamed(essays(3)))["score"].notna().all()


def test_format_1_resumes_and_reads_whole(tmp_path):
    out = shutil.copy(Path(__file__).parents[1] / "saved" / "labels-1.jsonl", tmp_path)
    asked = [{"input": "Where is it?", "output": text} for text in ("On its way.", "No idea.", "Lost.")]
    assert sit(asked, Path(out)).state()["question"]["sides"][0][0]["text"] == "Lost."
    assert [(row.label, row.comment, row.chosen) for row in read_table(out).rows] == [
        (4, "Brief.", True),
        (None, "", False),
    ]
