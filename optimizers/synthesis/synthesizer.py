"""A whole run: every cell, several at a time, retried until a pair is kept, and resumed where a run stopped."""

import json
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import dspy

from steelyard.core.environments.own import AgentFunction
from steelyard.core.environments.protocol import Environment
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.journal import sole_writer
from steelyard.core.lm.connect import ModelChoice
from steelyard.core.lm.failures import BudgetReached, CallFailed
from steelyard.core.lm.options import LMOptions
from steelyard.core.options import ModelAndColumnOptions, take
from steelyard.core.pair_file import PairRecord
from steelyard.core.parallel import thread_pool
from steelyard.core.progress import track
from steelyard.core.reading import ReadOptions
from steelyard.core.reading.building import digest
from steelyard.core.wording import one_line
from steelyard.optimizers.synthesis.cells import Cell, make_cells
from steelyard.optimizers.synthesis.estimate import SynthesisEstimate, estimate
from steelyard.optimizers.synthesis.files import KEPT, PairFiles, earlier_draws
from steelyard.optimizers.synthesis.generation import Meter, PairGenerator
from steelyard.optimizers.synthesis.log_pairs import LogReport, LogSynthesizer, refuse_log_options
from steelyard.optimizers.synthesis.report import Synthesis, summarize
from steelyard.optimizers.synthesis.settings import SynthesisSettings
from steelyard.programs.saved_steps import load_program, program_state
from steelyard.programs.synthesis.criteria import PairCriterion, parse_criteria
from steelyard.programs.synthesis.pair_filter import PairFilter
from steelyard.programs.synthesis.steering import Steering

# Failures in a row that stop a run: few while nothing has ever worked, and more once something has.
FAILURES_AT_FIRST = 12
FAILURES_LATER = 100


def synthesize(
    out: str | Path = "pairs.jsonl",
    lm: ModelChoice | None = None,
    *,
    domains: Sequence[str | Environment] | str | Environment = (),
    agent: AgentFunction | str | None = None,
    tasks: Any = None,
    policy: str = "",
    from_logs: Any = None,
    edits: Sequence[str] = (),
    criteria: Sequence[str | PairCriterion] | str = (),
    limit: int | None = None,
    all_gaps: bool = False,
    no_filter: bool = False,
    retries: int = 2,
    max_steps: int | None = None,
    tool_chars: int | None = None,
    seed: int = 0,
    steering_lm: ModelChoice | None = None,
    agent_lm: Sequence[ModelChoice] | ModelChoice | None = None,
    user_lm: ModelChoice | None = None,
    filter_lm: Sequence[ModelChoice] | ModelChoice | None = None,
    steering_program: dspy.Module | str | Path | None = None,
    filter_program: dspy.Module | str | Path | None = None,
    **options: Unpack[ModelAndColumnOptions],
) -> Synthesis | LogReport:
    """Write pairs of agent runs in which one side is known to be better, to audit judges on.

    Args:
        out: The JSONL file of pairs. If it exists, the run resumes it.
        lm: A model name or a `dspy.LM`, for every role that does not name its own.
        domains: Names of τ-bench domains, or `Environment`s. Give these, or `agent`, or `from_logs`.
        agent: Your own agent, `agent(task, instruction)`, which returns chat messages or a reply.
        tasks: Its tasks: strings, rows with a `task` column, or a file of either.
        policy: Its job and rules, which judges read and the better side must keep to.
        from_logs: A file or table of real outputs. Each is paired with an edited copy, and no agent runs.
        edits: With `from_logs`, the names of the edits to make. By default, all that apply.
        criteria: Built-in names or "NAME=DESCRIPTION". By default, the three built-in ones.
        limit: The most tasks to take from each domain, or the most pairs from logs.
        all_gaps: Make three pairs from three rollouts, in place of one from two.
        no_filter: Keep every pair without asking a judge.
        retries: How often to roll a cell out again when its pair is rejected.
        max_steps: The step cap of a τ-bench episode.
        tool_chars: Cut each tool result to this length for the filter. By default they stay whole while they fit.
        seed: Decides tasks, gaps and sides. Another seed makes fresh calls.
        steering_lm: The model that writes the bad, ok and good instructions.
        agent_lm: The τ-bench agent's model, or several that share out the cells.
        user_lm: The model that plays τ-bench's user.
        filter_lm: One model or two, for the filter's two judges.
        steering_program: A compiled steering step, or its file.
        filter_program: A compiled filter, or its file.
        **options: `ModelOptions`, such as `api_base` and `max_cost`, and with `from_logs`, `ColumnOptions`.

    Returns:
        How many `pairs` the file holds, by stage or by edit, and the `usage` of this run.

    Example:
        >>> made = steelyard.synthesize("pairs.jsonl", "openai/gpt-6-luna", domains="airline", limit=10)
        >>> steelyard.audit(made.out, ["anthropic/claude-haiku-4-5"]).advice
    """
    settings = {name: value for name, value in locals().items() if name not in ("out", "from_logs", "edits", "options")}
    settings |= options
    columns = take(settings, ReadOptions)
    if from_logs is not None:
        return LogSynthesizer(from_logs, edits, columns, **settings).run(out)
    refuse_log_options(edits, columns)
    return Synthesizer(**settings).run(out)


