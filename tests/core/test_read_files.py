import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import openpyxl
import pandas as pd
import pyarrow
import pytest

from steelyard.core.errors import InputError
from steelyard.core.reading import ReadOptions, limits, open_rows, read_table

RECORDS = [
    {"prompt": "What is a café?", "response": 'A "coffee house", roughly', "rating": 4.5},
    {"prompt": "Two lines; please", "response": "one\ntwo", "rating": 2},
    {"prompt": "Größe?", "response": "NA", "rating": 3},
]
EXPECTED = [tuple(record.values()) for record in RECORDS]
JSON_LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def as_csv(**dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows([list(RECORDS[0]), *EXPECTED])
    return text.getvalue()


def rated(data, **options):
    return [(row.input, row.output, row.label) for row in read_table(data, ReadOptions(**options)).rows]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def workbook(tmp_path):
    def save(merged=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save


TYPED_CSV = {
    "plain": as_csv(),
    "semicolons and decimal commas": as_csv(delimiter=";").replace("4.5", "4,5"),
    "tabs": as_csv(delimiter="\t"),
    "pipes": as_csv(delimiter="|"),
    "Windows line ends": as_csv().replace("\n", "\r\n"),
    "old Mac line ends": as_csv().replace("\n", "\r"),
    "spaces after commas": as_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "backslash escapes": as_csv(doublequote=False, escapechar="\\"),
    "separator hint": "sep=;\n" + as_csv(delimiter=";"),
    "typed header": as_csv().replace("prompt,response,rating", "User Prompt , MODEL RESPONSE,Rating (1-5)"),
    "blank rows": "\n" + as_csv().replace(",2\n", ",2\n,,\n  \n") + ",,\n",
    "code fence": f"```csv\n{as_csv()}```\n",
    "byte-order mark": as_csv().encode("utf-8-sig"),
    "UTF-16": as_csv(delimiter="\t").encode("utf-16"),
    "Windows-1252": as_csv().encode("cp1252"),
}


@pytest.mark.parametrize("way", TYPED_CSV)
def test_csv_however_it_was_saved(saved, way):
    assert rated(saved("a.csv", TYPED_CSV[way])) == EXPECTED


def test_what_surrounds_a_table_is_skipped_and_reported(saved):
    path = saved("a.csv", f"Ratings for March\nSource,export\n\n{as_csv()}prompt,response,rating\nAverage,,3.17\n")
    assert rated(path) == EXPECTED
    notes = " ".join(read_table(path).notes)
    assert "Ratings for March" in notes and "repeat of the header" in notes and "Average 3.17" in notes


def test_data_is_not_taken_for_a_header_or_a_summary(saved):
    path = saved("a.csv", ",prompt,x,y,z\n0,answer,label,score,user\n1,Its sum is its,,,\n")
    assert [row[:2] for row in rated(path, output="x")] == [("answer", "label"), ("Its sum is its", "")]
    assert rated(saved("a.csv", "input,output,label\n,Total,2\n")) == [("", "Total", 2)]


def test_a_guessed_encoding_is_reported_and_can_be_overridden(saved):
    path = saved("a.csv", as_csv().encode("mac_roman"))
    assert "`encoding`" in read_table(path).notes[0]
    assert rated(path, encoding="mac_roman") == EXPECTED


def test_utf8_whose_first_megabytes_are_ascii_or_hold_a_nul(saved):
    assert rated(saved("a.csv", "input,output\n" + f"q,{'a' * 50_000}\n" * 100 + "é,北\n"))[-1] == ("é", "北", None)
    assert rated(saved("a.csv", "input,output\nq,a\x00\nq,\x1b[31mb\n"))[0] == ("q", "a\x00", None)


def test_tsv_that_never_quotes(saved):
    path = saved("a.tsv", 'input\toutput\n"Hi" she said\t"open\nNext\tclosed"\n')
    assert rated(path) == [('"Hi" she said', '"open', None), ("Next", 'closed"', None)]


JSON_SHAPES = {
    "lines": JSON_LINES,
    "array": json.dumps(RECORDS, indent=2),
    "pretty objects in a row": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "wrapped": json.dumps({"prompt": "Rate these", "data": RECORDS}),
    "by id": json.dumps({f"r{i}": record for i, record in enumerate(RECORDS)}),
    "lists by column": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "printed by Python": "\n".join(map(repr, RECORDS)),
    "header and rows": json.dumps([list(RECORDS[0]), *EXPECTED]),
    "nested": json.dumps([{"example": record} for record in RECORDS]),
    **{f"pandas {way}": pd.DataFrame(RECORDS).to_json(orient=way) for way in ("columns", "index", "split", "table")},
}


@pytest.mark.parametrize("shape", JSON_SHAPES)
def test_json_in_any_shape(saved, shape):
    assert rated(saved("a.json", JSON_SHAPES[shape])) == EXPECTED


def test_json_records_that_straddle_the_read_buffer(saved, monkeypatch):
    monkeypatch.setattr(limits, "MB", 7)
    assert rated(saved("a.json", json.dumps(RECORDS * 9, indent=1))) == EXPECTED * 9
    with pytest.raises(InputError, match="line 28"):
        rated(saved("a.jsonl", JSON_LINES * 9 + '{"prompt": oops}\n' + JSON_LINES))


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("inner", content)
    return archive.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pyarrow.compress(content, "zstd", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed(saved, suffix):
    for content in (as_csv().encode(), JSON_LINES.encode(), pd.DataFrame(RECORDS).to_parquet()):
        assert rated(saved(f"a.{suffix}", PACKERS[suffix](content))) == EXPECTED


def test_folder(saved):
    saved("data/2.jsonl", JSON_LINES)
    saved("data/README.md", "About")
    saved("data/.hidden.csv", "junk")
    folder = saved("data/1.csv", as_csv().replace("response", "Response")).parent
    assert rated(folder) == EXPECTED * 2
    assert "README.md" in read_table(folder).notes[1]


def test_excel_finds_the_sheet_and_fills_merged_cells(workbook):
    rows = [["Ratings"], [], [None, "Question", "Answer", "Score"], [None, "q", "a", 1], [None, None, 42, 5]]
    path = workbook(merged=["B4:B5"], Guide=[["Rate each answer"], ["from 1 to 5"]], Data=rows)
    assert rated(path) == [("q", "a", 1), ("q", "42", 5)]


def test_excel_keeps_whole_numbers_whole(workbook):
    (record,) = open_rows(workbook(Data=[["id", "output", "note"], [7, 1200, None]]))
    assert repr(record.fields) == "{'id': 7, 'output': 1200, 'note': None}"


def test_excel_with_two_tables_needs_a_flag(workbook):
    path = workbook(Ann=[["input", "output"], ["q", "a"]], Bo=[["input", "output"], ["q", "b"]])
    with pytest.raises(InputError, match=r"'Ann', 'Bo'.*`sheet`"):
        rated(path)
    assert rated(path, sheet="bo") == [("q", "b", None)]


def test_excel_formula_with_no_saved_value_is_reported(workbook):
    table = read_table(workbook(Data=[["input", "output", "label"], ["q", "a", "=1+1"]]))
    assert table.rows[0].label is None and "C2" in table.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "input,output\n", "no rows"),
        ("a.csv", "input,output,label\nq,a,1\nq,well, yes,2\n", r"line 3 has 4 cells"),
        ("a.csv", 'input,output\nq,a\nq,"never closed\nq,b\n', "line 3: a quote is not closed"),
        ("a.jsonl", JSON_LINES + '{"prompt": "cut sho', "line 4.*not valid JSON"),
        ("a.jsonl", JSON_LINES + '{"total": 3}', "line 4.*has none of"),
        ("a.jsonl", JSON_LINES + '{"response": "a", "response": "b"}', "line 4.*'response' twice"),
        ("a.jsonl", JSON_LINES + "12", "line 4.*not a record"),
        ("a.json", json.dumps(RECORDS)[:-1], "ends before its list"),
        ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), "'train', 'test'.*`sheet`"),
        ("a.jsonl", '{"output": ' + "[" * 150 + "]" * 150 + "}", "nested over 100"),
        ("a.json", "[" * 100_000, "nested over 100"),
        ("a.csv.gz", gzip.compress(as_csv().encode())[:-12], "cannot be unpacked"),
        ("a.parquet", b"PAR1 and nothing else", "not a valid Parquet"),
        ("a.parquet", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"Save it as \.xlsx"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_named_with_its_cause(saved, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        rated(saved(name, content))


def test_a_missing_file_suggests_its_neighbour(saved):
    with pytest.raises(InputError, match=r"No such file.*Did you mean .*ratings\.csv"):
        open_rows(saved("ratings.csv", as_csv()).with_name("rating.csv"))


@pytest.mark.parametrize("suffix", ["gz", "zip"])
def test_unpacked_size_is_limited(saved, monkeypatch, suffix):
    monkeypatch.setattr(limits, "UNPACKED_SIZE", limits.MB)
    with pytest.raises(InputError, match="unpacks to over"):
        open_rows(saved(f"a.{suffix}", PACKERS[suffix](b"\n" * 8 * limits.MB)))


@pytest.mark.parametrize(
    ("name", "start"), [("a.csv", "output\nok\n"), ("a.jsonl", '{"output": "ok"}\n\n{"output": "')]
)
def test_row_size_is_limited(saved, monkeypatch, name, start):
    monkeypatch.setattr(limits, "ROW_SIZE", limits.MB)
    with pytest.raises(InputError, match="line 3: the row is over the limit of 1 MB"):
        rated(saved(name, start + "x" * 3 * limits.MB))


def test_a_cell_far_past_the_csv_modules_own_limit(saved):
    assert rated(saved("a.csv", f'input,output\nq,"{"word, " * 50_000}."\n'))[0][1] == "word, " * 50_000 + "."
