"""GEPA's step that writes a new prompt, made short and lenient enough for a small local model."""

from collections.abc import Mapping, Sequence
from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Message

from steelyard.programs.adapters import CheckedAdapter
from steelyard.programs.judging.items import shorten

_FIELD_CHARS = 450


class Reflect(dspy.Signature):
    """Write a better instruction for that model, in one to three sentences, so that its outputs avoid the faults in
    the feedback. It must suit any input, so mention none of these. Reply with the new instruction alone."""

    instruction: str = dspy.InputField()
    runs: str = dspy.InputField()
    new_instruction: str = dspy.OutputField()


class Reflector(dspy.Module):
    """Calls the LM of the surrounding `dspy.context`."""

    def __init__(self) -> None:
        super().__init__()
        self.reflect = dspy.Predict(Reflect, temperature=0.0, max_tokens=90)

    def forward(self, instruction: str, runs: Sequence[Mapping[str, Any]]) -> dspy.Prediction:
        """`runs` are GEPA's reflective records: inputs, outputs and feedback."""
        shown = (
            "\n".join(f"{name}: {shorten(_text(value), _FIELD_CHARS)}" for name, value in run.items()) for run in runs
        )
        with dspy.context(adapter=_PlainAdapter()):
            return self.reflect(instruction=instruction, runs="\n\n".join(shown))


def _text(value: Any) -> str:
    return "\n".join(map(str, value.values())) if isinstance(value, Mapping) else str(value)


class _PlainAdapter(CheckedAdapter):
    def format(self, signature: Any, demos: Any, inputs: Mapping[str, str]) -> Prompt:
        opening = (
            f"A model was given this instruction:\n{inputs['instruction']}\n\nHere is how it did.\n\n{inputs['runs']}"
        )
        return Prompt(messages=(Message.user(f"{opening}\n\n{signature.instructions}"),))

    def parse(self, signature: Any, completion: str) -> dict[str, str]:
        if not (text := completion.strip().strip('"“”')):
            raise self.unreadable(signature, completion)
        return {"new_instruction": text}
