"""Preference pairs from logs: each sets a real output against a copy with one small edit."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Literal

import dspy
from dspy.utils.exceptions import AdapterParseError

from steelyard.core.environments.conversation import without_markers
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.options import LMOptions
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.pair_file import PairRecord, PairWriter
from steelyard.core.parallel import thread_pool
from steelyard.core.progress import track
from steelyard.core.reading import ReadOptions, read_table
from steelyard.core.reading.building import digest
from steelyard.core.rows import Row
from steelyard.core.wording import one_line
from steelyard.optimizers.synthesis.settings import SynthesisSettings
from steelyard.programs.edits import EDITS, Rewrite, Rewriter, Rule
from steelyard.programs.edits.edit import RESOLUTION
from steelyard.programs.judging.scoring import FAILURES_IN_A_ROW
from steelyard.programs.synthesis.criteria import BUILT_IN, PairCriterion, parse_criteria


@dataclass
class LogReport:
    out: str
    rows: int = 0
    by_edit: Counter[str] = field(default_factory=Counter)
    neutral: int = 0
    rejected: int = 0  # rewrites that changed nothing, or changed a figure that they had to keep
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)

    @property
    def pairs(self) -> int:
        return self.by_edit.total()

    def to_dict(self) -> dict[str, Any]:
        counts = {"rows": self.rows, "pairs": self.pairs, "neutral": self.neutral, "rejected": self.rejected}
        details = {"failed": len(self.failures), "by_edit": dict(self.by_edit), "notes": self.notes}
        return {**counts, **details, "usage": self.usage.to_dict(), "out": self.out}

    def describe(self) -> str:
        lines = [f"{self.pairs:,} pairs from {self.rows:,} logged rows are in {self.out}; {self.neutral:,} should tie."]
        lines += [f"  {count:>6,}  {name}" for name, count in self.by_edit.items()]
        if self.rejected:
            lines.append(f"{self.rejected:,} rewrites were dropped, as they changed nothing or altered a number.")
        if self.failures:
            lines.append(f"{len(self.failures):,} rewrites failed; for example: {self.failures[0]}")
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])


@dataclass(frozen=True)
class _Job:
    id: str
    row: Row
    edit: Rule | Rewrite
    criterion: PairCriterion
    edited: Row | None  # already made, for a rule


class LogSynthesizer:
    """Takes the arguments of `synthesize`, and refuses those that are about running an agent."""

    def __init__(self, logs: Any, edits: Sequence[str], read_options: ReadOptions, **options: Any) -> None:
        models = LMOptions.take_from(options)
        settings = SynthesisSettings.of(options)
        if other := [name for name in settings.changed() if name not in ("criteria", "limit", "seed")]:
            raise InputError(f"`from_logs` runs no agent, so `{other[0]}` does not apply. Drop one of them.")
        self.scheduler = models.scheduler()
        self._logs = logs
        self._lm = models.connect(self.scheduler, {"editor": None})["editor"] if models.lm else None
        self._choices: dict[str, Any] = {name: getattr(settings, name) for name in settings.changed()}
        self._choices |= {"read_options": read_options, "edits": [edits] if isinstance(edits, str) else edits}

    def estimate(self) -> Usage:
        return estimate_from_logs(self._logs, self._lm, **self._choices)

    def run(self, out: str | Path) -> LogReport:
        return synthesize_from_logs(self._logs, Path(out).expanduser(), self._lm, **self._choices)


def refuse_log_options(edits: Sequence[str], read_options: ReadOptions) -> None:
    if edits or read_options != ReadOptions():
        raise InputError("`edits` and the options that name columns are for `from_logs`. Give it, or drop them.")


def synthesize_from_logs(data: Any, out: str | Path, lm: ScheduledLM | None = None, **choices: Any) -> LogReport:
    """Add to `out` a pair for each row of `data` and each edit that applies to it, or `limit` spread over the edits.

    Without a chat model in `lm`, only the rule-made edits are used. Pairs that `out` already holds are not made again.
    The `choices` are the keywords of `_plan`.
    """
    report = LogReport(str(out), usage=lm.scheduler.usage if lm else Usage())
    jobs = _plan(data, lm, report, **choices)
    writer = PairWriter(out)
    fresh = [job for job in jobs if job.id not in writer.ids]
    failures_in_a_row = 0
    with lm.scheduler if lm else nullcontext(), thread_pool(lm.scheduler.concurrency if lm else 1) as pool:
        made = track(pool.map(lambda job: _edited(job, lm), fresh), "Editing", len(fresh), unit="pair")
        for job, edited in zip(fresh, made, strict=True):
            if isinstance(job.edit, Rewrite):
                failures_in_a_row = failures_in_a_row + 1 if isinstance(edited, str) else 0
            if isinstance(edited, Row):
                writer.write(_record(job, edited, lm))
            elif edited is None:
                report.rejected += 1
            else:
                report.failures.append(edited)
            if failures_in_a_row == FAILURES_IN_A_ROW:
                raise _too_many_failures(report)
    if len(report.failures) > sum(isinstance(job.edit, Rewrite) for job in jobs) / 2:
        raise _too_many_failures(report)
    kept = [job.edit for job in jobs if job.id in writer.ids]
    report.by_edit.update(edit.name for edit in kept)
    report.neutral = sum(edit.harms is None for edit in kept)
    return report


def estimate_from_logs(data: Any, lm: ScheduledLM | None = None, **choices: Any) -> Usage:
    """What `synthesize_from_logs` would spend with an empty store."""
    usage, rewriter = Usage(), Rewriter()
    for job in _plan(data, lm, LogReport(""), **choices):
        if lm and isinstance(job.edit, Rewrite) and (tokens := rewriter.estimate(job.row, job.edit)):
            usage.add(Usage.of_call(*tokens, lm.info.price))
    return usage


def _plan(
    data: Any,
    lm: ScheduledLM | None,
    report: LogReport,
    *,
    read_options: ReadOptions | None = None,
    criteria: Sequence[str | PairCriterion] = (),
    edits: Sequence[str] = (),
    limit: int | None = None,
    seed: int = 0,
) -> list[_Job]:
    if limit is not None and limit < 1:
        raise InputError("`limit` must be at least 1.")
    wanted = parse_criteria(criteria)
    chosen = _chosen_edits(edits, wanted, lm, report)
    table = read_table(data, read_options)
    if table.pairs:
        raise InputError(f"{table.name} already holds pairs. Give it to `steelyard audit`.")
    rows = list({_fingerprint(row): row for row in reversed(table.rows)}.values())[::-1]
    report.rows = len(rows)
    # Undoing an action that was itself a mistake does not make a run worse.
    labels = [row.label for row in rows if row.label is not None]
    middle = (min(labels) + max(labels)) / 2 if labels else 0.0
    sound = [row for row in rows if row.label is None or row.label >= middle]
    if any(edit.harms == RESOLUTION for edit in chosen):
        report.notes.append(
            f"Edits to the outcome use only the {len(sound)} rows that are not rated in the lower half of the scale."
            if labels
            else "The logs have no ratings, so edits to the outcome assume that the original was right."
        )
    by_edit = [_jobs(edit, sound if edit.harms == RESOLUTION else rows, wanted, seed) for edit in chosen]
    jobs = [job for job in chain.from_iterable(zip_longest(*by_edit)) if job][:limit]
    if not jobs:
        raise InputError(
            f"None of the edits ({', '.join(edit.name for edit in chosen)}) applies to a row of {table.name}. "
            "Check how it is read with `steelyard inspect`, or give `lm` a chat model to write edits."
        )
    return jobs


def _chosen_edits(
    names: Sequence[str], criteria: Sequence[PairCriterion], lm: ScheduledLM | None, report: LogReport
) -> list[Rule | Rewrite]:
    if unknown := [name for name in names if name not in EDITS]:
        raise InputError(f"Unknown edit {unknown[0]!r}. The edits are {', '.join(EDITS)}.")
    can_write = lm is not None and lm.info.kind != "local-yes-no"
    wanted = {None, *(criterion.name for criterion in criteria)}
    edits = [edit for edit in EDITS.values() if (edit.name in names if names else edit.harms in wanted)]
    for criterion in criteria:
        if criterion.name not in BUILT_IN:
            edits += [] if names else [_rewrite_against(criterion)]
            if not can_write:
                raise InputError(f"No rule edits for {criterion.name!r}. Give `lm` a chat model to write such edits.")
    if can_write:
        return edits
    if asked := [name for name in names if isinstance(EDITS[name], Rewrite)]:
        raise InputError(f"The edit {asked[0]} is written by an LM. Give `lm` a chat model.")
    report.notes.append("Only rule-made edits were used. With a chat model in `lm`, it writes subtler ones too.")
    return [edit for edit in edits if isinstance(edit, Rule)]


def _rewrite_against(criterion: PairCriterion) -> Rewrite:
    change = f"Make it clearly worse on this criterion, and leave all else as it is. {criterion}"
    return Rewrite(f"lm_{criterion.name}", criterion.name, change, keeps_figures=False)


def _jobs(edit: Rule | Rewrite, rows: Sequence[Row], criteria: Sequence[PairCriterion], seed: int) -> Iterator[_Job]:
    known = BUILT_IN | {criterion.name: criterion for criterion in criteria}
    for row in random.Random(f"{seed}:{edit.name}").sample(rows, len(rows)):
        name = f"{edit.name}-{digest(f'{seed}:{_fingerprint(row)}')}"
        rng = random.Random(name)
        edited = edit.apply(row, rng) if isinstance(edit, Rule) else None
        if edited or (isinstance(edit, Rewrite) and Rewriter().estimate(row, edit)):
            yield _Job(name, row, edit, known[edit.harms] if edit.harms else rng.choice(criteria), edited)


def _fingerprint(row: Row) -> str:
    return digest("\n".join([row.context, row.input, row.output, *map(str, row.messages)]))


def _edited(job: _Job, lm: ScheduledLM | None) -> Row | str | None:
    """The edited row, None if the rewrite was rejected, or the cause of a failed call."""
    if isinstance(job.edit, Rule):
        return job.edited
    try:
        with dspy.context(lm=lm, disable_history=True, trace=None):
            return Rewriter().edit(job.row, job.edit)
    except (CallFailed, AdapterParseError) as error:
        return one_line(error, 300)


def _record(job: _Job, edited: Row, lm: ScheduledLM | None) -> PairRecord:
    original: Literal["a", "b"] = "a" if random.Random(f"side:{job.id}").random() < 0.5 else "b"
    sides = (job.row, edited) if original == "a" else (edited, job.row)
    a, b = (without_markers(row.messages) or row.output for row in sides)
    editor = {"editor": lm.info.name} if lm and isinstance(job.edit, Rewrite) else {}
    return PairRecord(
        id=job.id,
        group=job.row.group,
        a=a,
        b=b,
        preferred=original if job.edit.harms else "tie",
        input="" if job.row.messages else job.row.input,
        context=job.row.context,
        criterion=job.criterion.name,
        criterion_description=job.criterion.description,
        gap=job.edit.name,
        provenance={"method": "edit", "row": job.row.id, "original": original, **editor, "filter_judges": []},
    )


def _too_many_failures(report: LogReport) -> SteelyardError:
    return SteelyardError(
        f"{len(report.failures)} rewrites failed; for example: {report.failures[0]}. Use another `lm`, or none for "
        f"rule-made edits alone. The pairs made so far are in {report.out}."
    )
