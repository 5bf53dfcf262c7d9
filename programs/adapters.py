"""DSPy adapters whose unreadable replies are asked for again and kept out of the store."""

import json
from typing import Any

import dspy
import json_repair
from dspy.adapters import Prompt
from dspy.lm15 import Message
from dspy.utils.exceptions import AdapterParseError
from pydantic import TypeAdapter, ValidationError

from steelyard.core.lm.backend import Reply
from steelyard.core.lm.scheduled import accepting, without_thinking


class CheckedAdapter(dspy.Adapter):
    """Tells the scheduler which replies count as answers: those that `parse` can read."""

    def __call__(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> Any:
        with self._accepting(lm, lm_kwargs, signature, inputs):
            return super().__call__(lm, lm_kwargs, signature, demos, inputs)

    async def acall(self, lm: Any, lm_kwargs: Any, signature: Any, demos: Any, inputs: Any) -> Any:
        with self._accepting(lm, lm_kwargs, signature, inputs):
            return await super().acall(lm, lm_kwargs, signature, demos, inputs)

    def _accepting(self, lm: Any, lm_kwargs: Any, signature: Any, inputs: Any) -> Any:
        # The model is asked for other fields than were declared: ChainOfThought's `reasoning` becomes `plan`, or goes.
        asked = self._call_preprocess(lm, dict(lm_kwargs), signature, inputs)
        return accepting(lambda reply: bool(reply.tool_calls) or self.accepts(asked, reply))

    def accepts(self, signature: Any, reply: Reply) -> bool:
        try:
            self.parse(signature, without_thinking(reply.text))
        except AdapterParseError:
            return False
        return True

    def unreadable(self, signature: Any, completion: str) -> AdapterParseError:
        return AdapterParseError(type(self).__name__, signature, completion)


class OptimizerAdapter(CheckedAdapter, dspy.XMLAdapter):
    """For the prompts that DSPy's optimisers write themselves, without DSPy's hidden second call."""

    def __init__(self) -> None:
        super().__init__(use_json_adapter_fallback=False)

    format = dspy.XMLAdapter.format
    parse = dspy.XMLAdapter.parse


class StepAdapter(CheckedAdapter):
    """A short prompt for steps that write: tagged inputs in, one JSON object out.

    Each output field's `desc` is its shape, written as JSON. Inputs that hold rated text must come from
    `items.render` or `items.inert`.
    """

    def format(self, signature: Any, demos: list[dict[str, Any]], inputs: dict[str, Any]) -> Prompt:
        def question(values: Any) -> Message:
            fields = [f"<{name}>\n{values[name]}\n</{name}>" for name in signature.input_fields if name in values]
            return Message.user("\n\n".join([*fields, f"Reply with one JSON object and nothing else: {{{shape}}}"]))

        outputs = signature.output_fields
        shape = ", ".join(f'"{name}": {field.json_schema_extra["desc"]}' for name, field in outputs.items())
        messages = []
        for demo in demos:
            if answer := {name: demo[name] for name in outputs if name in demo}:
                text = json.dumps(TypeAdapter(Any).dump_python(answer, mode="json"), ensure_ascii=False)
                messages += [question(demo), Message.assistant(text)]
        return Prompt(messages=(*messages, question(inputs)), system=signature.instructions)

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        outputs = signature.output_fields
        start = min((completion.find(bracket) for bracket in "{[" if bracket in completion), default=len(completion))
        reply: Any = json_repair.loads(completion[start:])
        if isinstance(reply, list):  # several values in a row, or the one field's list without its object
            whole = [value for value in reply if isinstance(value, dict) and outputs.keys() <= value.keys()]
            reply = whole[0] if whole else {next(iter(outputs)): reply}
        try:
            return {name: _validated(reply[name], field.annotation) for name, field in outputs.items()}
        except (KeyError, TypeError, ValueError) as error:
            raise self.unreadable(signature, completion) from error


def _validated(value: Any, annotation: Any) -> Any:
    """One bad entry does not spoil a list, but a list of nothing else does."""
    adapter = TypeAdapter(annotation)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        bad = {problem["loc"][0] for problem in error.errors() if problem["loc"]}
        if not isinstance(value, list) or not bad or len(bad) == len(value):
            raise
        return adapter.validate_python([entry for index, entry in enumerate(value) if index not in bad])
