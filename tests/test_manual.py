"""The manual's examples, run in order against the scripted provider."""

import re
import runpy
import shlex
from pathlib import Path

import click
import pandas as pd
import pytest

from steelyard.cli import main
from steelyard.core.pair_file import chat_messages

from scripted.edits import booking
from support import rated, run, unlabelled, write_jsonl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The others' examples need a cluster, a download or the user's own files, so only their flags are checked.
RUN = ["README.md", *(f"docs/{name}.md" for name in ("learning", "criteria", "daily", "optimize", "python"))]


def examples(page):
    """Each as Python source, or as the arguments of a command."""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        if language in ("python", "toml"):
            yield text if language == "python" else f"open('my-rubric/criteria.toml', 'w').write({text!r})"
        for line in re.findall(r"^(?:\$ )?steelyard (.*)", text.replace("\\\n", ""), re.MULTILINE):
            if language != "python":
                yield shlex.split(line, comments=True)


def test_the_examples_run(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    pd.DataFrame(rated(48)).rename(columns={"label": "rating"}).to_csv("ratings.csv", index=False)
    for name in ("old.csv", "new.csv"):
        pd.DataFrame(unlabelled(rated(16, seed=1))).to_csv(name, index=False)
    pd.DataFrame({"question": [f"Where is parcel {n}?" for n in range(9)]}).to_csv("questions.csv", index=False)
    write_jsonl(tmp_path / "logs.jsonl", [{"messages": chat_messages(booking(n))} for n in range(2)])
    Path("mine.py").write_text(
        "def reply(prompt, example):\n    return f'Sorry. {len(prompt)} ' + example['question']\n"
    )
    for example in (example for name in RUN for example in examples(ROOT / name)):
        if isinstance(example, str):
            exec(example, names := {})
            for name in filter(lambda name: name.startswith("test_"), list(names)):
                names[name]()
        elif example[0] == "label":  # it waits for a person; test_pages.py drives it
            write_jsonl(tmp_path / "labels.jsonl", rated(30))
        else:
            result = run(*example)
            assert result.exit_code == 0, (example, result.stderr)
    assert all(
        Path(made).exists() for made in ("scores.csv", "audit/audit.html", "comparison.md", "optimized/program.json")
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_exist(page):
    for arguments in (example for example in examples(page) if isinstance(example, list)):
        command = main
        while isinstance(command, click.Group) and arguments[0] in command.commands:
            command, arguments = command.commands[arguments[0]], [*arguments[1:]] or ["--json"]
        command.make_context("steelyard", arguments)
    for target in re.findall(r"\]\(([\w/.-]+)[#)]", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists()


def test_the_command_reference_is_current():
    script = runpy.run_path(str(ROOT / "docs" / "command_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["reference"](), "run docs/command_reference.py"
