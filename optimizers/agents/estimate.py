"""What an optimisation would spend. No one knows how long its runs are, so the answer is a range."""

from collections.abc import Mapping

from steelyard.core.environments.protocol import Environment
from steelyard.core.lm.backend import estimate_tokens
from steelyard.core.lm.scheduled import ScheduledLM
from steelyard.core.lm.usage import Usage
from steelyard.core.rows import Row
from steelyard.optimizers.agents.subjects import REFLECTED_CHARS, Subject, prompts_of
from steelyard.optimizers.compile.gepa import MINIBATCH
from steelyard.optimizers.synthesis.estimate import PROMPT_TOKENS, cases, episode, steps_taken
from steelyard.programs.learned.metric import LearnedMetric

_LONGEST_PROMPT_TOKENS = 800  # GEPA's prompts grow


def spending(
    subject: Subject,
    environment: Environment | None,
    lms: Mapping[str, ScheduledLM],
    metric: LearnedMetric | None,
    searching: int,
    testing: int,
    rewarded: int,
    checked: int = 0,
    minibatch: int = MINIBATCH,
) -> tuple[Usage, Usage]:
    """The counts are of rollouts, and `checked` of pairs. Calls that the user's own function makes are not included."""
    asked = estimate_tokens(str(subject.train[0].inputs().toDict()))
    totals = []
    for case, prompt_tokens in zip(cases(1), (0, _LONGEST_PROMPT_TOKENS), strict=True):
        total, run_tokens = Usage(), asked + 2 * case.reply_tokens
        if environment:
            steps = steps_taken(environment, case, None)
            run_tokens = steps * case.step_tokens
            total.add(episode(environment, environment.tasks[0], lms["agent"], lms["user"], case, steps))
        elif "agent" in lms:
            for prompt in prompts_of(subject.program).values():
                size = PROMPT_TOKENS + asked + max(estimate_tokens(prompt), prompt_tokens)
                total.add(Usage.of_call(size, 2 * case.reply_tokens, lms["agent"].info.price))
        total = total.scaled(searching + testing)
        if metric:
            total.add(metric.estimate([Row(output="four" * run_tokens)]).scaled(rewarded))
        # A proposal costs two minibatches, and a pass over the validation examples if it wins them.
        proposals = searching // (2 * minibatch + (0 if prompt_tokens else len(subject.validation)))
        runs = minibatch * (PROMPT_TOKENS + min(run_tokens, REFLECTED_CHARS // 4))
        shown = 2 * PROMPT_TOKENS + estimate_tokens(subject.policy) + prompt_tokens + runs
        total.add(Usage.of_call(shown, max(100, prompt_tokens), lms["reflection"].info.price, proposals))
        if "check" in lms:
            shown = PROMPT_TOKENS + estimate_tokens(subject.policy) + 2 * run_tokens
            total.add(Usage.of_call(shown, case.reply_tokens, lms["check"].info.price, 2 * checked))
        totals.append(total)
    return totals[0], totals[1]
