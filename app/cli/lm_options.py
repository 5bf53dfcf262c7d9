"""The flags of every command that uses an LM. A command gets them as one keyword, `lm_options`, a dict."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from steelyard.cli.output import Command, emit
from steelyard.core.errors import InputError

if TYPE_CHECKING:
    from steelyard.core.lm.usage import Usage

_FLAGS: dict[str, dict[str, Any]] = {
    "lm": {
        "metavar": "MODEL",
        "help": "A litellm model (MODEL@URL gives it its own endpoint), local (embedded, no key), "
        "local/<Hugging Face id or folder>, or none. "
        "Default: a saved metric's judge, else $STEELYARD_LM, else none for learn and local for the rest.",
    },
    "api_base": {"metavar": "URL", "help": "The model's endpoint, for a server of your own or a proxy."},
    "concurrency": {"type": int, "metavar": "N", "help": "Most calls at once (16). Lowered when rate-limited."},
    "max_cost": {"type": float, "metavar": "USD", "help": "Stop before spending more. Run again to resume."},
    "max_calls": {"type": int, "metavar": "N", "help": "Stop before making more calls. Run again to resume."},
    "price": {"metavar": "IN,OUT", "help": "Dollars per million prompt and completion tokens, if litellm lacks them."},
    "timeout": {"type": float, "metavar": "SECONDS", "help": "Wait this long for a reply (60), doubling on retries."},
    "reasoning_effort": {
        "metavar": "LEVEL",
        "help": "For reasoning models: none, minimal, low, medium, high or xhigh. Default: low for judges.",
    },
}

dry_run_option = click.option("--dry-run", is_flag=True, help="Estimate calls, tokens and dollars, and call nothing.")
batch_option = click.option(
    "--batch", is_flag=True, help="Use OpenAI's or Anthropic's batch API: half the price, and up to a day's wait."
)


def lm_options(command: Command) -> Command:
    @functools.wraps(command)
    def with_lm_options(*args: Any, **given: Any) -> Any:
        options = {name: given.pop(name) for name in _FLAGS}
        return command(*args, lm_options={**options, "price": _price(options["price"])}, **given)

    for name, settings in reversed(_FLAGS.items()):
        click.option(f"--{name.replace('_', '-')}", **settings)(with_lm_options)
    return with_lm_options


def role_option(role: str, does: str) -> Callable[[Command], Command]:
    return click.option(f"--{role}-lm", metavar="MODEL", help=f"The model that {does}. Default: --lm.")


def text_or_file(value: str, flag: str) -> str:
    """A flag's text, or with a leading @ that of a file."""
    if not value.startswith("@"):
        return value
    from steelyard.core.reading.formats.text import read_text

    try:
        return read_text(value[1:])
    except OSError as error:
        raise InputError(f"Cannot read {value[1:]} ({error.strerror}). Give {flag} text, or @ and a file.") from error


def emit_estimate(usage: "Usage", as_json: bool) -> None:
    from steelyard.core.lm.caching import USUAL_LEAST_TOKENS

    stored = f" {usage.saved_calls:,} more calls are already answered in the store." if usage.saved_calls else ""
    text = f"Would spend about {usage.describe()}.{stored} Nothing was called."
    if usage.reasoning_tokens:
        text += "\nReasoning tokens are a guess until the judge has made some calls."
    if usage.cost and not usage.cached_tokens and usage.prompt_tokens > USUAL_LEAST_TOKENS * usage.calls:
        text += "\nNo prompt caching is assumed. Where the provider caches, the cost can be several times lower."
    emit({"dry_run": True, "usage": usage.to_dict()}, text, as_json)


def emit_range(low: "Usage", high: "Usage", as_json: bool) -> None:
    """For agent runs, whose length no one knows."""
    lines = [f"Low: {low.describe()}.", f"High: {high.describe()}."]
    text = "\n".join([*lines, "Nothing was called. Calls that your own code makes are not counted."])
    emit({"dry_run": True, "low": low.to_dict(), "high": high.to_dict()}, text, as_json)


@contextmanager
def accounting(usage: Callable[[], "Usage"]) -> Iterator[None]:
    """End with what was spent, however the run ends. A run that failed before any call has nothing to add."""
    finished = False
    try:
        yield
        finished = True
    finally:
        if finished or usage().calls or usage().saved_calls:
            logging.getLogger(__name__).info(usage().summary())


@contextmanager
def unless_dry_run(
    dry_run: bool, as_json: bool, estimate: Callable[[], "Usage | tuple[Usage, Usage]"], usage: Callable[[], "Usage"]
) -> Iterator[None]:
    """Run the block under `accounting`. A dry run prints the estimate instead, and the command ends there."""
    if dry_run:
        found = estimate()
        if isinstance(found, tuple):
            emit_range(*found, as_json)
        else:
            emit_estimate(found, as_json)
        click.get_current_context().exit()
    with accounting(usage):
        yield


def _price(text: str | None) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(float(part.strip(" $")) for part in text.split(","))
    except ValueError:
        raise InputError(f"--price takes two numbers, as in 0.15,0.60, not {text!r}.") from None
