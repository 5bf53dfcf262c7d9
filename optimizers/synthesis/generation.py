"""One cell, from steering through rollouts to the filter's verdict."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import dspy

from steelyard.core.environments.protocol import Episode, Speaker, briefing
from steelyard.core.journal import Journal
from steelyard.core.lm.failures import CallFailed
from steelyard.core.lm.scheduled import ScheduledLM, replicate
from steelyard.core.lm.usage import Usage
from steelyard.core.pair_file import PairRecord, chat_messages
from steelyard.core.parallel import thread_pool
from steelyard.core.reading.building import digest
from steelyard.core.reading.transcripts import read_transcript
from steelyard.core.rows import Message
from steelyard.optimizers.synthesis.cells import Cell
from steelyard.optimizers.synthesis.files import KEPT
from steelyard.programs.agent import Agent, SimulatedUser
from steelyard.programs.synthesis.pair_filter import PairFilter
from steelyard.programs.synthesis.steering import LEVELS, Steering, steering_inputs, without_steering

IDENTICAL, LEAKED = "identical", "leaked"


def rejected_by(stage: int) -> str:
    return f"judge{stage}_reject"


def better_side_broke_policy(draw: PairRecord) -> bool:
    return any(draw.preferred in (sides or ()) for sides in draw.provenance.get("broke_policy", ()))


@dataclass(frozen=True)
class Models:
    steering: ScheduledLM
    agents: Sequence[ScheduledLM]  # none, and no user, when every environment brings its own
    user: ScheduledLM | None
    judges: Sequence[ScheduledLM]


class Meter:
    """The replies that each stage used, at their price, whether they were bought now or found in the store."""

    def __init__(self, models: Models) -> None:
        lms = filter(None, (models.steering, *models.agents, models.user, *models.judges))
        self._prices = {lm.model: lm.info.price for lm in lms}
        self._usage: defaultdict[str, Usage] = defaultdict(Usage)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        with dspy.track_usage() as tracker, dspy.context(disable_history=True):
            try:
                yield
            finally:
                for model, replies in tracker.usage_data.items():
                    for reply in replies:
                        tokens = reply.get("prompt_tokens") or 0, reply.get("completion_tokens") or 0
                        price = self._prices.get(model)
                        self._usage[name].add(Usage(1, *tokens, cost=price.of(*tokens) if price else None))

    def take(self) -> dict[str, dict[str, Any]]:
        """What was used since the last time."""
        usage, self._usage = self._usage, defaultdict(Usage)
        spent = ("calls", "prompt_tokens", "completion_tokens", "cost")
        return {stage: {name: getattr(used, name) for name in spent} for stage, used in usage.items()}


@dataclass(frozen=True)
class PairGenerator:
    """A draw is one attempt at a cell's pair: its rollouts, and the filter's verdict on them."""

    models: Models
    seed: int = 0
    max_steps: int | None = None
    steering: Steering = field(default_factory=Steering)
    agent: Agent = field(default_factory=Agent)
    pair_filter: PairFilter = field(default_factory=PairFilter)
    user: SimulatedUser = field(default_factory=SimulatedUser)
    tool_chars: int | None = None

    def steer(self, cell: Cell, meter: Meter) -> dict[str, str]:
        with meter.stage("steering"), replicate(f"{self.seed}"), dspy.context(lm=self.models.steering):
            written = self.steering(**steering_inputs(cell.environment, cell.task, cell.criterion))
        return {level: written[level] for level in LEVELS}

    def draw(
        self, cell: Cell, steering: Mapping[str, str], attempt: int, meter: Meter, journal: Journal | None = None
    ) -> Iterator[PairRecord]:
        """A judged pair for each of the cell's gaps. Gaps share their rollouts. A crash raises `CallFailed`."""
        levels = [level for level in LEVELS if any(level in gap.split("-") for gap in cell.gaps)]
        with meter.stage("rollouts"), replicate(f"{self.seed}/{attempt}"), thread_pool(len(LEVELS)) as pool:
            # The scheduler limits our own calls, but a user's agent must stay within one thread for each cell.
            each = pool.map if cell.simulated else map
            played = each(lambda level: self._roll_out(cell, steering[level], attempt, journal), levels)
            episodes = dict(zip(levels, played, strict=True))
        for gap in cell.gaps:
            record = self._pair(cell, gap, attempt, steering, episodes)
            if record.provenance["filter_outcome"] == KEPT:
                record = self._filtered(record, attempt, meter)
            yield record

    def _roll_out(self, cell: Cell, instruction: str, attempt: int, journal: Journal | None) -> Episode:
        def run(agent: Speaker | None = None, user: Speaker | None = None) -> Episode:
            episode = cell.environment.run(cell.task, agent, user, instruction=instruction, max_steps=self.max_steps)
            if episode.ending == "crashed":
                raise CallFailed(f"a rollout crashed: {episode.error}")
            return episode

        self.models.steering.scheduler.raise_if_stopped()
        if cell.simulated and self.models.user:
            return run(self.agent.speaker(self.models.agents[cell.agent]), self.user.speaker(self.models.user))
        if journal is None:
            return run()
        key = digest(repr([cell.id, instruction, f"{self.seed}/{attempt}"]))
        return Episode(read_transcript(journal.once(key, lambda: chat_messages(run().messages))))

    def _pair(
        self, cell: Cell, gap: str, attempt: int, steering: Mapping[str, str], episodes: Mapping[str, Episode]
    ) -> PairRecord:
        name, environment = f"{cell.id}/{gap}/{attempt}", cell.environment
        shuffled = random.Random(f"{self.seed}/{name}").sample(gap.split("-"), 2)
        levels = dict(zip("ab", shuffled, strict=True))
        public = cell.task.description, environment.policy
        (a, a_leaked), (b, b_leaked) = (without_steering(episodes[n].messages, steering[n], public) for n in shuffled)
        outcome = LEAKED if a_leaked or b_leaked else IDENTICAL if _text(a) == _text(b) else KEPT
        models = {"steering": self.models.steering.model}
        if cell.simulated and self.models.user:
            models |= {"agent": self.models.agents[cell.agent].model, "user": self.models.user.model}
        return PairRecord(
            id=name,
            group=cell.group,
            a=a,
            b=b,
            preferred="a" if gap.endswith(levels["a"]) else "b",
            context=briefing(environment),
            criterion=cell.criterion.name,
            criterion_description=cell.criterion.description,
            domain=environment.name,
            gap=gap,
            provenance={
                "cell": cell.id,
                "task": cell.task.id,
                "task_set": environment.version,
                "attempt": attempt,
                "models": models,
                "levels": levels,
                "steering": {side: steering[level] for side, level in levels.items()},
                "endings": {side: episodes[level].ending for side, level in levels.items()},
                "filter_judges": [judge.model for judge in self.models.judges],
                "filter_outcome": outcome,
                "filter_reasons": [],
            },
        )

    def _filtered(self, record: PairRecord, attempt: int, meter: Meter) -> PairRecord:
        """A judge rejects the pair if it disagrees, or if the better side broke the policy. It never relabels."""
        outcome, choices = KEPT, []
        # The order is random, and the second judge's is the reverse, so that liking a position passes nothing.
        swapped = random.Random(f"{self.seed}/{record.id}/order").random() < 0.5
        for stage, judge in enumerate(self.models.judges, 1):
            with meter.stage(f"judge{stage}"), replicate(f"{self.seed}/{attempt}"), dspy.context(lm=judge):
                choice = self.pair_filter.choose(record, swapped := not swapped, tool_chars=self.tool_chars)
            if not record.context:  # there is no policy to break
                choice = replace(choice, broke_policy=[])
            choices.append(choice)
            if choice.side != record.preferred or record.preferred in (choice.broke_policy or ()):
                outcome = rejected_by(stage)
                break
        verdict = {
            "filter_outcome": outcome,
            "filter_reasons": [choice.reason for choice in choices],
            "filter_choices": [choice.side for choice in choices],
            "broke_policy": [choice.broke_policy for choice in choices],
        }
        return replace(record, provenance={**record.provenance, **verdict})


def _text(turns: Sequence[Message]) -> list[str]:
    """Without the ids of tool calls, which differ between runs that are otherwise the same."""
    return [str(turn) for turn in turns]
