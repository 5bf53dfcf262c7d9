"""`steelyard.optimize`, and the folder that it writes."""

import json
import random
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError
from steelyard.core.files import check_writable, replacing, write_lines, write_text
from steelyard.core.pair_file import row_fields
from steelyard.optimizers.agents.optimizer import Optimizer
from steelyard.optimizers.agents.result import Optimization
from steelyard.pages.optimization_report import optimization_report
from steelyard.saved import opened

PAGE_FILE, FIGURES_FILE = "optimization.html", "optimization.json"
PAIRS_FILE, KEY_FILE = "blind-pairs.jsonl", "blind-key.jsonl"


def optimize(program: Any = None, metric: Any = None, *, out: str | Path | None = None, **options: Any) -> Optimization:
    """Improve prompts with GEPA, against `metric` (a learned metric or its folder), a verifier, or both.

    Give one of: `program`, a `dspy.Module`, with `examples`; `prompt` with `run(prompt, example)`, which returns a
    reply or chat messages, and `examples`; or `domain`, a τ-bench domain or an `Environment`. `fields` maps a row's
    roles to the program's fields, as `as_reward` does, and `verifier(example, prediction)` gives 0 to 1.
    Other `options` are `reward`, `rollouts`, `trials`, `seed`, `lm`, `agent_lm`, `user_lm`, `reflection_lm`, `api_base`
    and the caps. With `out`, the program, a page and the figures are written there.
    """
    folder = Path(out).expanduser() if out else None
    optimizer = Optimizer(folder, program=program, metric=metric and opened(metric), **options)
    if folder:
        check_writable(folder)
    result = optimizer.run()
    if folder:
        save(result, folder)
    return result


def program_file(result: Optimization, arm: str) -> str:
    return "program.json" if arm == result.arms[0].name else f"program-{arm}.json"


def save(result: Optimization, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for arm in result.arms:
            with replacing(folder / program_file(result, arm.name)) as draft:
                arm.program.save(draft)
        write_text(folder / FIGURES_FILE, json.dumps(result.to_dict(), ensure_ascii=False, indent=1))
        write_text(folder / PAGE_FILE, optimization_report(result))
        if needs_a_person(result):
            _write_blind_pairs(result, folder)
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Run this again with another --out.") from error


def needs_a_person(result: Optimization) -> bool:
    return not result.confirmed and result.arms[0].changed


def _write_blind_pairs(result: Optimization, folder: Path) -> None:
    """The key is a file of recorded scores, so `steelyard audit` gives the share that the optimised side won."""
    pairs, key = [], []
    for number, (old, new) in enumerate(
        zip(result.unoptimised.trials, result.arms[0].assessment.trials, strict=True), 1
    ):
        if (before := old[0].row) and (after := new[0].row) and before != after:
            after_first = random.Random(after.output).random() < 0.5
            a, b = (after, before) if after_first else (before, after)
            pairs.append({"id": str(number), **row_fields(a, "a"), **row_fields(b, "b")})
            key.append({"judge": "optimised", "id": str(number), "a": int(after_first), "b": int(not after_first)})
    write_lines(folder / PAIRS_FILE, pairs)
    write_lines(folder / KEY_FILE, key)
