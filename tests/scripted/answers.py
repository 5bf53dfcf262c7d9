"""Picks the script for a prompt. Each returns None for a prompt that is not its own."""

from scripted import agents, diagnosis, edits, generic, learning

SCRIPTS = [
    agents.synthesis,
    learning.judge,
    learning.propose,
    learning.teach,
    learning.select,
    edits.rewrite,
    diagnosis.modes,
    generic.dspy_fields,
]


def answer(asked):
    return next((reply for script in SCRIPTS if (reply := script(asked)) is not None), "Hello.")
