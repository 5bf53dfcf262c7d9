"""`steelyard optimize`: GEPA against a learned or a verifiable reward."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.lm_options import dry_run_option, lm_options, role_option, text_or_file, unless_dry_run
from steelyard.cli.output import emit, json_option, printable, prints_aside
from steelyard.core.errors import InputError
from steelyard.core.wording import paragraphs, prefixed, table

if TYPE_CHECKING:
    from steelyard.optimizers.agents.result import Optimization


@click.command()
@click.option("--metric", type=Path, metavar="DIR", help="The learned metric that gives the reward.")
@click.option("--domain", metavar="NAME", help="Optimise the agent of this τ-bench domain.")
@click.option("--program", metavar="FILE.py:NAME", help="Optimise this DSPy program.")
@click.option("--prompt", metavar="TEXT|@FILE", help="Optimise this prompt: alone, with --run or with --domain.")
@click.option("--run", metavar="FILE.py:FUNCTION", help="Runs the prompt: (prompt, example) -> text or messages.")
@click.option("--examples", metavar="FILE", help="Inputs for --program or --prompt, or a task column for --domain.")
@click.option("--test", metavar="FILE", help="Examples that stay unseen. Default: a third, or half of the tasks.")
@click.option("--field", "fields", multiple=True, metavar="ROLE=FIELD", help="As in output=answer. Repeatable.")
@click.option("--verifier", metavar="FILE.py:FUNCTION", help="The truth: (example, prediction) -> 0 to 1.")
@click.option(
    "--reward",
    multiple=True,
    type=click.Choice(["learned", "verifier", "verifier-feedback", "both"]),
    help="One search for each. Repeatable. Default: learned.",
)
@click.option("--rollouts", type=int, metavar="N", help="GEPA's budget for each search (300).")
@click.option("--minibatch", type=int, metavar="N", help="Runs that are read before each new prompt is written (3).")
@click.option("--trials", type=int, metavar="K", help="Runs of each unseen example, for pass^k (4 in τ-bench, else 1).")
@click.option("--seed", type=int, metavar="N", help="For the split and the search (0).")
@click.option("--out", type=Path, default="optimized", metavar="DIR", help="Where to save.", show_default=True)
@lm_options
@role_option("agent", "runs the program")
@role_option("user", "plays τ-bench's user")
@role_option("reflection", "writes new prompts")
@click.option("--check-lm", metavar="MODEL", help="The independent judge of a gain, or none. Default: --reflection-lm.")
@dry_run_option
@json_option
def optimize(out: Path, lm_options: dict[str, Any], dry_run: bool, as_json: bool, **given: Any) -> None:
    """Improve the prompts of an agent or a program with GEPA, and say whether to ship the result."""
    from steelyard import optimizing
    from steelyard.core.files import check_writable
    from steelyard.optimizers.agents.optimizer import PromptOptimizer

    with prints_aside():
        optimizer = PromptOptimizer(out, **_settings(given), **lm_options)
    check_writable(out)
    with unless_dry_run(dry_run, as_json, optimizer.estimate, lambda: optimizer.scheduler.usage):
        with prints_aside():
            result = optimizer.run()
        optimizing.save(result, out)
        if result.diff and not as_json:
            click.echo(f"{printable(result.diff)}\n")  # apart, as `emit` would turn a prompt's `names` into flags
        emit({**result.to_dict(), "out": str(out)}, _described(result, out), as_json)
    if not result.succeeded:
        click.get_current_context().exit(1)


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    from steelyard.core.user_code import import_object
    from steelyard.saved import load

    settings = {name: value for name, value in given.items() if value not in (None, ())}
    for name in settings.keys() & {"program", "run", "verifier"}:
        settings[name] = import_object(settings[name], f"`{name}`")
    if isinstance(settings.get("program"), type):
        settings["program"] = settings["program"]()
    if "metric" in settings:
        settings["metric"] = load(settings["metric"])
    if "prompt" in settings:
        settings["prompt"] = text_or_file(settings["prompt"], "--prompt")
    if any("=" not in pair for pair in given["fields"]):
        raise InputError("--field takes a role and one of your fields, as in --field output=answer.")
    return settings | {"fields": dict(pair.split("=", 1) for pair in given["fields"])}


def _described(result: "Optimization", out: Path) -> str:
    from steelyard import optimizing

    closing = [f"Wrote prompt.txt, program.json and {optimizing.PAGE_FILE} in {out}."]
    if optimizing.needs_a_person(result):
        closing += [
            "To check it with people, rate blind before-and-after pairs, then see how often the new prompt won:",
            f"  steelyard label {out / optimizing.PAIRS_FILE} --out votes.jsonl",
            f"  steelyard audit votes.jsonl --judge scores:{out / optimizing.KEY_FILE}",
        ]
    return paragraphs(
        "\n".join(f"{arm.name.capitalize()} reward: {arm.verdict()}" for arm in result.arms),
        f"On {len(result.unoptimised.trials)} unseen examples, with the 95% interval of each gain\n"
        + table(result.standings(), "  "),
        prefixed("Warning", result.warnings),
        "\n".join(closing),
    )
