"""Writing a new prompt for GEPA: a step that a small local model can manage, and the rule for placeholders."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import dspy
from dspy.adapters import Prompt
from dspy.lm15 import Message

from steelyard.programs.adapters import CheckedAdapter
from steelyard.programs.judging.items import shorten

_FIELD_CHARS = 450
_PLACEHOLDER = re.compile(r"\{\{ *[\w.]+ *\}\}|\$?\{[\w.\[\]]*(?:![rsa])?(?::[^{}\s]*)?\}")  # {{ a }}, {a}, ${a}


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


def placeholders(prompt: str) -> list[str]:
    return list(dict.fromkeys(_PLACEHOLDER.findall(prompt)))


def placeholder_rule(prompt: str) -> str:
    """What to tell the model that rewrites `prompt`."""
    if not (found := placeholders(prompt)):
        return ""
    return f"The instruction is a template for code to fill. Keep {', '.join(found)} exactly, and use no other braces."


def with_placeholders_of(original: str, rewritten: str) -> str:
    """`rewritten` with the original's placeholders and no others, so that the code which fills them still works."""
    if not (wanted := placeholders(original)):
        return rewritten
    rewritten = _PLACEHOLDER.sub(lambda found: found[0] if found[0] in wanted else found[0].strip("${ }"), rewritten)
    for line in original.splitlines():
        if set(placeholders(line)) - set(placeholders(rewritten)):
            rewritten += f"\n{line}"
    return rewritten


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
