import json
import math

import pytest
from click.testing import CliRunner

from steelyard.cli import bank
from steelyard.cli.output import CommandGroup
from steelyard.core.errors import ModelUnavailableError
from steelyard.core.lm.downloads import Checkpoint


def run(*arguments):
    return CliRunner().invoke(CommandGroup(commands=[bank.bank]), ["bank", *map(str, arguments)])


def metrics(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return {item["name"]: item for item in json.loads(result.stdout)["metrics"]}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("STEELYARD_HOME", str(tmp_path / "home"))
    path = tmp_path / "rows.csv"
    path.write_text("id,input,output,team\na,Count.,one two three,red\nb,Count.,,blue\nc,Count.,one,red\n")
    return path


def test_list_and_show_say_which_weights_were_tested():
    listed = metrics("list")
    assert listed["BLEU"]["available"]
    assert (listed["BERTScore"]["ran_original"], listed["LENS"]["ran_original"]) == (True, False)
    assert "other weights" in next(line for line in run("list").stdout.splitlines() if line.startswith("LENS "))
    assert "family tested only" in run("show", "LENS").stdout
    assert metrics("show", "SARI")["SARI"]["needs"] == ["input", "references"]


def test_search_puts_the_best_first(data):
    found = metrics("search", "captions", "for", "images", "--top", 3)
    assert len(found) == 3
    assert "CIDEr" in found
    relevances = [item["relevance"] for item in found.values()]
    assert relevances == sorted(relevances, reverse=True)


def test_score_keeps_order_and_columns_across_blocks(data, tmp_path, monkeypatch):
    monkeypatch.setattr(bank, "_BLOCK", 2)
    summary = metrics("score", data, "--out", tmp_path / "out.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["id"], row["team"]) for row in rows] == [("a", "red"), ("b", "blue"), ("c", "red")]
    assert [row["parts"]["Length"] for row in rows] == pytest.approx([math.log(4), 0, math.log(2)])
    assert (summary["Length"]["mean"], summary["FKGL"]["unscored"]) == (pytest.approx(math.log(2)), 1)
    assert summary["BLEU"] == {"name": "BLEU", "available": False, "reason": "needs references"}
    assert "--models" in summary["InputSimilarity"]["reason"]


def test_one_named_metric_fills_the_score_column(data, tmp_path):
    assert "Scored 3 rows" in run("score", data, "--metric", "Length", "--out", tmp_path / "out.jsonl").stdout
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert (first["score"], first["reason"]) == (pytest.approx(math.log(4)), "3 words")


def test_a_failed_download_drops_a_metric_unless_it_was_asked_for(data, monkeypatch):
    def fail(self):
        raise ModelUnavailableError(f"Cannot download {self.name}.")

    monkeypatch.setattr(Checkpoint, "fetch", fail)
    summary = metrics("score", data, "--models")
    assert summary["Length"]["scored"] == 3
    assert summary["InputSimilarity"]["reason"].startswith("Cannot download")
    assert run("score", data, "--metric", "InputSimilarity").exit_code == 1


@pytest.mark.parametrize(
    ("metric", "message"),
    [("bleu", "Did you mean BLEU?"), ("BLEU", "BLEU needs references"), ("Turns", "a transcript")],
)
def test_bad_input_is_one_line(data, metric, message):
    result = run("score", data, "--metric", metric)
    assert result.exit_code == 2
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
