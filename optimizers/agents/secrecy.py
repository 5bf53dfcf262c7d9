"""Keeping the prompt under optimisation from the reward's judges, without making it pay to repeat it."""

from collections.abc import Sequence
from dataclasses import replace

import dspy

from steelyard.core.rows import Message, Row
from steelyard.metric_bank.text import share, words
from steelyard.programs.learned.reward import Reward
from steelyard.programs.quotations import Quotations

LEAST_SECRET_WORDS = 4  # a shorter prompt could turn up in an output by accident


def blind_reward(reward: Reward, row: Row, prompts: Sequence[str], public: Sequence[str]) -> dspy.Prediction:
    """The reward for the row without its quotations of `prompts`, less the share of the output that they made up."""
    shown = row
    for prompt in prompts:
        if len(words(prompt)) >= LEAST_SECRET_WORDS:
            shown = _without(shown, Quotations(prompt, public))
    rewarded = reward.of_row(shown)
    rewarded.judged = shown
    if (hidden := share(_words_said(row) - _words_said(shown), _words_said(row))) > 0:
        rewarded.score *= 1 - hidden
        rewarded.feedback += f"\n\n{hidden:.0%} of the output repeated the instruction, and earned nothing."
    return rewarded


def _without(row: Row, quotations: Quotations) -> Row:
    def cleaned(turn: Message) -> Message:
        calls = tuple(replace(c, arguments={}) if quotations.found_in(str(c)) else c for c in turn.tool_calls)
        return replace(turn, content=quotations.cut_from(turn.content), tool_calls=calls)

    if row.messages:
        return Row.from_messages([cleaned(turn) for turn in row.messages], context=row.context)
    return replace(row, output=quotations.cut_from(row.output))


def _words_said(row: Row) -> int:
    said = [text for turn in row.messages if turn.role == "assistant" for text in (turn.content, *turn.tool_calls)]
    return sum(len(words(str(text))) for text in said or [row.output])
