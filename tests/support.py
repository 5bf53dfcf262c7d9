"""Data and shortcuts that several test files share."""

import functools
import json
import random
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import steelyard
from steelyard.cli import main
from steelyard.core.lm.connect import connect
from steelyard.core.lm.scheduler import Scheduler
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import library
from steelyard.programs.judging.judges import Panel
from steelyard.programs.judging.prompts import EXPECTED
from steelyard.programs.judging.scoring import score_rows

from scripted.learning import BAD_WORDS, GOOD_WORDS

MODEL = "openai/scripted"
TASK = "Reply to a customer politely."
COMMAND = str(Path(sys.executable).with_name("steelyard"))
FILLER = ("parcel", "order", "refund", "monday", "label", "depot", "basket", "courier", "account", "invoice")


def rated(count=60, seed=0):
    """Rows whose label follows the words that the scripted judge likes, and nothing that a free metric sees."""
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        good, bad = rng.sample(GOOD_WORDS, rng.randint(0, 3)), rng.sample(BAD_WORDS, rng.randint(0, 3))
        words = [*good, *bad, *rng.sample(FILLER, 9 - len(good) - len(bad))]
        rng.shuffle(words)
        output = f"{' '.join(words)} ticket{seed}x{number}."
        label = 4 + len(good) - len(bad)
        rows.append({"id": f"r{number}", "input": f"Question {seed}.{number // 2}?", "output": output, "label": label})
    return rows


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def learn(provider, rows=None, **options):
    options = {
        "lm": MODEL,
        "api_base": provider.url,
        "model_seconds": 0,
        "check_rows": 0,
        "example_tokens": 300,
        **options,
    }
    return steelyard.learn(rated() if rows is None else rows, TASK, **options)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def scripted_lm(provider, model=MODEL, api_base=None, price=None, **limits):
    return connect(model, Scheduler(**limits), api_base=api_base or provider.url, price=price)


def panel(mode=EXPECTED):
    """Asks for faithfulness, no_contradiction and accurate_details."""
    return Panel(TASK, library()[:3], mode)


def some_rows(count):
    return [Row(row["input"], row["output"], id=row["id"]) for row in rated(count)]


def judge_all(lm, rows, mode=EXPECTED):
    return list(score_rows(rows, [panel(mode)], [], lm))


def values(verdicts):
    return [[score.value for score in verdict.scores.values()] for verdict in verdicts]


def essays(count, seed=0, shift=0.0):
    """Rows whose label rises with their length, which needs no judge to learn."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        quality = rng.gauss(shift, 1)
        size = max(3, round(12 + 3 * quality))
        made_up = ("".join(rng.choices("abdeiklmorstu", k=rng.randint(2, 7))) for _ in range(size))
        output = f"The {' '.join(made_up)}. I'll send ticket {seed}x{number}."
        label = round(3 + 0.6 * quality + rng.gauss(0, 0.3), 2)
        rows.append({"id": f"e{number}", "input": f"What about case {number}?", "output": output, "label": label})
    return rows


@functools.cache
def free_metric():
    return steelyard.learn(essays(80), TASK, "none", model_seconds=0)


def unlabelled(rows):
    return [{name: value for name, value in row.items() if name != "label"} for row in rows]


def loaded_by(code):
    report = f"{code}\nimport sys; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", report], capture_output=True, text=True, check=True).stdout.split()
    )
