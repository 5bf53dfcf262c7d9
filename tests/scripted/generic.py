"""A reply to any prompt from DSPy's own adapters, such as those of its optimisers."""

import json
import re

from scripted.exchange import chance


def output_fields(asked):
    """Each field that the prompt asks for, with its type."""
    listing = asked.text.partition("Your output fields are:")[2].split("All interactions will be structured")[0]
    return dict(re.findall(r"\d+\. `(\w+)` \((.*?)\)", listing))


def dspy_fields(asked, **known):
    if not (fields := output_fields(asked)):
        return None
    values = {name: known.get(name, _value(asked, name, kind)) for name, kind in fields.items()}
    if "JSON object" in asked.messages[-1]["content"][-400:]:
        return json.dumps(values)
    texts = {name: value if isinstance(value, str) else json.dumps(value) for name, value in values.items()}
    if "[[ ## completed ## ]]" in asked.text:
        return "".join(f"[[ ## {name} ## ]]\n{text}\n\n" for name, text in texts.items()) + "[[ ## completed ## ]]"
    return "\n\n".join(f"<{name}>\n{text}\n</{name}>" for name, text in texts.items())


def _value(asked, name, kind):
    draw = chance(asked.text, name)
    if kind in ("int", "float"):
        return 1 + int(5 * draw)
    if kind.startswith("Literal"):
        choices = re.findall(r"'([^']*)'", kind)
        return choices[int(len(choices) * draw)]
    if kind == "bool":
        return draw < 0.5
    if kind.lower().startswith("list"):
        return [f"Scripted {name} {number}" for number in range(1, 6)]
    return f"Scripted {name.replace('_', ' ')} {int(1000 * draw)}: rate the item as its raters would."
