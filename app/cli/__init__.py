"""The `steelyard` command. Commands import what they need when they run, so that `--help` is instant."""

import click

from steelyard.cli import (
    audit,
    bank,
    check,
    compare,
    demo,
    diagnose,
    inspect,
    label,
    learn,
    optimize,
    score,
    synthesize,
)
from steelyard.cli.output import CommandGroup


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="steelyard")
def main() -> None:
    """Learn an evaluation metric from a few human ratings, and score new outputs with it."""


for command in (
    demo.demo,
    inspect.inspect,
    label.label,
    learn.rubric,
    learn.learn,
    learn.refit,
    score.score,
    diagnose.diagnose,
    compare.compare,
    compare.rank,
    check.check,
    optimize.optimize,
    bank.bank,
    synthesize.synthesize,
    audit.audit,
):
    main.add_command(command)
