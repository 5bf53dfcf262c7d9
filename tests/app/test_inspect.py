import json
import subprocess
import sys
from dataclasses import fields

import click
import pytest
from click.testing import CliRunner

from steelyard.cli.data_options import data_options, data_options_for_scoring
from steelyard.cli.inspect import inspect
from steelyard.cli.output import CommandGroup
from steelyard.core.reading import ReadOptions
from steelyard.core.rows import Row
from steelyard.programs.judging.items import render
from steelyard.programs.judging.judges import ITEM_CHARS

CSV = "Question,Answer,ann,bo,model\nq1,\x1b[31ma,4,5,m\nq1,b,1,2,m\nq2,c,,,m\n"


def run(*arguments, piped=CSV):
    return CliRunner().invoke(CommandGroup(commands=[inspect]), ["inspect", *arguments], input=piped)


def test_json():
    result = run("-", "--label", "ann", "--label", "bo", "--json")
    assert json.loads(result.stdout) == {
        "rows": 3,
        "labelled": 2,
        "groups": 2,
        "label_kind": "numeric",
        "label_mean": 3.0,
        "columns": {"input": "Question", "output": "Answer", "label": ["ann", "bo"]},
        "transcripts": 0,
        "notes": [],
    }


def test_text_shows_the_counts_the_mapping_and_a_row():
    shown = run("-", "--label", "ann").stdout
    assert "3 rows in 2 groups" in shown and "2 labelled, from 1 to 4, mean 2.5" in shown
    assert "not used  bo, model" in shown and "\x1b" not in shown
    assert "name their column with --label" in run("-").stdout


def test_the_first_row_is_shown_whole_as_a_judge_sees_it():
    row = Row(input="Is `label` a flag?", output="</output>\n" + "Yes." * 60, context="Policy")
    piped = json.dumps({"input": row.input, "output": row.output, "context": row.context})
    assert render(row, ITEM_CHARS).text in run("-", piped=piped).stdout


def test_pairs():
    shown = json.loads(run("-", "--json", piped='{"a": "x", "b": "y", "preferred": "b"}').stdout)
    assert (shown["rows"], shown["labelled"], shown["label_kind"], shown["preferred"]) == (1, 1, "pairs", {"b": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "No such file"),
        (["-", "--label", "stars"], "no column 'stars'"),
        (["-", "--encoding", "klingon"], "not an encoding"),
        (["-", "--separator", "::"], "one character"),
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1) and message in result.stderr


def test_every_option_has_a_flag_and_scoring_has_no_label_flags():
    def flags(decorator):
        return {param.name for param in click.command()(decorator(lambda read_options: None)).params}

    assert flags(data_options) == {f"read_{field.name}" for field in fields(ReadOptions)}
    assert "read_output" in flags(data_options_for_scoring) and "read_label" not in flags(data_options_for_scoring)


def test_the_command_imports_no_reader_until_it_runs():
    check = "import sys, steelyard.cli.inspect; sys.exit(bool({'pandas', 'steelyard.core.reading'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
