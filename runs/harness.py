"""What the scripts share: the scripted provider, `steelyard` in a process of its own, and splits by group."""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import urlopen

ROOT = Path(__file__).resolve().parents[1]
OUT = ROOT / "runs" / "out"
SAMPLE = ROOT / "app" / "sample" / "support_replies.jsonl"
SAMPLE_TASK = "Reply to a customer of an online shop, politely and with concrete steps."
SCRIPTED = "openai/scripted"
COUNTS = ("calls", "prompt_tokens", "completion_tokens")

Record = dict[str, Any]


@dataclass(frozen=True)
class Finished:
    result: Record
    seconds: float
    cpu_seconds: float
    peak_mb: float


def command_line(description: str | None) -> argparse.ArgumentParser:
    """A script's parser. From here on, Steelyard's errors end the script with one line, as they end a command."""

    def report(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if hasattr(error, "exit_code"):  # the reference package's environment has no SteelyardError to import
            print(f"Error: {error}", file=sys.stderr)
        else:
            sys.__excepthook__(kind, error, trace)

    sys.excepthook = report
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def without_keys(**variables: object) -> dict[str, str]:
    """This environment for a process that talks only to loopback."""
    kept = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    return kept | {name: str(value) for name, value in variables.items()}


def steelyard(home: Path, *arguments: object, python: str | Path = sys.executable) -> Finished:
    """Run a command with its store and caches in `home`. A failure is the result's `error`.

    `python` is that of another installation, to run its command instead.
    """
    command = [str(Path(python).with_name("steelyard")), *map(str, arguments), "--json"]
    started = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=without_keys(STEELYARD_HOME=home)) as process:
        assert process.stdout
        result = json.load(process.stdout)
        used = os.wait4(process.pid, 0)[2]
    peak = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Finished(result, time.monotonic() - started, used.ru_utime + used.ru_stime, peak)


def succeeded(run: Finished) -> Finished:
    if "error" in run.result:
        raise SystemExit(run.result["error"])
    return run


@contextmanager
def scripted_provider(latency: float, knows: Path | None = None) -> Iterator[str]:
    """The URL of a provider that judges the rows in `knows` by their labels, with noise."""
    options = ["--port", "0", "--latency", str(latency), *(["--knows", str(knows)] if knows else [])]
    with subprocess.Popen([sys.executable, ROOT / "tests" / "provider.py", *options], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().decode().strip()
        finally:
            server.terminate()


def served(url: str, since: Record | None = None) -> Record:
    """The scripted provider's own count of calls and tokens."""
    with urlopen(f"{url}/stats") as response:
        totals = json.load(response)
    return {name: totals[name] - (since[name] if since else 0) for name in COUNTS}


def read_rows(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_rows(path: Path, rows: Iterable[Record]) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def split_by_group(rows: list[Record], count: int, seed: int) -> tuple[list[Record], list[Record]]:
    """`count` rows of random groups, and the rows of the other groups."""
    groups = sorted({row["group"] for row in rows})
    random.Random(seed).shuffle(groups)
    first = sorted(rows, key=lambda row: groups.index(row["group"]))[:count]
    taken = {row["group"] for row in first}
    return first, [row for row in rows if row["group"] not in taken]
