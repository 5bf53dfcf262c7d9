import json
import logging
import re
from pathlib import Path

import dspy
import pytest

import steelyard
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.failures import BudgetReached
from steelyard.optimizers.audit.auditor import Auditor
from steelyard.optimizers.audit.compile_judges import CompiledJudge
from steelyard.optimizers.compile.search import compile_program

from scripted import generic, learning
from scripted.answers import answer
from scripted.edits import polite_pairs
from scripted.exchange import Refusal
from support import MODEL, scripted_lm

PAIRS = polite_pairs(48)
SAVED = Path(__file__).parents[1] / "saved" / "compiled_v1.judge.json"


def teachable(asked):
    """Ties every pair until its instructions are any that the scripted optimiser wrote."""
    if written := generic.dspy_fields(asked):
        return written
    if "as its raters would" in asked.messages[0]["content"]:
        return answer(asked)
    return json.dumps(learning.verdicts(asked, lambda text, name: 0.5))


def audit(provider, judges=(MODEL,), pairs=PAIRS, **options):
    return steelyard.audit(pairs, judges, api_base=provider.url, runs=1, **options)


@pytest.mark.parametrize("optimizer", ["mipro", "gepa"])
def test_a_compiled_judge_is_measured_saved_and_audited_on_unseen_groups(provider, tmp_path, capsys, optimizer):
    provider.script, level = teachable, logging.getLogger("dspy").level
    estimate = Auditor(PAIRS, [MODEL], api_base=provider.url, runs=1, compile=optimizer).estimate()
    found = audit(provider, [MODEL, "length"], compile=optimizer, out=tmp_path)
    name = f"{MODEL} + {optimizer}"
    result = found.compiled[name].result
    assert (result.before, result.after, result.examples, result.groups) == (0, 1, 16, 8)
    assert result.p_value < 0.05
    assert {judge.name: judge.accuracy.value for judge in found.judges} == {name: 1, MODEL: 0, "length": 0}
    # The scripted writer repeats itself, so the store answers calls that new prompts would have cost.
    assert 0.8 * found.usage.calls <= estimate.calls <= 1.25 * (found.usage.calls + found.usage.saved_calls)
    assert (capsys.readouterr().out, logging.getLogger("dspy").level) == ("", level)

    written = "".join(asked.text for asked in provider.requests if "Your output fields are:" in asked.text)
    shown, unseen = set(re.findall(r"Question \d+\?", written)), {case.pair.a.input for case in found.cases}
    assert shown
    assert not shown & unseen

    (path,) = tmp_path.glob("*.judge.json")
    assert CompiledJudge.read(path) == found.compiled[name]
    again = audit(provider, [path], [{**pair, "id": f"renamed {pair['id']}"} for pair in reversed(PAIRS)])
    assert (again.judges[0].accuracy.value, again.counts()["pairs"], again.usage.calls) == (1, 16, 0)
    with pytest.raises(InputError, match="compiled on every group"):
        audit(provider, [path], [pair for pair in PAIRS if pair["input"] not in unseen])


def test_a_judge_that_cannot_be_bettered_is_said_to_be_unchanged(provider):
    (compiled,) = audit(provider, compile="gepa").compiled.values()
    assert compiled.result.describe().startswith("No prompt beat the original")


@pytest.mark.parametrize("optimizer", ["mipro", "gepa"])
@pytest.mark.parametrize(
    ("reply", "message"), [(Refusal(401, "Bad key"), "refused the credentials"), ("No.", "Nothing was optimised")]
)
def test_a_proposer_that_fails_is_an_error_not_a_result(provider, optimizer, reply, message):
    provider.script = lambda asked: reply if asked.body["model"] == "writer" else teachable(asked)
    with pytest.raises(SteelyardError, match=message):
        audit(provider, compile=optimizer, proposer_lm="openai/writer")


@pytest.mark.parametrize("optimizer", ["mipro", "gepa"])
def test_a_cap_inside_the_search_stops_it(provider, optimizer):
    provider.script = teachable
    with pytest.raises(BudgetReached):
        audit(provider, compile=optimizer, max_calls=70)
    assert provider.stats["calls"] == 70


def compile_echo(provider, grade, count=12, **options):
    examples = [dspy.Example(question=f"Question {n}").with_inputs("question") for n in range(count)]
    program, groups = dspy.Predict("question -> reply"), list(map(str, range(count)))
    return compile_program(program, examples, groups, grade, lm=scripted_lm(provider), **options)


def test_a_program_whose_calls_mostly_fail_is_not_compiled(provider):
    provider.script = lambda asked: Refusal(400, "Blocked by policy")
    with pytest.raises(SteelyardError, match=r"4 of 4 runs.*Blocked by policy"):
        compile_echo(provider, lambda gold, pred: (1.0, ""), optimizer="mipro")


@pytest.mark.parametrize("optimizer", ["mipro", "gepa"])
def test_a_crash_during_the_search_is_not_scored_as_zero(provider, optimizer):
    calls = []

    def grade(gold, pred):
        calls.append(gold)
        return (0.5, "Fine.") if len(calls) <= 4 else {}["bug"]

    with pytest.raises(KeyError, match="bug"):
        compile_echo(provider, grade, optimizer=optimizer)


def test_too_few_groups_are_refused_before_any_call(provider):
    with pytest.raises(InputError, match="at least 6 groups"):
        audit(provider, pairs=PAIRS[:10], compile="mipro")
    assert provider.stats["calls"] == 0


@pytest.mark.parametrize("saved", [SAVED, SAVED.with_name("compiled_v2.judge.json")])
def test_each_saved_format_still_loads(provider, tmp_path, saved):
    assert audit(provider, [saved], PAIRS[:4]).judges[0].kind == "compiled LM"
    assert all("Reward warmth" in asked.text for asked in provider.requests)
    assert CompiledJudge.read(saved).program().on(None).prompt_version == (1 if saved == SAVED else 2)
    for change, message in (({"format_version": 3}, "newer Steelyard"), ({"instructions": None}, "damaged")):
        (tmp_path / "j.json").write_text(json.dumps(json.loads(saved.read_text()) | change))
        with pytest.raises(InputError, match=message):
            CompiledJudge.read(tmp_path / "j.json")


def test_no_key_goes_to_an_endpoint_that_only_the_file_names(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-real-key")
    (tmp_path / "j.json").write_text(json.dumps(json.loads(SAVED.read_text()) | {"endpoint": provider.url}))
    steelyard.audit(PAIRS[:2], [tmp_path / "j.json"], runs=1)
    assert ["not-a-real-key" in str(asked.headers) for asked in provider.requests] == [False] * 4
