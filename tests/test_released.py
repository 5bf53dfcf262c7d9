"""Programs written against the released version keep working."""

import dis
import functools
import importlib
import inspect
import json
import random
import re
from pathlib import Path

import click
import dspy

import steelyard
from steelyard.cli import main

from scripted.exchange import chance
from scripted.learning import is_judging, judged_text, verdicts
from support import MODEL, TASK, rated, scripted_lm


def released():
    """Each module or command, with the entries that follow it."""
    text = re.sub(r"#.*", "", (Path(__file__).parent / "saved" / "released-names.txt").read_text(encoding="utf-8"))
    return {home: entries.split() for home, entries in re.findall(r"^(\S+):(.*(?:\n .*)*)", text, re.MULTILINE)}


@functools.cache
def instance_attributes(kind):
    methods = (each for base in kind.__mro__ for each in vars(base).values() if inspect.isfunction(each))
    steps = (step for method in methods for step in dis.get_instructions(inspect.unwrap(method)))
    declared = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    return declared | {step.argval for step in steps if step.opname == "STORE_ATTR"}


def takes(function, released_parameters):
    """Whether every call that fitted the released parameters still fits, and fills the same ones."""
    function = function.__init__ if inspect.isclass(function) and inspect.isfunction(function.__init__) else function
    renamed, signature = getattr(function, "renamed", {}), inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name not in ("self", "cls")]
    signature = signature.replace(parameters=parameters)
    positional, _, keywords = (re.findall(r"\w+=?", part) for part in released_parameters.partition("*"))

    def now(names):
        return [renamed.get(name.rstrip("="), name.rstrip("=")) for name in names]

    try:
        signature.bind(**dict.fromkeys(now(name for name in positional + keywords if "=" not in name)))
    except TypeError as error:
        if "positional only" not in str(error):
            return False
    try:
        bound = signature.bind(*now(positional), **{name: name for name in now(keywords)})
    except TypeError:
        return False
    return all(bound.arguments.get(name) == name for name in now(positional))


def broken(home, entries):
    module, kind = importlib.import_module(home), None
    for dot, name, parameters in (re.fullmatch(r"(\.?)(\w+)(\(.*\))?", entry).groups() for entry in entries):
        kind = kind if dot else name
        owner = getattr(module, kind, None) if dot else module
        if parameters:
            works = callable(found := getattr(owner, name, None)) and takes(found, parameters)
        else:
            works = hasattr(owner, name) or (inspect.isclass(owner) and name in instance_attributes(owner))
        if not works:
            yield f"{home.removeprefix('steelyard.')}:{f'{kind}.' if dot else ''}{name}"


def test_every_released_name_resolves_and_takes_its_released_arguments():
    modules = {home: entries for home, entries in released().items() if not home.startswith("$")}
    assert len(modules) > 150
    assert {name for home, entries in modules.items() for name in broken(home, entries)} == set()


def test_a_changed_signature_is_noticed():
    def today(first, added, second=None, *, third=None):
        pass

    assert takes(today, "(first,added,*,third=)")
    assert not any(takes(today, old) for old in ("(first)", "(added,first)", "(first,added=)", "(first,added,*,gone=)"))


def test_every_released_command_keeps_its_flags():
    commands = {home: flags for home, flags in released().items() if home.startswith("$")}
    assert "--max-cost" in commands["$learn"]
    for path, flags in commands.items():
        command = functools.reduce(lambda group, name: group.commands[name], re.findall(r"[\w-]+", path), main)
        assert set(flags) <= {flag for each in command.params if isinstance(each, click.Option) for flag in each.opts}


def test_renamed_attributes_and_keywords_reach_the_new_ones():
    from steelyard.core.lm.backend import Price
    from steelyard.optimizers.differences import Interval
    from steelyard.optimizers.shares import Difference

    assert Interval(difference=0.5, low=0, high=1).difference == Difference(0.5, 0, 1, 0.1).value == 0.5
    assert Price(2.0, 0.0, 1.0).of(1e6, 0, cached_tokens=1e6) == 1.0


