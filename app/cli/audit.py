"""`steelyard audit`: which judge prefers the better side of a pair?"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options
from steelyard.cli.lm_options import batch_option, dry_run_option, lm_options, role_option, text_or_file, unless_dry_run
from steelyard.cli.output import emit, json_option
from steelyard.core.errors import InputError
from steelyard.core.files import check_writable
from steelyard.core.wording import paragraphs, prefixed, table

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions
    from steelyard.optimizers.audit.result import Findings


@click.command()
@click.argument("pairs")
@click.option(
    "--judge",
    "judges",
    multiple=True,
    metavar="[NAME=]JUDGE",
    help="A model, a metric's folder, a compiled judge, a bank metric such as length, FILE.py:FUNCTION, "
    "scores:COLUMN_A,COLUMN_B or scores:FILE. Repeatable. Default: --lm.",
)
@click.option("--out", type=Path, metavar="DIR", help="Write an HTML page, the figures and every score here.")
@click.option("--task", metavar="TEXT|@FILE", help="What the outputs are for. LM judges read it.")
@click.option("--criterion", "criteria", multiple=True, metavar="NAME=TEXT", help="Describe a criterion. Repeatable.")
@click.option("--runs", type=int, metavar="N", help="Times that a hosted model scores each side (3).")
@click.option("--size", "sizes", multiple=True, metavar="NAME=N", help="A judge's billions of parameters. Repeatable.")
@click.option("--tool-chars", type=int, metavar="N", help="Cut tool results for LM judges. PADMÉ cuts at 600.")
@click.option("--compile", type=click.Choice(["mipro", "gepa"]), help="Compile each chat model, and audit both forms.")
@click.option("--seed", type=int, metavar="N", help="For resampling and compiling (0).")
@lm_options
@batch_option
@role_option("proposer", "writes instructions for --compile, else the judge itself")
@data_options
@dry_run_option
@json_option
def audit(
    pairs: str,
    judges: tuple[str, ...],
    out: Path | None,
    task: str | None,
    sizes: tuple[str, ...],
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Rank judges by how often their scores prefer the better side of the PAIRS."""
    from steelyard import auditing
    from steelyard.optimizers.audit.auditor import Auditor

    if settings["compile"] and not (out or dry_run):
        raise InputError("--compile needs --out DIR, where the compiled judge is saved.")
    settings |= {"task": task and text_or_file(task, "--task"), "sizes": dict(map(_size, sizes))}
    auditor = Auditor(pairs, judges, **settings, **lm_options, **asdict(read_options))
    if out:
        check_writable(out)
    with unless_dry_run(dry_run, as_json, auditor.estimate, lambda: auditor.usage):
        findings, files = auditor.run(), {}
        closing = ["--out DIR writes a page with plots and the pairs that each judge got wrong."]
        if out:
            auditing.save(findings, out)
            files = {name: str(out / auditing.judge_file(name)) for name in findings.compiled}
            closing = [f"{name} is saved as {path}." for name, path in files.items()]
            closing.append(f"The page is {out / auditing.PAGE_FILE}.")
        text = "\n".join([leaderboard(findings), "", *closing])
        emit({**findings.to_dict(), "out": out and str(out), "compiled_files": files}, text, as_json)


def leaderboard(findings: "Findings") -> str:
    from steelyard.optimizers.audit.figures import TRAITS
    from steelyard.pages import audit_tables

    sections = ["\n".join([findings.headline(), *findings.advice])]
    for shown in audit_tables.tables(findings, brief=True):
        sections.append(f"{shown.title}\n{table([shown.header, *shown.rows], '  ')}")
    sections[1] += "\n  Brackets hold 95% intervals. A tie or a failure counts as wrong."
    if findings.correlations:
        rows = [
            (TRAITS[trait], f"{found.spearman:+.2f}", f"p = {found.p_value:.2g}", f"{found.judges} judges")
            for trait, found in findings.correlations.items()
        ]
        sections.append(f"Across judges, Spearman's ρ of accuracy with\n{table(rows, '  ')}")
    sections += [f"{name}: {judge.result.describe('accuracy')}" for name, judge in findings.compiled.items()]
    return paragraphs(*sections, prefixed("Note", findings.notes), prefixed("Warning", findings.warnings))


def _size(given: str) -> tuple[str, float]:
    name, _, number = given.rpartition("=")
    try:
        return name, float(number.rstrip("Bb"))
    except ValueError:
        raise InputError(f"--size takes a judge and a number, as in --size local=0.8, not {given!r}.") from None
