"""`steelyard synthesize`: preference pairs of agent runs, and the commands that check and improve their labels."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.data_options import data_options_for_scoring
from steelyard.cli.lm_options import accounting, dry_run_option, lm_options, role_option, text_or_file, unless_dry_run
from steelyard.cli.output import emit, json_option, options, prints_aside
from steelyard.core.errors import InputError
from steelyard.core.wording import paragraphs, prefixed, table

if TYPE_CHECKING:
    from steelyard.core.reading import ReadOptions
    from steelyard.optimizers.compile.search import Compiled
    from steelyard.optimizers.synthesis.log_pairs import LogSynthesizer
    from steelyard.optimizers.synthesis.report import Synthesis


_cell_options = options(
    click.option(
        "--domain",
        "domains",
        multiple=True,
        metavar="NAME",
        help="airline, retail, telecom or banking_knowledge, from τ-bench. Repeatable.",
    ),
    click.option("--agent", metavar="FILE.py:FUNCTION", help="Your own agent: (task, instruction) -> messages."),
    click.option("--tasks", metavar="FILE", help="Its tasks: lines of a .txt file, or rows with a task column."),
    click.option("--policy", metavar="TEXT|@FILE", help="Its job and rules, which the better side must keep to."),
    click.option(
        "--criterion",
        "criteria",
        multiple=True,
        metavar="NAME[=DESCRIPTION]",
        help="friendliness, communication_clarity, task_resolution (the default is all three) or your own. Repeatable.",
    ),
    click.option("--limit", type=int, metavar="N", help="Most tasks from each domain, or most pairs from logs."),
    click.option("--all-gaps", is_flag=True, help="Three pairs from three rollouts, in place of one from two."),
    click.option("--max-steps", type=int, metavar="N", help="Step cap of an episode (30 to 120, by domain)."),
    click.option("--tool-chars", type=int, metavar="N", help="Cut tool results for the filter. PADMÉ cuts at 600."),
    click.option(
        "--seed", type=int, metavar="N", help="For tasks, gaps and sides (0). Another seed makes fresh calls."
    ),
    lm_options,
    role_option("steering", "writes the bad, ok and good instructions"),
    click.option(
        "--agent-lm", multiple=True, metavar="MODEL", help="The agent's model. Repeat to share out the cells."
    ),
    role_option("user", "plays the user"),
    click.option("--filter-lm", multiple=True, metavar="MODEL", help="A filter judge; give one or two. Default: --lm."),
    click.option("--steering-program", metavar="FILE", help="From compile-steering."),
    click.option("--filter-program", metavar="FILE", help="From compile-filter."),
)
_compile_options = options(
    click.option("--optimizer", type=click.Choice(["gepa", "mipro"]), default="gepa", show_default=True),
    click.option("--rounds", type=int, default=6, metavar="N", help="Prompts to try.", show_default=True),
    role_option("reflection", "writes new prompts"),
    dry_run_option,
    json_option,
)


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@click.option(
    "--out", type=Path, default="pairs.jsonl", metavar="FILE", help="Resumed if it exists.", show_default=True
)
@_cell_options
@click.option("--no-filter", is_flag=True, help="Keep every pair unjudged: the naive baseline.")
@click.option("--retries", type=int, metavar="N", help="New rollouts for a cell whose pair is rejected (2).")
@click.option("--from-logs", metavar="FILE", help="Make pairs by editing these transcripts, with no simulator.")
@click.option("--edit", "edits", multiple=True, metavar="NAME", help="With --from-logs, only this edit. Repeatable.")
@data_options_for_scoring
@dry_run_option
@json_option
def synthesize(
    out: Path,
    from_logs: str | None,
    edits: tuple[str, ...],
    lm_options: dict[str, Any],
    read_options: "ReadOptions",
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Make pairs of agent runs in which one is known to be better, to audit judges on."""
    context = click.get_current_context()
    if command := context.invoked_subcommand:
        if any(context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE for name in context.params):
            raise InputError(f"Put the flags after `{command}`, not before it.")
        return
    from steelyard.optimizers.synthesis.log_pairs import LogSynthesizer, refuse_log_options
    from steelyard.optimizers.synthesis.synthesizer import Synthesizer

    if from_logs:
        _from_logs(
            LogSynthesizer(from_logs, edits, read_options, **lm_options, **_given(settings)), out, dry_run, as_json
        )
        return
    refuse_log_options(edits, read_options)
    with prints_aside():
        synthesizer = Synthesizer(**lm_options, **_given(settings))
    if dry_run:
        plan = synthesizer.estimate(out)
        lines = [
            f"{plan.cells:,} cells are left, for at most {plan.pairs:,} pairs. Nothing was called.",
            f"Low, with short episodes and no retry: {plan.low.describe()}.",
            f"High, with every episode at its step cap and every retry used: {plan.high.describe()}.",
            *(["Your own agent's calls are not counted."] if settings["agent"] else []),
        ]
        emit({"dry_run": True, **asdict(plan)}, "\n".join(lines), as_json)
        return
    with accounting(lambda: synthesizer.scheduler.usage):
        with prints_aside():
            result = synthesizer.run(out)
        emit(result.to_dict(), _described(result), as_json)