class Synthesizer:
    """Takes the arguments of `synthesize`. Making one checks them and the credentials, and spends nothing."""

    def __init__(self, **options: Any) -> None:
        self.lm_options = LMOptions.take_from(options)
        self.settings = settings = SynthesisSettings.of(options)
        criteria = parse_criteria(settings.criteria)
        steering = load_program(Steering, settings.steering_program)
        pair_filter = load_program(PairFilter, settings.filter_program)
        environments = settings.environments()
        self.scheduler = self.lm_options.scheduler()
        models = settings.models(self.lm_options, self.scheduler, environments)
        self.generator = PairGenerator(
            models, settings.seed, settings.max_steps, steering, pair_filter=pair_filter, tool_chars=settings.tool_chars
        )
        self.cells = make_cells(
            environments,
            criteria,
            agents=len(models.agents) or 1,
            limit=settings.limit,
            all_gaps=settings.all_gaps,
            seed=settings.seed,
        )
        # What must not change within one file. More tasks, domains, criteria or retries may be added to it.
        self._fixed = {
            "seed": settings.seed,
            "all_gaps": settings.all_gaps,
            "max_steps": settings.max_steps,
            "tool_chars": settings.tool_chars,
            "steering_lm": models.steering.model,
            "agent_lm": [lm.model for lm in models.agents],
            "user_lm": models.user.model if models.user else None,
            "filter_lm": [lm.model for lm in models.judges],
            "steering_program": digest(json.dumps(program_state(steering))) if settings.steering_program else None,
            "filter_program": digest(json.dumps(program_state(pair_filter))) if settings.filter_program else None,
        }
        self._attempts = range(1, settings.retries + 2)

    def estimate(self, out: str | Path) -> SynthesisEstimate:
        """For the cells that `out` still lacks."""
        left = self._unfinished(earlier_draws(Path(out).expanduser(), self._fixed))
        return estimate(left, self.generator.models, len(self._attempts), self.settings.max_steps)

    def run(self, out: str | Path) -> Synthesis:
        out = Path(out).expanduser()
        with sole_writer(out):
            earlier = earlier_draws(out, self._fixed)
            left = self._unfinished(earlier)
            files = PairFiles(out, earlier)
            failures = _Failures(files)
            self._fill_all(left, files, failures)
        if failures.causes and not files.draws:
            raise failures.error()
        draws = [draw for cell in sorted(files.draws) for draw in files.draws[cell]]
        cells = len(files.draws.keys() | {cell.id for cell in self.cells})
        wanted, judges = cells * len(self.cells[0].gaps), len(self.generator.models.judges)
        return summarize(out, cells, wanted, draws, judges, failures.causes, self.scheduler.usage)

    def _unfinished(self, draws: Mapping[str, Sequence[PairRecord]]) -> list[Cell]:
        cells = [self._as_begun(cell, draws[cell.id][0]) if cell.id in draws else cell for cell in self.cells]
        return [cell for cell in cells if any(_open_gaps(cell, draws.get(cell.id, ()), n) for n in self._attempts)]

    def _as_begun(self, cell: Cell, draw: PairRecord) -> Cell:
        """A cell keeps the gap and the model of its first draw, though a larger run would deal it others."""
        if draw.criterion_description != cell.criterion.description:
            raise InputError(
                f"These pairs were begun with another description of {draw.criterion}. Choose another `out`."
            )
        agents = [lm.model for lm in self.generator.models.agents]
        agent = agents.index(model) if (model := draw.provenance["models"].get("agent")) else 0
        return replace(cell, gaps=cell.gaps if self.settings.all_gaps else (draw.gap,), agent=agent)

    def _fill_all(self, cells: Sequence[Cell], files: PairFiles, failures: "_Failures") -> None:
        with thread_pool(self.scheduler.concurrency) as pool:
            try:
                with self.scheduler:
                    running = [pool.submit(self._fill, cell, files, failures) for cell in cells]
                    for done in track(as_completed(running), "Synthesizing", len(running), unit="cell"):
                        done.result()
            except BudgetReached:
                pool.shutdown(cancel_futures=True)  # draws that are already paid for get written
                raise

    def _fill(self, cell: Cell, files: PairFiles, failures: "_Failures") -> None:
        meter = Meter(self.generator.models)
        try:
            steering = self.generator.steer(cell, meter)
        except CallFailed as error:
            return failures.add(f"steering failed: {error}")
        if cell.id in files.draws:
            meter.take()  # an earlier draw has counted the steering
        for attempt in self._attempts:
            gaps = _open_gaps(cell, files.draws.get(cell.id, ()), attempt)
            try:
                for draw in self.generator.draw(replace(cell, gaps=gaps), steering, attempt, meter, files.rollouts):
                    provenance = {**draw.provenance, "usage": meter.take(), "settings": self._fixed}
                    files.add(cell.id, replace(draw, provenance=provenance))
                    failures.in_a_row = 0
            except CallFailed as error:
                failures.add(str(error))
        return None


def _open_gaps(cell: Cell, draws: Sequence[PairRecord], attempt: int) -> tuple[str, ...]:
    """Failed draws are never written, so a later run makes them again."""
    closed = {d.gap for d in draws if d.provenance["filter_outcome"] == KEPT or d.provenance["attempt"] == attempt}
    return tuple(gap for gap in cell.gaps if gap not in closed)


class _Failures:
    def __init__(self, files: PairFiles) -> None:
        self.causes: list[str] = []
        self.in_a_row = 0
        self._files = files
        self._lock = threading.Lock()

    def add(self, cause: str) -> None:
        with self._lock:
            self.causes.append(one_line(cause, 400))
            self.in_a_row += 1
            if self.in_a_row >= (FAILURES_LATER if self._files.draws else FAILURES_AT_FIRST):
                raise self.error()

    def error(self) -> SteelyardError:
        return SteelyardError(
            f"{self.in_a_row} draws in a row failed. The last: {self.causes[-1].rstrip('.')}. "
            "Fix that and run the same command again."
        )
