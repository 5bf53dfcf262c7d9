import csv
import datetime
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from steelyard.core.errors import InputError
from steelyard.core.reading import open_rows
from steelyard.core.writing import open_results, partial_path

SUFFIXES = ["csv", "tsv", "xlsx", "jsonl", "parquet"]


def result(number, **changes):
    return {"id": str(number), "score": 0.5, "parts": {"length": -0.25}, "reason": "short", "error": None} | changes


def write_all(path, records):
    with open_results(path) as write:
        for number, fields in enumerate(records, 1):
            write(fields, result(number))
    return path


def read_back(path):
    return [record.fields for record in open_rows(path, labels=False)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_users_columns_come_first_and_a_clash_loses_nothing(tmp_path, suffix):
    fields = {"score": "mine", "output": "=1+1", "original_score": "also mine", "reason": "- why"}
    (row,) = read_back(write_all(tmp_path / f"out.{suffix}", [fields]))
    kept = {
        "original_original_score": "mine",
        "output": "=1+1",
        "original_score": "also mine",
        "original_reason": "- why",
    }
    assert list(row.items())[:4] == list(kept.items())
    assert (row["id"], float(row["score"]), row["reason"]) == ("1", 0.5, "short")
    assert [path.name for path in tmp_path.iterdir()] == [f"out.{suffix}"]


def test_a_jsonl_line(tmp_path):
    with open_results(tmp_path / "out.jsonl") as write:
        fields = {"id": 7, "output": "北京", "n": np.int64(3), "gap": np.nan, "day": datetime.date(2026, 1, 5)}
        write(fields, result(7, score=None, parts={"judge": float("nan")}, error="no reply"))
    assert (tmp_path / "out.jsonl").read_text(encoding="utf-8") == (
        '{"id": 7, "output": "北京", "n": 3, "gap": null, "day": "2026-01-05", "score": null, '
        '"parts": {"judge": null}, "reason": "short", "error": "no reply"}\n'
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_columns_that_appear_late_are_kept(tmp_path, suffix):
    with open_results(tmp_path / f"out.{suffix}") as write:
        write({"output": "a"}, result(1, score=None, parts={}))
        write({"output": "b", "extra": "late"}, result(2))
    first, second = read_back(tmp_path / f"out.{suffix}")
    assert first["score"] in (None, "") and second["extra"] == "late"
    assert float(second["parts"]["length"] if suffix == "jsonl" else second["part.length"]) == -0.25


def test_no_cell_becomes_a_formula(tmp_path):
    records = [{"=head": text} for text in ("=1+1", "+cmd", "-2+3", "@SUM(1)", "\t=1", "-3")]
    with write_all(tmp_path / "out.csv", records).open(encoding="utf-8-sig") as file:
        assert [row[0] for row in csv.reader(file)] == ["'=head", "'=1+1", "'+cmd", "'-2+3", "'@SUM(1)", "'\t=1", "-3"]
    column = openpyxl.load_workbook(write_all(tmp_path / "out.xlsx", records)).active["A"]
    assert {cell.data_type for cell in column} == {"s"} and column[1].value == "=1+1"


def test_excel_says_when_it_cuts_a_cell(tmp_path, caplog):
    (row,) = read_back(write_all(tmp_path / "out.xlsx", [{"output": "x" * 40_000, "key": 2**60}]))
    assert row["output"].endswith("too long for Excel]") and row["key"] == str(2**60) and "were cut" in caplog.text


def test_parquet_keeps_types_and_falls_back_to_text(tmp_path):
    day = datetime.datetime(2026, 1, 5)
    early = {"day": day, "tags": ["a"], "number": 1, "mixed": 1, "empty": {}, "big": 2**60 + 1}
    late = early | {"number": 1.5, "mixed": "one", "big": 0.5}
    frame = pd.read_parquet(write_all(tmp_path / "out.parquet", [early] * 2000 + [late]))
    assert (frame.day[0], list(frame.tags[0]), frame.number[2000], frame["empty"][0]) == (day, ["a"], 1.5, "{}")
    assert (frame.mixed[0], frame.mixed[2000], frame.big[0]) == ("1", "one", str(2**60 + 1))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_interruption_keeps_the_old_result_and_the_new_rows(tmp_path, suffix):
    target = tmp_path / f"out.{suffix}"
    target.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), open_results(target) as write:
        write({"output": "a"}, result(1))
        assert read_back(partial_path(target))[0]["output"] == "a"
        raise KeyboardInterrupt
    assert target.read_text() == "earlier" and len(read_back(partial_path(target))) == 1


def test_a_failure_before_any_row_leaves_an_earlier_partial_file(tmp_path):
    partial_path(tmp_path / "out.csv").write_text("earlier")
    for name in ("out.csv", "other.csv"):
        with pytest.raises(InputError), open_results(tmp_path / name):
            raise InputError("no key")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("target", "source", "message"),
    [
        ("out.txt", "in.partial.jsonl", "End its name in"),
        ("nowhere/out.csv", "in.partial.jsonl", "does not exist"),
        ("in.partial.jsonl", "in.partial.jsonl", "overwrite the data"),
        ("in.jsonl", "in.partial.jsonl", "overwrite the data"),
        ("out.csv", ".", "would be read as data"),
    ],
)
def test_a_bad_target_is_refused_on_opening(tmp_path, target, source, message):
    (tmp_path / "in.partial.jsonl").write_text(json.dumps({"output": "a"}))
    with pytest.raises(InputError, match=message):
        open_results(tmp_path / target, tmp_path / source).__enter__()
    assert read_back(tmp_path) == [{"output": "a"}]


def test_further_keys_of_a_result_become_columns(tmp_path):
    with open_results(tmp_path / "a.csv") as write:
        write({"output": "a", "failed": "no"}, {"id": "1", "score": 1.0, "failed": ["polite"], "parts": {"p": 2}})
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        "output,original_failed,id,score,reason,error,failed,part.p",
        'a,no,1,1.0,,,"[""polite""]",2',
    ]