@synthesize.command()
@click.argument("votes")
@click.option("--pairs", metavar="FILE", help="The pairs that were voted on, unless VOTES holds their labels too.")
@json_option
def agreement(votes: str, pairs: str | None, as_json: bool) -> None:
    """How often the people in VOTES agree with the label, before and after each filter judge."""
    from steelyard.optimizers.synthesis.votes import agreement_by_stage, read_votes

    stages = agreement_by_stage(read_votes(votes, pairs))
    rows = [
        (s.stage, f"{s.agreed}/{s.pairs}", *((f"{s.share:.0%}", f"{s.low:.0%} to {s.high:.0%}") if s.pairs else "--"))
        for s in stages
    ]
    text = table([("Pairs", "agreed", "share", "95% interval"), *rows])
    if len(stages) > 1 and stages[0].pairs == stages[-1].pairs:
        text += "\nNo rejected pair was voted on. To see what the filter adds, sample from the .draws.jsonl file."
    emit({"stages": [asdict(stage) for stage in stages]}, text, as_json)


@synthesize.command()
@click.argument("votes")
@click.option("--pairs", required=True, metavar="FILE", help="The pairs that were voted on.")
@click.option("--out", type=Path, default="filter.json", metavar="FILE", show_default=True)
@click.option("--seed", type=int, default=0, metavar="N", help="For the split by group (0).")
@lm_options
@_compile_options
def compile_filter(
    votes: str,
    pairs: str,
    out: Path,
    lm_options: dict[str, Any],
    reflection_lm: str | None,
    dry_run: bool,
    as_json: bool,
    **search: Any,
) -> None:
    """Rewrite the filter's prompt to agree with the people in VOTES."""
    from steelyard.core.lm.options import LMOptions
    from steelyard.optimizers.synthesis import compile_steps
    from steelyard.optimizers.synthesis.settings import connect_writers
    from steelyard.optimizers.synthesis.votes import read_votes

    voted, models = read_votes(votes, pairs), LMOptions(**lm_options)
    scheduler = models.scheduler()
    judge, writer = connect_writers(models, scheduler, {"filter": None, "reflection": reflection_lm}).values()
    compile_steps.check_target(out)
    estimate = partial(compile_steps.estimate_filter, voted, judge, writer, search["rounds"], search["seed"])
    with unless_dry_run(dry_run, as_json, estimate, lambda: scheduler.usage):
        compiled = compile_steps.compile_filter(voted, judge, writer, **search)
        _save(compiled, out, "agreement with the votes", "--filter-program", scheduler.usage.to_dict(), as_json)


@synthesize.command()
@click.option("--out", type=Path, default="steering.json", metavar="FILE", show_default=True)
@_cell_options
@_compile_options
def compile_steering(
    out: Path,
    lm_options: dict[str, Any],
    reflection_lm: str | None,
    optimizer: Any,
    rounds: int,
    dry_run: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Rewrite the steering prompt so that the filter keeps more pairs. Every trial pays for its rollouts."""
    from steelyard.optimizers.synthesis import compile_steps
    from steelyard.optimizers.synthesis.settings import connect_writers
    from steelyard.optimizers.synthesis.synthesizer import Synthesizer

    with prints_aside():
        run = Synthesizer(**lm_options, **_given(settings))
    writer = None
    if reflection_lm or lm_options["lm"]:
        writer = connect_writers(run.lm_options, run.scheduler, {"reflection": reflection_lm})["reflection"]
    compile_steps.check_target(out)
    estimate = partial(compile_steps.estimate_steering, run.generator, run.cells, rounds, run.settings.max_steps)
    with unless_dry_run(dry_run, as_json, estimate, lambda: run.scheduler.usage):
        with prints_aside():
            compiled = compile_steps.compile_steering(
                run.generator, run.cells, writer, optimizer=optimizer, rounds=rounds
            )
        _save(compiled, out, "share of pairs kept", "--steering-program", run.scheduler.usage.to_dict(), as_json)


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in settings.items() if not (value is None or value is False or value == ())}
    return given | ({"policy": text_or_file(given["policy"], "--policy")} if "policy" in given else {})


def _from_logs(synthesizer: "LogSynthesizer", out: Path, dry_run: bool, as_json: bool) -> None:
    with unless_dry_run(dry_run, as_json, synthesizer.estimate, lambda: synthesizer.scheduler.usage):
        report = synthesizer.run(out)
        emit(report.to_dict(), report.describe(), as_json)


def _save(compiled: "Compiled", out: Path, measure: str, flag: str, usage: dict[str, Any], as_json: bool) -> None:
    from steelyard.programs.saved_steps import save_program

    save_program(compiled.program, out)
    text = f"{compiled.result.describe(measure)}\nSaved. Use it with {flag} {out}."
    emit({**compiled.result.to_dict(), "out": str(out), "usage": usage}, text, as_json)


def _described(result: "Synthesis") -> str:
    def shown(amount: float | None, form: str) -> str:
        return "-" if amount is None else form.format(amount)

    stages = [
        (
            stage.name,
            *(f"{count:,}" for count in (stage.pairs, stage.first_draws, stage.calls, stage.tokens)),
            shown(stage.cost, "${:,.4f}"),
            shown(stage.tokens_per_pair, "{:,.0f}"),
            shown(stage.cost_per_pair, "${:,.4f}"),
        )
        for stage in result.stages
    ]
    heading = ("After", "pairs left", "first draws", "calls", "tokens", "cost", "tokens/pair", "cost/pair")
    counts = {"Outcomes": result.outcomes, **{f"By {by}": kept for by, kept in result.kept_by.items()}}
    return paragraphs(
        f"{result.pairs:,} of {result.wanted:,} pairs kept, from {result.draws:,} draws in {result.cells:,} cells.",
        table([heading, *stages]),
        table([(title, ", ".join(f"{name} {n:,}" for name, n in each.items())) for title, each in counts.items()]),
        prefixed("Warning", result.warnings),
        f"Saved in {result.out}. Next: steelyard audit {result.out} --judge MODEL",
    )
