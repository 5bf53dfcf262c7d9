"""What every command shares: `--json`, notices on standard error, and errors as one line with an exit code."""

import atexit
import functools
import gc
import io
import json
import logging
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from typing import Any

import click

from steelyard.core.errors import SteelyardError

Command = Callable[..., Any]

INTERRUPTED = 130

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")


def options(*each: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Several options as one decorator."""

    def apply(command: Command) -> Command:
        for option in reversed(each):
            command = option(command)
        return command

    return apply


def given(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that the user typed, so that defaults stand in one place."""
    return {name: value for name, value in settings.items() if value is not None}


def emit(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print a command's result, for a program or for a person."""
    click.echo(json.dumps(result, ensure_ascii=False, allow_nan=False) if as_json else printable(with_flags(text)))


def with_flags(text: str) -> str:
    """The library names an argument as `max_cost`. On the command line it is --max-cost."""
    context = click.get_current_context(silent=True)
    flags = _flags(context.find_root().command) | _running_flags(context) if context else {}
    return re.sub(r"`(\w+)`", lambda found: flags.get(found[1], found[0]), text)


def _running_flags(context: click.Context) -> dict[str, str]:
    """Two commands may give one argument different flags."""
    running = context.invoked_subcommand and getattr(context.command, "commands", {}).get(context.invoked_subcommand)
    return _flags(running or context.command)


@functools.cache
def _flags(command: click.Command) -> dict[str, str]:
    flags = {}
    for option in command.params:
        if isinstance(option, click.Option) and option.name:
            flag = max(option.opts, key=len)
            flags[option.name.removeprefix("read_")] = flags[flag[2:].replace("-", "_")] = flag
    for child in getattr(command, "commands", {}).values():
        flags |= _flags(child)
    return flags


class _Notices(logging.StreamHandler):  # type: ignore[type-arg]
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))


def prints_aside() -> redirect_stdout[Any]:
    """What a user's own code prints must not spoil the result on standard output."""
    return redirect_stdout(sys.stderr)


def printable(text: str) -> str:
    """Without the terminal codes that data may hold."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


class CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        as_json = "--json" in ctx.args
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # a pipe's default may lack τ
        logger = logging.getLogger("steelyard")
        handler = _Notices(sys.stderr)
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        # litellm's own, and nothing that a user can act on.
        warnings.filterwarnings("ignore", r".*`ReadOnly` qualifier|coroutine .* was never awaited")
        # Importing litellm and DSPy makes a million lasting objects; looking through them again and again is slow.
        thresholds = gc.get_threshold()
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)  # nor is there any point at exit
        try:
            return super().invoke(ctx)
        except SteelyardError as error:
            message = with_flags(" ".join(str(error).splitlines()))
            click.echo(f"Error: {message}", err=True)
            if as_json:
                emit({"error": message}, "", as_json)
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Replies that arrived are stored: run the same command to resume.", err=True)
            ctx.exit(INTERRUPTED)
        finally:
            logger.removeHandler(handler)
            gc.set_threshold(*thresholds)
