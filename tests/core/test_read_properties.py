"""Whatever is written reads back equal, and damaged bytes give our own error."""

import contextlib
import csv
import functools
import gzip
import json
import shutil
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steelyard.core.errors import InputError
from steelyard.core.reading import open_rows, read_table
from steelyard.core.writing import open_results

EXPORTS = sorted((Path(__file__).parent / "exports").glob("*.json"))
seeded = settings(derandomize=True, database=None, deadline=10_000, max_examples=60)

awkward = st.sampled_from([*"\"',;|\t\n\r\\ =-[]{}", "NA", "null", "output", "é", "北", "👍", "_x000D_"])
texts = st.lists(awkward | st.characters(exclude_categories=["Cs", "Cn"]), max_size=8).map("".join)
records = st.lists(
    st.fixed_dictionaries({"input": texts, "output": texts, "label": st.integers(2, 99)}), min_size=1, max_size=6
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["role", "type", "value", "0"]), inner),
    max_leaves=5,
)


@contextlib.contextmanager
def scratch(name):
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / name


def read_or_refuse(data):
    try:
        table = read_table(data)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert table.rows or table.pairs


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
@seeded
@given(records)
def test_our_results_read_back_equal(suffix, records):
    with scratch(f"a.{suffix}") as path:
        with open_results(path) as write:
            for number, record in enumerate(records, 1):
                write(record, {"id": str(number), "score": 1.0, "parts": {}, "reason": "", "error": None})
        read = list(open_rows(path))
    assert [record.row for record in read] == read_table(records).rows
    assert [record.fields["output"] or "" for record in read] == [record["output"] for record in records]


@seeded
@given(records, st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans())
def test_any_csv_reads_back_equal(records, separator, encoding, quotes_all):
    with scratch("a.csv") as path:
        with path.open("w", encoding=encoding, newline="") as file:
            writer = csv.DictWriter(file, records[0], delimiter=separator, quoting=int(quotes_all))
            writer.writeheader()
            writer.writerows(records)
        assert read_table(path).rows == read_table(records).rows


@functools.cache
def sound_file(name):
    turns = [{"role": "user", "content": "Größe?"}, {"role": "assistant", "content": 'a, "b"'}]
    frame = pd.DataFrame({"messages": [json.dumps(turns)] * 3, "label": [1, 2.5, 3]})
    savers = {".xlsx": frame.to_excel, ".parquet": frame.to_parquet, ".json": frame.to_json}
    with scratch(name) as path:
        if path.suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            savers.get(path.suffix, frame.to_csv)(path)
        content = path.read_bytes()
    return gzip.compress(gzip.decompress(content), mtime=0) if path.suffix == ".gz" else content


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "xlsx", "parquet", "csv.gz", "csv.xz", "csv.zip"])
@seeded
@given(
    st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 40), st.binary(max_size=6)), min_size=1, max_size=3),
    st.booleans(),
)
def test_damaged_bytes_give_our_own_error(suffix, damage, keeps_length):
    with scratch(f"a.{suffix}") as path:
        content = bytearray(sound_file(path.name))
        for where, removed, inserted in damage:
            start = where * len(content) // 10_000
            content[start : start + (len(inserted) if keeps_length else removed)] = inserted
        path.write_bytes(content)
        read_or_refuse(path)


def slots(value):
    """Every place in a JSON value that holds another."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from slots(item)


@pytest.fixture(scope="module", params=EXPORTS, ids=lambda path: path.stem)
def export(request):
    return request.param


@pytest.fixture(scope="module")
def folder(export, tmp_path_factory):
    """A copy of the export and of those that belong with it."""
    copy = tmp_path_factory.mktemp("export")
    for sibling in export.parent.glob(f"{export.stem.partition('_')[0]}_*.json"):
        shutil.copy(sibling, copy)
    return copy


@seeded
@given(st.data())
def test_an_export_with_any_value_anywhere_gives_our_own_error(export, folder, data):
    document = json.loads(export.read_bytes())
    places = list(slots(document))
    holder, key = places[data.draw(st.integers(0, len(places) - 1))]
    holder[key] = data.draw(json_values)
    (folder / export.name).write_text(json.dumps(document))
    read_or_refuse(folder)
