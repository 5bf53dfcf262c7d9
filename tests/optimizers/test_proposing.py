import json
import re
from dataclasses import replace

import pytest

import steelyard
from steelyard import InputError
from steelyard.core.reading import read_table
from steelyard.metric_bank.criteria import library
from steelyard.programs.proposing.proposers import without_near_duplicates
from steelyard.programs.proposing.rated_examples import contrasts_and_ends

from scripted.answers import answer
from scripted.learning import criteria_in, is_judging, verdicts
from support import MODEL, TASK, learn, rated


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


@pytest.mark.parametrize("compiler", ["gepa", "mipro"])
def test_an_optimiser_compiles_the_taught_judge_on_the_raters_labels(provider, compiler):
    def teachable(asked):
        untaught = (
            is_judging(asked)
            and criteria_in(asked)[:1] == ["rating"]
            and "raters would" not in asked.messages[0]["content"]
        )
        return json.dumps(verdicts(asked, lambda *_: 0.0)) if untaught else answer(asked)

    provider.script, rows = teachable, rated(36)
    metric = learn(provider, rows, compiler=compiler)
    assert metric.evaluation.correlations["rating"] > 0.4
    assert any(
        TASK in asked.text and "from 1 (worst) to 5" in asked.text
        for asked in provider.requests
        if not is_judging(asked)
    )
    labels = {row["id"]: row["label"] for row in rows}
    assert all(
        demo["scores"]["rating"] == round((labels[demo["row"]] - 1) / 6, 3) for demo in metric.data.panels[0].examples()
    )


def test_every_step_compiles_across_tasks_and_learning_uses_the_reloaded_ones(provider, tmp_path):
    def teachable(asked):
        """Its proposals and ratings are useless until its instructions have been rewritten."""
        taught = "raters would" in asked.messages[0]["content"]
        if is_judging(asked) and ("dull_" in asked.text or ("overall_quality" in asked.text and not taught)):
            return json.dumps(verdicts(asked, lambda *_: 0.0))
        return answer(asked) if taught else answer(asked).replace('"name": "', '"name": "dull ')

    provider.script = teachable
    tasks = {f"{TASK} {seed}": rated(14, seed) for seed in range(6)}
    compiled = steelyard.compile_steps(tasks, tmp_path, MODEL, rounds=3, api_base=provider.url)
    assert all(compiled[name].result.after > compiled[name].result.before for name in ("proposer", "drafter", "rater"))
    metric = learn(provider, steps=tmp_path)
    assert "meaning_kept" in metric.weights and "raters would" in metric.data.panels[0].rate.signature.instructions
    with pytest.raises(InputError, match="no compiled step"):
        learn(provider, steps=tmp_path / "absent")
