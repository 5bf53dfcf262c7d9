"""`steelyard.audit`, and the folder that it writes."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

from steelyard.core.errors import InputError
from steelyard.core.files import check_writable, write_lines, write_text
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.options import ModelAndColumnOptions
from steelyard.optimizers.audit.auditor import Auditor
from steelyard.optimizers.audit.result import Findings
from steelyard.pages.audit_report import audit_report

PAGE_FILE, FIGURES_FILE, SCORES_FILE = "audit.html", "audit.json", "audit_scores.jsonl"


def audit(
    pairs: Any,
    judges: Any = (),
    *,
    out: str | Path | None = None,
    task: str | None = None,
    criteria: Sequence[str] | str = (),
    runs: int | None = None,
    sizes: Mapping[str, float] | None = None,
    tool_chars: int | None = None,
    compile: Literal["mipro", "gepa"] | None = None,
    proposer_lm: ModelChoice | None = None,
    seed: int = 0,
    lm: ModelChoice | None = None,
    batch: bool = False,
    **options: Unpack[ModelAndColumnOptions],
) -> Findings:
    """Measure how often each judge gives the better side of a pair the higher score.

    Args:
        pairs: A file, a DataFrame or a list of dicts: from `synthesize`, or people's preferences.
        judges: One judge, a list, or a mapping from name to judge. A judge is a model's name or a `dspy.LM`, a learned
            metric or its folder, a bank metric's name, a function, a compiled judge's file, or "scores:FILE".
        out: A folder for the page, the figures, every score and any compiled judge.
        task: What the outputs are for. Models read it.
        criteria: "NAME=DESCRIPTION" for criteria that the pairs name, or one for pairs that name none.
        runs: How often a hosted model scores each side. By default, 3.
        sizes: Billions of parameters by judge's name, to relate size to accuracy.
        tool_chars: Cut each tool result to this length. By default they stay whole while they fit.
        compile: Also rewrite each chat model's prompt with this optimiser, and audit both forms on unseen pairs.
        proposer_lm: The model that writes those prompts. By default `lm`, or else the judge itself.
        seed: For resampling and compiling.
        lm: The judge to audit when `judges` is empty.
        batch: Use OpenAI's or Anthropic's batch API: half the price, and up to a day's wait.
        **options: `ModelOptions`, such as `api_base` and `max_cost`, and `ColumnOptions`, such as `preferred`.

    Returns:
        The `judges` with the most accurate first, the `baselines`, `advice` and `warnings`.

    Example:
        >>> findings = steelyard.audit("pairs.jsonl", ["openai/gpt-6-luna", "local"], out="audit")
        >>> print(findings.headline(), *findings.advice)
    """
    settings = {name: value for name, value in locals().items() if name not in ("pairs", "judges", "out", "options")}
    auditor = Auditor(pairs, judges, **settings, **options)
    if out is None:
        return auditor.run()
    check_writable(folder := Path(out).expanduser())
    findings = auditor.run()
    save(findings, folder)
    return findings


def judge_file(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-.") + ".judge.json"


def save(findings: Findings, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, judge in findings.compiled.items():
            judge.save(folder / judge_file(name))
        write_lines(folder / SCORES_FILE, findings.score_lines())
        write_text(folder / FIGURES_FILE, json.dumps(findings.to_dict(), ensure_ascii=False, indent=1, allow_nan=False))
        write_text(folder / PAGE_FILE, audit_report(findings))
    except OSError as error:
        raise InputError(f"Cannot write to {folder} ({error.strerror}). Run this again with another `out`.") from error
