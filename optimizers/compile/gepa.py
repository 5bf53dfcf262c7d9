"""One GEPA search."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.optimizers.compile.failures import Outcomes, Watched, WatchedAdapter
from steelyard.optimizers.compile.quiet import audible, quiet_optimizer
from steelyard.optimizers.compile.setbacks import Setbacks
from steelyard.programs.proposing.reflection import Reflector, placeholder_rule, with_placeholders_of

FeedbackMetric = Callable[[dspy.Example, dspy.Prediction], dspy.Prediction]  # with `score` in 0-1 and `feedback`
Records = Sequence[Mapping[str, Any]]  # GEPA's account of each run: "Inputs", "Generated Outputs" and "Feedback"

MINIBATCH = 3
FEWEST_PROPOSALS = 2


@dataclass(frozen=True)
class Search:
    program: dspy.Module
    curve: list[tuple[int, float]]  # rollouts so far, and the best mean reward on the validation examples
    rollouts: int
    failed: int
    proposals: int  # new prompts that were written

    @property
    def was_real(self) -> bool:
        return self.proposals >= FEWEST_PROPOSALS


def run_gepa(
    program: dspy.Module,
    train: list[dspy.Example],
    validation: list[dspy.Example],
    metric: FeedbackMetric,
    writer: ScheduledLM,
    rollouts: int,
    threads: int,
    seed: int,
    *,
    minibatch: int = MINIBATCH,
    advice: str = "",
    progress: Callable[[int], object] = lambda rollouts: None,
) -> Search:
    """The best copy of `program`, which runs on the LM of the surrounding `dspy.context`.

    `writer` writes the new prompts, and is told `advice`. GEPA keeps no checkpoint here: it is seeded, so a rerun
    takes the same path and the store answers along it.
    """
    runs, proposals = Outcomes("runs of the program"), Outcomes("requests for a new prompt")
    setbacks = Setbacks()

    def graded(gold: Any, pred: Any, trace: Any = None, pred_name: Any = None, pred_trace: Any = None) -> Any:
        with runs.counting(attempts=0), audible(), dspy.context(trace=None):
            progress(min(runs.total, rollouts))
            return metric(gold, pred)

    def hopeless(state: Any) -> bool:
        return bool(writer.scheduler.stopped or runs.is_hopeless() or proposals.is_hopeless())

    gepa = dspy.GEPA(
        graded,
        max_metric_calls=rollouts,
        reflection_minibatch_size=minibatch,
        reflection_lm=writer,
        instruction_proposer=instruction_proposer(writer, proposals, advice, setbacks),
        num_threads=threads,
        track_stats=True,
        seed=seed,
        gepa_kwargs={"stop_callbacks": [hopeless], "callbacks": [setbacks]},
    )
    try:
        with quiet_optimizer():
            best = gepa.compile(Watched(program.deepcopy(), runs), trainset=train, valset=validation)
    finally:
        writer.scheduler.raise_if_stopped()
        runs.check()
        proposals.check()
    written = proposals.total - len(proposals.failures)
    return Search(best.program, _curve(best.detailed_results, runs.total), runs.total, len(runs.failures), written)


def instruction_proposer(
    writer: ScheduledLM, proposals: Outcomes, advice: str = "", setbacks: Setbacks | None = None
) -> Any:
    from dspy.teleprompt.gepa.instruction_proposal import InstructionProposer

    def rewritten(name: str, instruction: str, records: Records) -> str:
        # DSPy's proposer asks for a long reply in a strict format, which a small local model seldom finishes.
        if writer.info.kind == "local-chat":
            with proposals.counting():
                return str(Reflector()(instruction, records).new_instruction)
        earlier = setbacks.told(name, instruction) if setbacks else ""
        rules = "\n\n".join(filter(None, [advice, placeholder_rule(instruction), earlier]))
        proposer = InstructionProposer(additional_instructions=rules, adapter=WatchedAdapter(proposals))
        return str(proposer({"": instruction}, {"": records}, [""])[""])

    def propose(
        candidate: dict[str, str], reflective_dataset: Mapping[str, Records], components_to_update: list[str]
    ) -> dict[str, str]:
        return {
            name: with_placeholders_of(
                candidate[name], rewritten(name, candidate[name], _said_once(reflective_dataset[name]))
            )
            for name in components_to_update
            if name in reflective_dataset
        }

    return propose


def _said_once(records: Records) -> Records:
    """Without the opening paragraphs of feedback, such as the task, that only repeat those of the first record."""
    first, shortened = records[0]["Feedback"].split("\n\n"), [records[0]]
    for record in records[1:]:
        paragraphs = record["Feedback"].split("\n\n")
        shared = 0
        while shared < min(len(first), len(paragraphs)) - 1 and paragraphs[shared] == first[shared]:
            shared += 1
        shortened.append({**record, "Feedback": "\n\n".join(paragraphs[shared:])})
    return shortened


def _curve(found: Any, rollouts: int) -> list[tuple[int, float]]:
    curve: list[tuple[int, float]] = []
    for spent, score in zip(found.discovery_eval_counts, found.val_aggregate_scores, strict=True):
        if not curve or score > curve[-1][1]:
            curve += [(spent, earlier) for _, earlier in curve[-1:]] + [(spent, score)]
    return [*curve, (max(rollouts, curve[-1][0]), curve[-1][1])]
