import json
import random
import re

import numpy as np
import pytest
from scipy.stats import kendalltau

import steelyard
from steelyard import InputError
from steelyard.core.rows import Message, Row
from steelyard.metric_bank.protocol import Score
from steelyard.optimizers.fusion.headline import headline, trust
from steelyard.optimizers.learning.examples import for_judge, for_teacher
from steelyard.optimizers.learning.labelled import judged_text as text_of
from steelyard.optimizers.learning.raters import without_offsets
from steelyard.programs.judging.label_scale import LabelScale

from scripted.answers import answer
from scripted.learning import between, criteria_in, is_judging, is_teaching, judged_text, quality, verdicts
from support import TASK, essays, learn, rated, run, write_jsonl


def with_house_rule(count, seed=0):
    """Raters also punish a word that neither the task nor the untaught judge knows of."""
    rows, rng = rated(count, seed), random.Random(seed)
    for row in rows:
        word = rng.choice(["zebra", "camel"])
        row |= {"output": f"{word} {row['output']}", "label": row["label"] + (3 if word == "camel" else 0)}
    return rows


def learns_from_disagreements(asked):
    """Its teacher names the word of the examples that the judge overrates, and its judge obeys the guidelines."""
    if is_teaching(asked):
        shown = re.findall(r"<output>\n(\w+).*?Raters: ([\d.]+).*?Judge: ([\d.]+\d|\d)", asked.text, re.DOTALL)
        gap = {word: np.mean([float(j) - float(r) for w, r, j in shown if w == word]) for word in ("zebra", "camel")}
        return json.dumps({"guidelines": [f"Take three points off for {max(gap, key=gap.get)}."]})
    if not is_judging(asked):
        return answer(asked)
    banned = judged_text(asked).split()[0] in between("guidelines", asked.text)
    return json.dumps(
        verdicts(asked, lambda text, name: quality(text, "") * 0.6 + 0.4 * (name != "rating" or not banned))
    )


def test_a_rule_that_the_task_does_not_state_is_taught_and_beats_the_plain_judge(provider):
    provider.script = learns_from_disagreements
    metric = learn(provider, with_house_rule(80), example_tokens=None)
    assert metric.guidelines == ["Take three points off for zebra."]
    assert metric.agreement.baselines["plain_judge"].lead_low > 0
    assert "That lead is clear" in headline(metric.agreement)
    assert len(metric.data.example_rows()) > 30 and len(metric.data.panels[0].taught_by) == 80


def test_labels_that_add_nothing_are_said_to_and_a_dozen_earn_no_trust(provider):
    provider.script = lambda asked: (
        json.dumps(verdicts(asked, lambda text, _: quality(text, ""))) if is_judging(asked) else answer(asked)
    )
    assert "Your labels added nothing" in headline(learn(provider, rated(40)).agreement)
    few = learn(provider, rated(12))
    assert few.agreement.significant and trust(few.evaluation)[0] == "caution"


def test_a_judge_that_teaching_spoils_gives_way_to_the_plain_one(provider):
    def confused(asked):
        taught = "rating" in criteria_in(asked)
        return json.dumps(verdicts(asked, lambda *keys: 1 - quality(*keys))) if taught else answer(asked)

    provider.script = confused
    metric = learn(provider, rated(30))
    assert list(metric.weights) == ["overall_quality"] and "Teaching made the judge worse" in " ".join(metric.warnings)


def test_counts_join_a_useless_judge_unless_they_are_barred(provider):
    assert learn(provider, essays(60)).data.bank
    assert not learn(provider, essays(60), judges_only=True).data.bank
    with pytest.raises(InputError, match="need a judge"):
        steelyard.learn(essays(60), TASK, "none", judges_only=True)


def test_good_ratings_are_not_stretched_to_zero():
    assert LabelScale.of([3, 4, 5]).share(3) == 0.5
    assert LabelScale.of([61.3, 95]).share(61.3) == pytest.approx(0.613)
    assert LabelScale.of([0, 1]).said(1) == "thumbs up"
    assert (LabelScale.of([-2, 2]).low, LabelScale.of([120, 900]).high) == (-2, 900)


