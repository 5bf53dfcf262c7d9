"""Released functions that Steelyard no longer calls, in terms of what replaced them. Only aliases.toml leads here."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import dspy

from steelyard.core.environments.protocol import Episode
from steelyard.core.lm import devices, downloads, openai_chat
from steelyard.core.lm.backend import Call, Reply
from steelyard.core.lm.endpoints import Endpoint
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.pair_file import chat_messages
from steelyard.core.reading import ReadOptions, ratings, votes
from steelyard.core.reading.building import digest
from steelyard.core.reading.labels import Written
from steelyard.core.reading.notes import Notes
from steelyard.core.reading.transcripts import read_transcript
from steelyard.core.rows import Row
from steelyard.metric_bank.criteria import OVERALL, library
from steelyard.optimizers.agents.result import Optimization
from steelyard.optimizers.agents.subjects import prompts_of
from steelyard.optimizers.compile.failures import Outcomes
from steelyard.optimizers.compile.search import Optimizer
from steelyard.optimizers.evaluation.comparison import Comparison, compare_scored
from steelyard.optimizers.evaluation.doubts import ScoredSystem
from steelyard.optimizers.evaluation.systems import System
from steelyard.optimizers.fusion.fitting import Fusion
from steelyard.optimizers.fusion.hardening import Probes
from steelyard.optimizers.learning import estimate, paper, paper_judges, retrieve
from steelyard.optimizers.learning.assemble import Scored, fuse_candidates, metric_data
from steelyard.optimizers.learning.labelled import Labelled
from steelyard.optimizers.learning.paper_judges import RatedRows
from steelyard.optimizers.learning.plan import LearningSettings, Run
from steelyard.optimizers.learning.score_table import JudgeCall, ScoreTable
from steelyard.optimizers.synthesis.files import PairFiles
from steelyard.programs.judging.judges import Judge, Panel
from steelyard.programs.judging.prompts import Mode
from steelyard.programs.learned.metric import LearnedMetric
from steelyard.programs.learned.result import Result
from steelyard.programs.learned.storage import MetricData

Grade = Callable[[dspy.Example, dspy.Prediction], dspy.Prediction]
RULE_NAMES = ("EmptyOutput", "CopiedInput", "UnbackedSuccess")


class OpenAIChat:
    def __init__(self, model: str, api_key: str, api_base: str | None) -> None:
        self._model, self._endpoint = model, Endpoint("openai", api_base, api_key)

    async def send(self, call: Call) -> Reply:
        body = await openai_chat.post_chat(self._model, self._endpoint, call)
        return openai_chat.read_completion(body, call, self._endpoint.secrets)


class Tagged(dspy.Module):
    def __init__(self, program: dspy.Module, outcomes: Outcomes) -> None:
        super().__init__()
        self.program, self.outcomes = program, outcomes

    def forward(self, **inputs: Any) -> dspy.Prediction:
        with self.outcomes.counting():
            return dspy.Prediction(run=self.program(**inputs), prompts=list(prompts_of(self.program).values()))


class _Unsaved(Exception):
    """A journal records nothing of a call that raises."""


class Journal(PairFiles):
    def once(self, key: Sequence[str], run: Callable[[], Episode]) -> Episode:
        fresh: list[Episode] = []

        def messages() -> list[dict[str, Any]]:
            fresh.append(run())
            if fresh[0].ending == "crashed":
                raise _Unsaved
            return chat_messages(fresh[0].messages)

        with suppress(_Unsaved):
            saved = self.rollouts.once(digest(repr(list(key))), messages)
        return fresh[0] if fresh else Episode(read_transcript(saved))


def model_config(checkpoint: str) -> dict[str, Any]:
    return downloads.local_lm(checkpoint).config()


def placed(model: Any, size: int) -> Any:
    return model.eval().to(devices.device())


def flag(role: str) -> str:
    return "--" + role.replace("_", "-")


def sides_meant(places: Mapping[Written, str], mapping: ReadOptions) -> dict[Written, votes.Side]:
    return votes.sides_meant(places, Counter(list(places)), mapping, Notes())


def column_rater(labels: Sequence[str], comments: Sequence[str]) -> Callable[[Any], tuple[list[Any], str]]:
    ratings_of = ratings.column_ratings(labels, comments, None)

    def rate(record: Mapping[str, Any]) -> tuple[list[Any], str]:
        given, comment = ratings_of(record)
        return [rating.value for rating in given], comment

    return rate


def program_file(result: Optimization, arm: str) -> str:
    return "program.json" if arm == result.arms[0].name else f"program-{arm}.json"


def generate(run: Run, rows: Sequence[Row], mode: Mode, taken: set[str]) -> paper.Generated:
    return paper.generate_judges(replace(run, mode=mode), rows, taken)


def plain_seat(task: str, mode: Mode) -> JudgeCall:
    return JudgeCall(Judge(task, OVERALL, mode, row_first=bool(mode.choices)))


def example_judges(task: str, name: str, mode: Mode, teaching: RatedRows, seed: int, *, paper: bool) -> list[Judge]:
    student = Judge(task, replace(paper_judges.EXAMPLE_JUDGE, name=name), mode)
    return paper_judges.example_candidates(student, teaching, seed)


def best_judge(judges: Sequence[Judge], teaching: RatedRows, lm: ScheduledLM, *, drop_early: bool) -> Judge:
    return paper_judges.closest_to_labels(judges, teaching, lm)


def compile_with_mipro(
    judge: Judge, teaching: RatedRows, lm: ScheduledLM, proposer: ScheduledLM, seed: int, *, paper: bool
) -> Judge:
    return _compiled("mipro", judge, teaching, lm, proposer, seed)


def compile_with_gepa(judge: Judge, teaching: RatedRows, lm: ScheduledLM, proposer: ScheduledLM, seed: int) -> Judge:
    return _compiled("gepa", judge, teaching, lm, proposer, seed)


def _compiled(
    compiler: Optimizer, judge: Judge, rated: RatedRows, lm: ScheduledLM, proposer: ScheduledLM, seed: int
) -> Judge:
    run = Run(judge.task, LearningSettings(seed=seed, compiler=compiler), lm.scheduler, lm, proposer)
    return paper_judges.compiled_judge(run, judge, rated)


def fuse_table(run: Run, table: ScoreTable, probes: Probes | None = None) -> Fusion:
    return fuse_candidates(run, Scored(Labelled(table.rows, "numeric", ReadOptions()), [], table), probes)


def assemble(
    run: Run, labelled: Labelled, seats: Sequence[JudgeCall], table: ScoreTable, fusion: Fusion, usage: Usage
) -> MetricData:
    data = metric_data(run, Scored(labelled, seats, table), fusion)
    return replace(data, evaluation=replace(data.evaluation, usage=usage))


def stand_ins(run: Run, rows: Sequence[Row], mode: Mode, taken: set[str], usage: Usage) -> paper.Generated:
    made = estimate.stand_in_judges(replace(run, mode=mode), rows, "", usage)
    return replace(made, criteria=[each.named_apart(taken) for each in made.criteria])


def retrieved_stand_ins(run: Run, judges: list[paper.Generated], usage: Usage) -> list[paper.Generated]:
    usage.add(estimate.of_picking(run, paper.RANKED // 2 if run.settings.paper else retrieve.RANKED))
    return judges or [paper.Generated(criteria=list(library()[-paper.GENERAL_JUDGES :]))]


def seated(run: Run, seats: Sequence[JudgeCall], rows: Sequence[Row]) -> Usage:
    return estimate.of_judging(run, seats, rows)


def judging(run: Run, panel: Panel, rows: Sequence[Row], times: float = 1) -> Usage:
    return estimate.of_judging(run, [JudgeCall(panel)], rows).scaled(times)


def afterwards(run: Run, seats: Sequence[JudgeCall], rows: Sequence[Row]) -> Usage:
    return estimate.of_checking(run, estimate.likely_kept(seats), rows)


def compare(
    metric: LearnedMetric, a: System, b: System, results: tuple[Sequence[Result], Sequence[Result]], margin: float
) -> Comparison:
    return compare_scored(ScoredSystem(metric, a, results[0]), ScoredSystem(metric, b, results[1]), margin)
