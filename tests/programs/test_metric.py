import asyncio
import hashlib
import json
import shutil
from pathlib import Path

import dspy
import pytest

import steelyard
from steelyard import InputError, SteelyardError

from scripted.answers import answer
from scripted.exchange import Refusal
from scripted.learning import criteria_in, judged_text
from support import loaded_by, rated, write_jsonl

SAVED = Path(__file__).parents[1] / "saved" / "metric-1"
GOOD = {"input": "Where is it?", "output": "Sorry, we will send the parcel on monday, thanks."}
BAD = {"input": "Where is it?", "output": "Whatever, the stupid parcel never left the depot."}


@pytest.fixture
def folder(tmp_path, provider):
    """The saved example, with this test's provider as the endpoint that it names."""
    copy = shutil.copytree(SAVED, tmp_path / "metric")
    saved = json.loads((copy / "metric.json").read_text())
    saved["judge"]["endpoint"] = provider.url
    (copy / "metric.json").write_text(json.dumps(saved))
    return copy


def test_format_1_opens_whole_and_scores_as_it_did(folder, tmp_path):
    metric = steelyard.load(folder)
    expected = json.loads((SAVED / "expected.json").read_text())
    assert [metric(**row).score for row in (GOOD, BAD)] == pytest.approx(expected)
    metric.save(tmp_path / "again")
    before, after = (json.loads((path / "metric.json").read_text()) for path in (folder, tmp_path / "again"))
    assert holds(after, {**before, "format_version": 2})
    assert [steelyard.load(tmp_path / "again")(**row).score for row in (GOOD, BAD)] == pytest.approx(expected)


