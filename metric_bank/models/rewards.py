"""Reward models: a decoder with a small head. The heads are applied here, so no repository's own code is run."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from safetensors import safe_open

from steelyard.core.lm.downloads import Checkpoint, weight_files
from steelyard.core.rows import Row
from steelyard.metric_bank.models.network import Encoded, Network, feed_forward, load
from steelyard.metric_bank.protocol import Score

_MAX_TOKENS = 4096
_STEP_MARK = "<extra_0>"
_MATH_SYSTEM = "Please reason step by step, and put your final answer within \\boxed{}."  # as the model was trained
_LDL_HEADS = ("regression_layer.pt", "gating_layer.pt")
_LDL_LEVELS = 10


def _score_head(checkpoint: Checkpoint) -> Callable[[Any], Any]:
    weights = {}
    with checkpoint.loading():
        for file in weight_files(checkpoint.fetch()):
            with safe_open(file, framework="pt") as tensors:
                names = [name for name in list(tensors.keys()) if name.startswith("score.")]
                weights.update({name: tensors.get_tensor(name) for name in names})
        return feed_forward(weights, "score.", torch.relu)


def _plain(network: Network, text: str) -> str:
    """The text without the model's control tokens, with which it could end its own turn."""
    for token in network.tokenizer.added_tokens_decoder.values():
        if token.special or token.content == _STEP_MARK:
            text = text.replace(token.content, " ")
    return text.encode(errors="replace").decode()


def _chat(network: Network, checkpoint: Checkpoint, **turns: str) -> Encoded:
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    with checkpoint.loading():
        text = network.tokenizer.apply_chat_template(messages, tokenize=False)
    return {"input_ids": network.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]}


def _score_chats(network: Network, chats: Sequence[Encoded], read: Callable[[Any, Encoded], Score]) -> list[Score]:
    """Apply `read` to each chat's token states. A reward for a truncated answer would mislead, so none is given."""
    limit = min(_MAX_TOKENS, network.model.config.max_position_embeddings)
    fitting = [chat for chat in chats if len(chat["input_ids"]) <= limit]
    groups = (fitting[start : start + 16] for start in range(0, len(fitting), 16))
    scores = (read(states, chat) for group in groups for states, chat in zip(network.states(group), group, strict=True))
    too_long = Score(None, error=f"the row is longer than the reward model's {limit:,} tokens")
    return [next(scores) if len(chat["input_ids"]) <= limit else too_long for chat in chats]


def _score_last_token(rows: Sequence[Row], checkpoint: Checkpoint, head: Callable[[Any], Any]) -> list[Score]:
    network = load(checkpoint)
    chats = [
        _chat(network, checkpoint, user=_plain(network, row.input), assistant=_plain(network, row.output))
        for row in rows
    ]
    return _score_chats(network, chats, lambda states, _: Score(float(head(states[-1]))))


def outcome_reward(rows: Sequence[Row], checkpoint: Checkpoint) -> list[Score]:
    head = _score_head(checkpoint)
    return _score_last_token(rows, checkpoint, lambda state: head(state)[0])


def distribution_reward(rows: Sequence[Row], checkpoint: Checkpoint) -> list[Score]:
    """LDL: a distribution over ten levels for each objective, mixed by a gate, and its expected level."""
    folder = replace(checkpoint, files=_LDL_HEADS).fetch()
    with checkpoint.loading():
        saved = (torch.load(folder / name, map_location="cpu", weights_only=True) for name in _LDL_HEADS)
        levels, gate = (feed_forward(weights, "network.", torch.nn.functional.leaky_relu) for weights in saved)
    config = load(checkpoint).model.config

    def expected_level(state: Any) -> Any:
        mix = gate(state)
        if getattr(config, "softmax", False):
            mix = (mix / getattr(config, "temperature", 1.0)).softmax(dim=-1)
        return mix @ levels(state).view(-1, _LDL_LEVELS).softmax(dim=-1) @ torch.linspace(0, 1, _LDL_LEVELS)

    return _score_last_token(rows, checkpoint, expected_level)


def process_reward(rows: Sequence[Row], checkpoint: Checkpoint) -> list[Score]:
    """The probability that the weakest step is correct. Steps are paragraphs, or lines where there is only one."""
    head, network = _score_head(checkpoint), load(checkpoint)
    with checkpoint.loading():
        mark = network.tokenizer.get_vocab()[_STEP_MARK]

    def chat(row: Row) -> Encoded:
        text = _plain(network, row.output).strip()
        steps = re.split(r"\n\s*\n" if re.search(r"\n\s*\n", text) else r"\n", text)
        marked = "".join(step + _STEP_MARK for step in steps)
        return _chat(network, checkpoint, system=_MATH_SYSTEM, user=_plain(network, row.input), assistant=marked)

    def weakest_step(states: Any, chat: Encoded) -> Score:
        correct = head(states[torch.tensor(chat["input_ids"]) == mark]).softmax(dim=-1)[:, 1]
        return Score(float(correct.min()), reason=f"step {int(correct.argmin()) + 1} of {len(correct)} is the weakest")

    return _score_chats(network, [chat(row) for row in rows], weakest_step)
