import json
import random
import re
from dataclasses import replace

import pytest

from steelyard import InputError
from steelyard.core.reading import read_table
from steelyard.metric_bank.criteria import library
from steelyard.optimizers.learning.compile_steps import LabelledTask, compile_steps
from steelyard.optimizers.learning.steps import Steps
from steelyard.programs.proposing.proposers import without_near_duplicates
from steelyard.programs.proposing.rated_examples import contrasts_and_ends

from scripted.answers import answer
from scripted.exchange import chance
from scripted.learning import between, is_judging, is_revising, judged_text, verdicts
from support import TASK, learn, rated, scripted_lm


def with_planted_trait(count):
    """Raters only care whether the ticket's number is odd, which the first criteria and the free metrics miss."""
    rows = rated(count)
    for row, number in zip(rows, random.Random(0).sample(range(100, 999), count), strict=True):
        row |= {
            "output": f"{row['output']} Code {number}.",
            "label": 2 + 2 * (number % 2) + random.Random(number).random(),
        }
    return rows


def finds_the_trait_in_mistakes(asked):
    if is_revising(asked):
        revisions = [
            {"name": "odd code", "question": "Is the code in the output odd?", "replaces": ""},
            {"name": "backwards", "question": "Is the code in the output even?", "replaces": "focus"},
        ]
        return json.dumps({"criteria": revisions})
    if not is_judging(asked):
        return answer(asked)
    odd = int(re.search(r"Code (\d+)", judged_text(asked))[1]) % 2
    return json.dumps(
        verdicts(asked, lambda text, name: {"odd_code": odd, "backwards": 1 - odd}.get(name, chance(text, name)))
    )


def test_refinement_finds_a_trait_that_the_first_round_missed_and_sees_no_evaluated_row(provider):
    provider.script, rows = finds_the_trait_in_mistakes, with_planted_trait(80)
    assert learn(provider, rows).agreement.tau < 0.2
    metric = learn(provider, rows, refine=1)
    assert metric.agreement.tau > 0.35 and next(iter(metric.weights)) == "odd_code"
    assert "odd_code" in metric.data.panels[0].names and "focus" in metric.data.panels[0].names
    assert "backwards" not in metric.evaluation.correlations, "a change that does not help is not kept"
    (revising,) = filter(is_revising, provider.requests)
    shown = {f"r{number}" for number in re.findall(r"ticket0x(\d+)", revising.text)}
    assert len(shown) == 4 and not shown & {row["id"] for row in metric.evaluation.held_out}
    assert "meaning_kept: " in between("in_use", revising.text)


def test_the_proposer_sees_better_and_worse_outputs_for_one_input_with_comments():
    rows = read_table([{**row, "comment": f"On {row['id']}"} for row in rated(20)]).rows
    better, worse, *_ = re.findall(r"<example>(.*?)</example>", contrasts_and_ends(rows), re.DOTALL)
    first, second = (rows[int(re.search(r"<comment>On r(\d+)", shown)[1])] for shown in (better, worse))
    assert first.input == second.input and first.label - second.label >= 3


def test_near_duplicates_are_merged_and_other_criteria_are_not():
    questions = {
        "simple_words": "Does the output use simple words?",
        "simpler_wording": "Are the words used in the output simple?",
        "short_sentences": "Does the output use short sentences?",
    }
    criteria = [replace(library()[0], name=name, question=question) for name, question in questions.items()]
    assert [one.name for one in without_near_duplicates(criteria)] == ["simple_words", "short_sentences"]
    assert len(without_near_duplicates(library())) >= len(library()) - 1


def test_gepa_can_compile_the_judge(provider):
    def teachable(asked):
        untaught = (
            "predicted_rating" in asked.text
            and is_judging(asked)
            and "raters would" not in asked.messages[0]["content"]
        )
        return json.dumps(verdicts(asked, lambda *_: 0.0)) if untaught else answer(asked)

    provider.script = teachable
    assert learn(provider, compiler="gepa").evaluation.correlations["predicted_rating"] > 0.4
    assert any("new_instruction" in asked.text and "and the raters 0." in asked.text for asked in provider.requests)


def test_every_step_compiles_across_tasks_and_learning_uses_the_reloaded_ones(provider, tmp_path):
    def teachable(asked):
        """Its proposals and ratings are useless until its instructions have been rewritten."""
        taught = "raters would" in asked.messages[0]["content"]
        if is_judging(asked) and ("dull_" in asked.text or ("overall_quality" in asked.text and not taught)):
            return json.dumps(verdicts(asked, lambda *_: 0.0))
        return answer(asked) if taught else answer(asked).replace('"name": "', '"name": "dull ')

    provider.script = teachable
    tasks = {str(seed): LabelledTask(f"{TASK} {seed}", read_table(rated(24, seed)).rows) for seed in range(6)}
    compiled = compile_steps(tasks, scripted_lm(provider), checked_rows=6, optimizer="gepa", rounds=3)
    assert all(compiled[name].result.after > compiled[name].result.before for name in ("proposer", "reviser", "rater"))
    Steps(**{name: each.program for name, each in compiled.items()}).save(tmp_path)
    metric = learn(provider, steps=tmp_path)
    assert "meaning_kept" in metric.weights and "raters would" in metric.data.panels[0].rate.signature.instructions
    with pytest.raises(InputError, match="no compiled step"):
        learn(provider, steps=tmp_path / "absent")