def holds(new, old):
    """Whether everything in `old` is in `new`."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old


def test_format_1_sends_the_prompts_that_it_was_released_with(folder, provider):
    steelyard.load(folder)(**GOOD)
    sent = sorted(json.dumps([asked.body["messages"]]) for asked in provider.requests)
    assert hashlib.sha256("".join(sent).encode()).hexdigest()[:16] == (SAVED / "prompts.sha256").read_text().strip()


def test_format_2_opens_whole_and_scores_as_it_did(provider, tmp_path):
    saved = SAVED.with_name("metric-2")
    metric = steelyard.load(saved, api_base=provider.url)
    assert [metric(**row).score for row in (GOOD, BAD)] == pytest.approx(
        json.loads((saved / "expected.json").read_text())
    )
    assert (
        metric(**BAD).failed == ["no_insults"] and metric.guidelines and not metric.stale and not metric.unapplied_edits
    )
    metric.save(tmp_path)
    assert holds(*(json.loads((path / "metric.json").read_text()) for path in (tmp_path, saved)))


def test_a_score_is_the_baseline_plus_its_parts_with_a_reason(folder):
    metric = steelyard.load(folder)
    good, bad = metric(**GOOD), asyncio.run(metric.acall(**BAD))
    assert 1 < bad.score < metric.baseline < good.score < 7
    assert good.parts.keys() == metric.weights.keys()
    assert good.score == pytest.approx(metric.baseline + sum(good.parts.values()))
    assert "Scripted remark" in good.reason


def test_a_score_does_not_depend_on_its_batch_and_odd_text_is_scored(folder):
    metric = steelyard.load(folder)
    rows = [GOOD, *({"input": "Hi", "output": text} for text in ("", "NA", "null", "你好，世界。")), BAD]
    together = metric.score(rows)
    assert together["score"].notna().all()
    assert together["score"].tolist() == pytest.approx([metric(**row).score for row in rows])


def test_a_transcript_takes_the_same_path(folder):
    messages = [{"role": "user", "content": GOOD["input"]}, {"role": "assistant", "content": GOOD["output"]}]
    assert steelyard.load(folder)(messages=messages).score > 4


def test_a_failure_never_becomes_a_score(folder, provider):
    provider.script = lambda asked: "Pass." if "stupid" in judged_text(asked) else answer(asked)
    good, bad = steelyard.load(folder).score([GOOD, BAD]).to_dict("records")
    assert good["score"] > 4 and bad["score"] != bad["score"]
    assert "Pass." in bad["error"] and set(bad["parts"].values()) == {None}


def test_a_metric_is_scored_in_the_panels_it_was_fitted_in(folder, provider):
    metric = steelyard.load(folder)
    metric(**GOOD)
    assert sorted(map(criteria_in, provider.requests)) == sorted(panel.names for panel in metric.data.panels)


def test_the_key_goes_only_to_an_endpoint_that_the_user_gave(folder, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-the-users-own")
    provider.script = lambda asked: answer(asked) if "users-own" in str(asked.headers) else Refusal(401, "No key")
    for named in (None, "openai/scripted"):
        with pytest.raises(SteelyardError, match=f"{provider.url}.*`api_base`"):
            steelyard.load(folder, named)(**GOOD)
    assert not any("users-own" in str(asked.headers) for asked in provider.requests)
    assert steelyard.load(folder, api_base=provider.url)(**GOOD).score > 4


def test_a_metric_works_again_after_a_failure(folder, provider):
    metric = steelyard.load(folder)
    provider.script = lambda asked: Refusal(429, "No money", "insufficient_quota")
    with pytest.raises(SteelyardError, match="quota"):
        metric(**GOOD)
    provider.script = answer
    assert metric(**GOOD).score > 4


def test_another_judge_needs_a_refit_or_the_flag(folder, provider):
    with pytest.raises(InputError, match=r"steelyard refit.*`allow_other_judge`"):
        steelyard.load(folder, "anthropic/claude-x", api_base=provider.origin)
    other = steelyard.load(folder, "anthropic/claude-x", api_base=provider.origin, allow_other_judge=True)
    assert other(**GOOD).score > other(**BAD).score
    assert "to 100 (best" in provider.requests[-1].text


def test_saving_says_which_rows_it_holds(folder, tmp_path, caplog):
    metric = steelyard.load(folder)
    metric.save(tmp_path / "again")
    held = [row["id"] for row in rated(80) if row["output"] in (tmp_path / "again" / "metric.json").read_text()]
    assert held and sorted(held) == metric.data.example_rows()
    assert ", ".join(sorted(held)) in caplog.text


def test_an_optimiser_leaves_alone_the_judges_of_a_metric_inside_its_program(folder):
    program = dspy.Module()
    program.write, program.metric = dspy.Predict("question -> reply"), steelyard.load(folder)
    before = [panel.dump_state() for panel in program.metric.data.panels]
    examples = [dspy.Example(question="Where is it?", reply="In the van.").with_inputs("question")]
    compiled = dspy.LabeledFewShot(k=1).compile(program, trainset=examples)
    assert compiled.write.demos == examples
    assert [name for name, _ in compiled.named_predictors()] == ["write"]
    for metric in (program.metric, compiled.metric):
        assert [panel.dump_state() for panel in metric.data.panels] == before


def test_scoring_with_a_hosted_judge_imports_no_torch(folder, provider, tmp_path):
    rows = write_jsonl(tmp_path / "rows.jsonl", [GOOD, BAD])
    arguments = ["score", str(folder), str(rows), "--api-base", provider.url, "--out", str(tmp_path / "scores.csv")]
    loaded = loaded_by(f"from steelyard.cli import main; main({arguments}, standalone_mode=False)")
    assert provider.stats["calls"] >= 2 and "dspy" in loaded
    assert not loaded & {"torch", "transformers"}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: text.replace('"weights"', '"wheats"'), "'weights' is missing"),
        (lambda text: text.replace('"groups": ', '"groups": -0.5', 1), r"\(agreement.groups: [^\n]*\)\. Restore"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 99', 1), "Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_explained(folder, damage, message):
    (folder / "metric.json").write_text(damage((folder / "metric.json").read_text()))
    with pytest.raises(InputError, match=message):
        steelyard.load(folder)