def test_the_released_steps_of_learning_still_make_a_metric(provider):
    from steelyard.core.lm.usage import Usage
    from steelyard.core.reading import ReadOptions, read_table
    from steelyard.optimizers.learning import compiling, estimate
    from steelyard.optimizers.learning.assemble import Labelled, assemble, fuse_table
    from steelyard.optimizers.learning.plan import Run, Settings
    from steelyard.optimizers.learning.score_table import Seated, plain_seat, score_candidates
    from steelyard.programs.judge_prompts import STATED

    lm, rows = scripted_lm(provider), read_table(rated(30)).rows
    run, teaching = Run(TASK, Settings(), lm.scheduler, lm, lm), compiling.Teaching.of(rows[:10], 0)
    candidates = compiling.example_judges(TASK, "by_example", STATED, teaching, 0, paper=False)
    seats = [plain_seat(TASK, STATED), Seated(compiling.best_judge(candidates, teaching, lm, drop_early=True))]
    assert estimate.seated(run, seats, rows[10:]).calls == 40 and estimate.afterwards(run, seats, rows).calls
    usage = Usage()
    made = estimate.retrieved_stand_ins(run, [estimate.stand_ins(run, rows[:10], STATED, set(), usage)], usage)
    assert made[0].criteria and made[0].fitted and usage.calls > 3
    table = score_candidates(run, seats=seats, bank=[], rows=rows[10:])
    data = assemble(run, Labelled(rows, "numeric", ReadOptions()), seats, table, fuse_table(run, table), Usage())
    assert data.panels and data.evaluation.agreement.tau > 0.3


def test_the_released_journal_replays_an_episode_unless_it_crashed(tmp_path):
    from steelyard.core.environments.protocol import Episode
    from steelyard.core.rows import Message
    from steelyard.optimizers.synthesis.journal import Journal

    def once(said, **how):
        episode = Episode((Message("user", "Hi"), Message("assistant", said)), **how)
        return Journal(tmp_path / "pairs.jsonl", {}).once(["cell"], lambda: episode).messages[-1].content

    assert [once("Oops", ending="crashed"), once("Hello"), once("Again")] == ["Oops", "Hello", "Hello"]


def test_a_released_tagged_program_counts_its_runs_and_gives_its_prompts(provider):
    from steelyard.optimizers.optimization.search import Tagged
    from steelyard.optimizers.watching import Outcomes

    tagged = Tagged(dspy.Predict(dspy.Signature("question -> reply", "Be brief.")), Outcomes("runs"))
    with dspy.context(lm=scripted_lm(provider)):
        found = tagged(question="Where is it?")
    assert found.run.reply and (found.prompts, tagged.outcomes.total) == (["Be brief."], 1)


def test_a_learners_candidates_come_with_a_score_for_each_row(provider):
    learner = steelyard.Learner(TASK, MODEL, api_base=provider.url, model_seconds=0)
    _, calls, table = learner.candidates(rated(30))
    values = table.values()
    assert len(values) == 30 and not values.isna().all().any()
    assert {name for call in calls for name in call.panel.names} & set(values.columns)


def test_refinement_finds_a_trait_that_the_first_criteria_missed(provider):
    from steelyard.core.reading import read_table
    from steelyard.metric_bank.criteria import library
    from steelyard.optimizers.learning.plan import Run, Settings
    from steelyard.optimizers.learning.refine import refine
    from steelyard.programs.judge_prompts import STATED

    def script(asked):
        if not is_judging(asked):
            offered = [{"name": name, "question": f"Is the code {name}?"} for name in ("odd", "even")]
            return json.dumps({"criteria": offered})
        odd = int(re.search(r"Code (\d+)", judged_text(asked))[1]) % 2
        return json.dumps(verdicts(asked, lambda text, name: {"odd": odd, "even": 1 - odd}.get(name, chance(text))))

    codes = random.Random(0).sample(range(100, 999), 24)
    rows = [{"input": f"Question {n}?", "output": f"Code {n}.", "label": 2 + 2 * (n % 2)} for n in codes]
    provider.script, lm = script, scripted_lm(provider)
    run = Run(TASK, Settings(refine=1), lm.scheduler, lm, lm)
    refined = refine(run, library()[:1], read_table(rows).rows, STATED, set())
    assert [criterion.name for criterion in refined] == ["odd", library()[0].name]
