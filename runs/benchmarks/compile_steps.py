"""Compile every LM step, save each, and learn with the reloaded ones.

    python -m runs.benchmarks.compile_steps FOLDER --lm MODEL [--optimizer gepa|mipro] [--votes FILE --pairs FILE]

The proposers, the selector and the judges' instructions are compiled across the public sets of datasets.py, whose
files FOLDER holds or receives. Steering is compiled on τ-bench's airline tasks. The filter is compiled against people's
--votes, or without any against the labels of steered pairs.
"""

from pathlib import Path
from typing import Any

import click

import steelyard
from steelyard.cli.lm_options import lm_options
from steelyard.core.labelled import training_set
from steelyard.core.pair_file import read_pair_file
from steelyard.core.reading import read_table
from steelyard.optimizers.fusion.headline import headline
from steelyard.optimizers.learning.compile_steps import LabelledTask, compile_steps
from steelyard.optimizers.learning.steps import Steps
from steelyard.optimizers.synthesis import compiling
from steelyard.optimizers.synthesis.synthesizer import Synthesizer
from steelyard.optimizers.synthesis.votes import read_votes
from steelyard.programs.saved_steps import save_program

from runs.datasets import SETS
from runs.harness import OUT, reporting_errors, split_by_group

FOLDER = OUT / "compiled_steps"


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@click.option("--optimizer", type=click.Choice(["gepa", "mipro"]), default="gepa")
@click.option("--rounds", type=int, default=6)
@click.option("--votes")
@click.option("--pairs", type=Path)
@lm_options
@reporting_errors
def main(folder: Path, votes: str | None, pairs: Path | None, lm_options: dict[str, Any], **search: Any) -> None:
    cells = {"domains": "airline", "criteria": "friendliness", "limit": 9}
    synthesizer = Synthesizer(**lm_options, **cells)
    lm = synthesizer.drawer.models.steering
    records = {name: split_by_group(rated.records(folder), 80, seed=0) for name, rated in SETS.items()}
    tasks = {
        name: LabelledTask(SETS[name].task, training_set(read_table(rows)).rows) for name, (rows, _) in records.items()
    }
    compiled = compile_steps(tasks, lm, **search)
    Steps(**{name: each.program for name, each in compiled.items()}).save(FOLDER)

    compiled["steering"] = compiling.compile_steering(synthesizer.drawer, synthesizer.cells, **search)
    pairs = pairs or steelyard.synthesize(FOLDER / "unfiltered.jsonl", no_filter=True, **lm_options, **cells).out
    labelled = votes or [{"id": record.id, "vote": record.preferred} for record in read_pair_file(pairs)]
    compiled["filter"] = compiling.compile_filter(read_votes(labelled, pairs), lm, **search)
    programs = {f"{name}_program": FOLDER / f"{name}.json" for name in ("steering", "filter")}
    for option, path in programs.items():
        save_program(compiled[option.removesuffix("_program")].program, path)
    for name, each in compiled.items():
        click.echo(f"{name}: {each.result.describe()}")
    click.echo(lm.scheduler.usage.summary())

    made = steelyard.synthesize(FOLDER / "pairs.jsonl", **programs, **lm_options, **cells)
    click.echo(f"With the reloaded steps, synthesis kept {made.pairs} of {made.wanted} pairs.")
    fresh = split_by_group(records["simpeval"][1], 80, seed=0)[0]
    click.echo(headline(steelyard.learn(fresh, SETS["simpeval"].task, steps=FOLDER, **lm_options).agreement))


if __name__ == "__main__":
    main()