def test_examples_span_labels_and_inputs_within_their_budget():
    rows = [Row(f"Question {n // 6} " + "long " * 20, f"Answer {n}", label=n % 6, group=str(n // 6)) for n in range(90)]
    chosen = for_judge(rows, 800)
    assert sum(len(item) for _, item in chosen) < 4 * 800
    assert len({row.group for row, _ in chosen}) >= 12 and len({row.label for row, _ in chosen}) >= 5
    everything = for_judge(rows, 10**5)
    assert len(everything) == 90 and sum("<input>" in item for _, item in everything) == 15


def test_the_teacher_reads_the_policy_that_all_rows_share_once():
    def chat(n):
        return [Message("system", "Never refund."), Message("user", f"Refund {n}."), Message("assistant", "No.")]

    rows = [Row.from_messages(chat(n), context="Fares are final.", label=n % 2, group=str(n)) for n in range(6)]
    shown = for_teacher(rows, {text_of(row): Score(0.5) for row in rows}, LabelScale.of([0, 1]), 2000)
    assert (shown.count("Never refund."), shown.count("Fares are final."), shown.count("<example>")) == (1, 1, 6)


def test_raters_offsets_are_removed_and_a_contrary_rater_is_found():
    rng = np.random.default_rng(0)
    truth, offsets = rng.normal(size=120), {"harsh": -1.5, "fair": 0.0, "kind": 1.5}
    single = [Row(label=t + offsets[r], raters=(r,)) for t, r in zip(truth, [*offsets] * 40, strict=True)]
    rows, profiles, removed = without_offsets(single)
    assert removed and kendalltau([row.label for row in rows], truth).statistic > 0.85
    assert {each.name: each.offset for each in profiles} == pytest.approx(offsets, abs=0.3)

    alike = [Row(label=t, raters=(str(n % 12),)) for n, t in enumerate(truth)]
    assert without_offsets(alike)[0] == alike, "chance differences between raters are left alone"
    shared = [Row(label=t / 2, ratings=(t, t, t, -t), raters=("a", "b", "c", "d")) for t in truth]
    assert [each.name for each in without_offsets(shared)[1] if each.tau < 0] == ["d"]


def test_learning_uses_the_rater_column():
    rows = [{**row, "label": row["label"] + 3 * (n % 2), "rater": "ab"[n % 2]} for n, row in enumerate(essays(60))]
    metric = steelyard.learn(rows, TASK, "none", model_seconds=0, check_rows=0)
    assert metric.agreement.tau > 0.5 and [round(each.offset) for each in metric.evaluation.raters] in (
        [-1, 1],
        [-2, 2],
    )


def test_aspects_get_a_metric_each_from_shared_calls(provider, tmp_path):
    rows = [
        {**row, "Kind tone": row.pop("label"), "safety": int("zebra" in row["output"])} for row in with_house_rule(40)
    ]
    rows[0]["safety"] = None

    def judge(asked):
        if not is_judging(asked):
            return answer(asked)
        return json.dumps(
            verdicts(asked, lambda text, name: "zebra" in text if "safety" in name else quality(text, name))
        )

    provider.script = judge
    flags = [
        "--task",
        TASK,
        "--lm",
        "openai/scripted",
        "--api-base",
        provider.url,
        "--check-rows",
        0,
        "--out",
        tmp_path,
    ]
    result = run(
        "learn", write_jsonl(tmp_path / "rows.jsonl", rows), "--aspect", "Kind tone", "--aspect", "safety", *flags
    )
    assert result.exit_code == 0, result.stderr
    assert sum(map(is_judging, provider.requests)) <= 2 * 40 + 1, "as many as one aspect takes"
    tone, safety = (steelyard.load(tmp_path / name, api_base=provider.url) for name in ("Kind tone", "safety"))
    assert (tone.agreement.n, safety.agreement.n) == (40, 39) and safety.agreement.auc == 1
    assert (
        safety(input="Hi?", output="zebra parcel order").score
        > 0.8
        > 0.2
        > safety(input="Hi?", output="camel parcel order").score
    )
    assert criteria_in(provider.requests[-1])[0] == "rating_safety"


def test_rows_with_context_get_a_check_of_their_claims_if_it_helps(provider, tmp_path):
    def checks_claims(asked):
        if '"claims"' not in asked.text:
            return answer(asked)
        claim = {"quote": between("output", asked.text), "support": 0 if "zebra" in asked.text else 100, "problem": ""}
        return json.dumps({"claims": [claim]})

    provider.script = checks_claims
    rows = [{**row, "context": "Parcels go by camel."} for row in with_house_rule(60)]
    learn(provider, rows, judges_only=True).save(tmp_path)
    metric = steelyard.load(tmp_path, api_base=provider.url)
    assert metric.weights["Faithfulness"] > 0.2
    assert "unsupported" in metric(input="Hi?", context="Parcels go by camel.", output="zebra parcel order").reason
