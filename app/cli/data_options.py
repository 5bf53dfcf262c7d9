"""The flags that say how data is read. A command gets them as one keyword, `read_options`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from steelyard.cli.output import Command


def _column(flag: str, help_text: str, name: str = "", several: bool = False) -> tuple[str, dict[str, Any]]:
    help_text += " Repeatable." if several else ""
    return flag, {"name": name, "metavar": "COLUMN", "multiple": several, "help": help_text}


_TEXT_FLAGS = (
    _column("--input", "What the system was given: a column's name or a dotted path.", several=True),
    _column("--output", "The text that is rated."),
    _column("--context", "Retrieved documents or a policy.", several=True),
    _column("--references", "Reference outputs.", several=True),
    _column("--messages", "A conversation, in place of input and output."),
    ("--last-reply", {"is_flag": True, "help": "Rate a conversation's last reply, not the whole of it."}),
    _column("--score-column", "Scores that you already have, to use as a candidate.", "score_columns", several=True),
    _column("--group", "Rows that are not independent, such as those of one task."),
    _column("--id", "Each row's own id."),
    _column("--ignore", "A column to pass over although its name is a usual one.", several=True),
)
_LABEL_FLAGS = (
    _column("--label", "The human rating, one for each rater; in a tool's export, its name.", several=True),
    _column("--comment", "The rater's comment.", several=True),
    ("--lower-is-better", {"is_flag": True, "help": "The label counts faults or ranks."}),
    ("--label-order", {"metavar": "WORST,...,BEST", "help": "The order of labels that are words."}),
    ("--skip-bad-labels", {"is_flag": True, "help": "Leave a row unlabelled if its label cannot be read."}),
    ("--decimal", {"metavar": ".|,", "help": "The decimal mark of labels such as 1,234."}),
    ("--labels-file", {"metavar": "FILE", "help": "A second file with the labels, joined by id."}),
    _column("--a", "The first output of a pair."),
    _column("--b", "The second output of a pair."),
    _column("--preferred", "Which of a pair is better, one for each rater.", several=True),
)
_RATER_FLAG = _column("--rater", "Who gave the label.")
_FILE_FLAGS = (
    ("--sheet", {"metavar": "NAME", "help": "The sheet of a workbook, or the list inside a JSON object."}),
    ("--encoding", {"metavar": "NAME", "help": "The file's encoding, if it is misread."}),
    ("--separator", {"metavar": "CHARACTER", "help": "The CSV separator, if it is misread."}),
)


def _adding(*flags: tuple[str, dict[str, Any]]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        # Prefixed, so that they cannot clash with a command's own parameters.
        fields = {flag: settings.get("name") or flag[2:].replace("-", "_") for flag, settings in flags}

        @functools.wraps(command)
        def with_read_options(*args: Any, **given: Any) -> Any:
            from steelyard.core.reading import ReadOptions

            options = ReadOptions(**{field: given.pop(f"read_{field}") for field in fields.values()})
            return command(*args, read_options=options, **given)

        for flag, settings in reversed(flags):
            attributes = {key: value for key, value in settings.items() if key != "name"}
            click.option(flag, f"read_{fields[flag]}", **attributes)(with_read_options)
        return with_read_options

    return decorate


data_options = _adding(*_TEXT_FLAGS, *_LABEL_FLAGS, _RATER_FLAG, *_FILE_FLAGS)
data_options_for_labelling = _adding(*_TEXT_FLAGS, *_LABEL_FLAGS, *_FILE_FLAGS)  # there, --rater is a person's name
data_options_for_scoring = _adding(*_TEXT_FLAGS, *_FILE_FLAGS)
