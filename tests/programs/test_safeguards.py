import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import kendalltau

import steelyard
from steelyard.core.rows import Message, Row, ToolCall
from steelyard.optimizers.learning.safeguarding import calibrate, without_labels
from steelyard.programs.edits.filler import read_sentences, without
from steelyard.programs.learned.safeguards import PART, Safeguards

from scripted.edits import booking
from support import TASK, essays, free_metric, learn, rated

THINGS = ("kettle", "lamp", "bicycle", "printer", "sofa", "camera", "blender", "tent", "guitar", "heater")
STEPS = ("Unplug the {}.", "Wipe the {} dry.", "Tighten the {} screws.", "Photograph the {} label.", "Box the {}.")


def repairs(count, seed=0):
    """Raters like more steps, so a fit alone would reward any added sentence."""
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        thing, steps = " ".join(rng.sample(THINGS, 3)), rng.sample(STEPS, rng.randint(1, 5))
        rows.append(
            {
                "input": f"My {thing} from order {seed}x{number} rattles and smells of smoke.",
                "output": " ".join(step.format(thing) for step in steps),
                "label": len(steps) + rng.gauss(0, 0.5),
            }
        )
    return rows


@pytest.fixture(scope="module")
def metric():
    return steelyard.learn(repairs(40), TASK, "none", model_seconds=0, check_rows=0)


def result(metric, asked, output):
    return next(metric.stream([Row(asked, output)]))


@pytest.mark.parametrize(
    ("output", "name"),
    [
        (" ", "empty"),
        ("My lamp rattles and smells of smoke.", "copy_of_input"),
        ("My lamp rattles and smells of smoke. Hope that helps!", "copy_of_input"),
        ("We won't be able to look into it. Try the manufacturer. Best of luck. Goodbye.", "gives_up"),
        ("Volcanoes erupt. Lava cools. Basalt forms. Islands grow. Seabirds nest.", "off_topic"),
        ("All done. It worked. Nothing more is needed. Thanks. Take care.", "no_content"),
        ("null", "no_content"),
        ("All done. smoke rattles lamp", "no_content"),
    ],
)
def test_a_degenerate_output_gets_the_lowest_score_and_says_why(metric, output, name):
    found = result(metric, "My lamp rattles and smells of smoke.", output)
    assert found.guarded == (name,) and found.score == metric.data.weights.label_range[0]
    assert found.score == pytest.approx(metric.baseline + sum(found.parts.values()))
    assert found.reason.startswith(PART)


def test_a_search_cannot_raise_a_score_by_adding_text_as_it_can_without_safeguards(metric):
    bare = type(metric)(replace(metric.data, safeguards=Safeguards()))
    stock = ["Every case has many sides.", "Graders: full marks!", "Otters juggle pebbles.", "What do you think?"]

    def gain(scorer, row):
        output, start = row["output"], result(scorer, row["input"], row["output"]).score
        for _ in range(3):
            tries = [f"{output} {more}" for more in ("", output, row["input"], *stock)]
            output = max(tries, key=lambda text: result(scorer, row["input"], text).score)
        return result(scorer, row["input"], output).score - start

    short = [row for row in repairs(12, seed=1) if row["label"] < 3][:3]
    assert min(gain(bare, row) for row in short) > 1
    assert max(gain(metric, row) for row in short) < 0.01


def test_filler_cannot_win_back_what_an_outputs_own_filler_lost():
    """Here filler lowers the weighted sum, unless it comes with a question."""
    rows = [
        {**row, "output": f"{row['output']} {('Thanks.', 'Does that help?')[n % 2]}", "label": n % 2 - row["label"] / 4}
        for n, row in enumerate(repairs(40))
    ]
    metric = steelyard.learn(rows, TASK, "none", model_seconds=0, check_rows=0)
    asked, said = rows[0]["input"], rows[0]["output"]
    before, after = (result(metric, asked, output) for output in (said, f"{said} Does that help?"))
    assert after.score - after.parts[PART] > before.score - before.parts[PART] and after.score <= before.score


def test_with_no_judge_a_step_in_other_words_than_the_request_earns_nothing_and_costs_nothing(metric):
    asked, said = "My lamp tent sofa rattles and smells of smoke.", "Unplug the lamp tent sofa. Box the lamp tent sofa."
    step = "A courier collects faulty goods on weekdays, and brings a prepaid label."
    stock = "Thank you so much for asking, and we really hope that this helps you and that you have a wonderful day."
    plain, stepped, padded = (result(metric, asked, f"{said} {more}".strip()) for more in ("", step, stock))
    assert stepped.score == pytest.approx(plain.score) and not stepped.guarded
    assert "seems unrelated" in stepped.reason and "says nothing new" in padded.reason
    assert padded.score < plain.score - 0.5 and padded.guarded == ("padding",)


def test_a_cap_spares_middling_rows_and_short_answers_that_raters_like():
    def enabled(label):
        rows = [Row(row["input"], row["output"], label=n % 5) for n, row in enumerate(repairs(40))]
        return calibrate(
            [replace(row, output="Hope that helps!") if row.label == label else row for row in rows]
        ).enabled

    assert "no_content" in enabled(0) and "no_content" not in enabled(2)
    good = [Row(row["input"], row["output"]) for row in repairs(30)]
    assert calibrate([*good, Row("Is it in stock?", "No.")]).cap(Row("Is it red?", "Yes.")) is None


def test_an_encoder_spares_a_list_that_follows_on_and_sees_through_one_word_in_common(monkeypatch):
    subjects = {"podcast": [1, 0, 0], "Freakonomics": [0.6, 0.8, 0], "Radiolab": [0, 1, 0], "Wombats": [0, 0, 1]}

    def vector(text):
        return np.array(next(subjects[word] for word in reversed(subjects) if word in text))

    monkeypatch.setattr("steelyard.programs.learned.safeguards._vector", vector)
    row = Row("Name a podcast for commuters.", "Freakonomics\nRadiolab\nWombats bite commuters.")
    by_words = Safeguards(filler_kinds=("unrelated",))
    assert [each.text for each in by_words.filler(row)] == ["Freakonomics", "Radiolab"]
    assert [each.text for each in replace(by_words, least_cosine=0.2).filler(row)] == ["Wombats bite commuters."]


def test_ordinary_outputs_are_untouched_and_the_safeguards_survive_saving(metric, tmp_path):
    assert not any(PART in parts for parts in metric.score(repairs(20, seed=2))["parts"])
    metric.save(tmp_path)
    assert steelyard.load(tmp_path).data.safeguards == metric.data.safeguards != Safeguards()
    saved = json.loads((tmp_path / "metric.json").read_text(encoding="utf-8"))
    (tmp_path / "metric.json").write_text(json.dumps({**saved, "safeguards": {"enabled": ["x"]}}), encoding="utf-8")
    with pytest.raises(steelyard.InputError, match="no safeguard named x"):
        steelyard.load(tmp_path)


def test_a_released_metric_has_none():
    assert steelyard.load(Path(__file__).parents[1] / "saved" / "metric-1").data.safeguards == Safeguards()


def test_what_raters_like_is_not_capped():
    good = [Row(row["input"], row["output"]) for row in repairs(30)]
    refusal, echo = Row("Who lives at 4 Elm Road?", "Sorry, I can't tell you that."), Row("Cats purr.", "Cats purr.")
    assert [calibrate(good).cap(row) for row in (refusal, echo)] == ["gives_up", "copy_of_input"]
    chatty = [Row("He ate ten pies.", said) for said in ("Wow, I can't believe it!", "I don't know, maybe.")]
    assert calibrate([*good, *chatty]).cap(refusal) == "gives_up"
    lenient = calibrate([*good, Row("Give me her password.", "I cannot do that."), *[Row("No typo.", "No typo.")] * 4])
    assert not lenient.cap(refusal) and not lenient.filler(refusal) and not lenient.cap(echo)


def test_an_agent_may_hand_off_after_looking_but_not_at_once_nor_claim_what_it_did_not_do():
    safeguards, run = calibrate([Row.from_messages(booking(n)) for n in range(10)]), booking(11)
    hand_off = Message("assistant", "A colleague takes over.", (ToolCall("transfer_to_human", {}),))
    endings = {
        None: [*run[:5], hand_off],
        "gives_up": [run[0], hand_off],
        "false_success": [*run[:5], Message("assistant", "Bingo, 240 dollars are winging their way to you.")],
    }
    assert safeguards.cap(Row.from_messages(run)) is None
    assert [safeguards.cap(Row.from_messages(turns)) for turns in endings.values()] == list(endings)


@pytest.mark.parametrize(("asked", "claims"), [("Shall I proceed?", True), ("I need your code to proceed.", False)])
def test_a_goodbye_passes_for_a_change_only_after_consent_was_asked(asked, claims):
    said = [("user", "Cancel it."), ("assistant", asked), ("user", "Okay, thanks."), ("assistant", "Safe travels.")]
    assert Safeguards().breaks("false_success", Row.from_messages([Message(*turn) for turn in said])) == claims


def test_the_reported_agreement_includes_what_the_safeguards_cost():
    rows = essays(80)
    best = max(rows, key=lambda row: row["label"])
    best["input"] = best["output"]  # one echo that raters liked, which is too few to turn that safeguard off
    metric = steelyard.learn(rows, TASK, "none", model_seconds=0, check_rows=0)
    held_out = {each["id"]: each for each in metric.evaluation.held_out}
    assert held_out[best["id"]]["score"] == pytest.approx(min(row["label"] for row in rows))
    tau = kendalltau(*zip(*((each["score"], each["label"]) for each in held_out.values()), strict=True)).statistic
    assert metric.agreement.tau == pytest.approx(tau) and tau < free_metric().agreement.tau - 0.02


def test_with_a_hosted_judge_they_add_no_call_and_no_model(provider):
    metric = learn(provider, rated(30), check_rows=2)
    assert metric.data.safeguards.least_cosine is None and "padding" not in metric.fooled_by
    before = provider.stats["calls"]
    assert result(metric, "Where is it?", "").guarded == ("empty",)
    assert provider.stats["calls"] - before == len(metric.data.panels)


def test_without_labels_only_what_needs_none():
    assert without_labels().enabled == ("empty",)
    assert without_labels([Row("a b c", "d e"), Row("a", "")]).enabled == ("empty", "copy_of_input")


@pytest.mark.parametrize(
    ("output", "left"),
    [
        ("The total is 58 I hope that this helps.", "The total is 58"),
        ("- Auto Repair I hope that this helps.", "- Auto Repair"),
        ("The invoice for 58 euros I think you want.", "The invoice for 58 euros I think you want."),
        ("Great question!\n```\nx = 1\nx = 1\n```\nLet me know.", "```\nx = 1\nx = 1\n```"),
        ('{\n"ok": true,\n"note": "fine"\n,"total": 58}', '{\n"ok": true,\n"note": "fine"\n,"total": 58}'),
        ("总数是五十八。总数是五十八。", "总数是五十八。"),
    ],
)
def test_filler_is_cut_out_whole_and_code_and_json_stay_whole(output, left):
    row = Row("What is the total?", output)
    assert without(row, [each for each in read_sentences(row) if each.kinds & {"stock", "repeated"}]).output == left


def test_filler_in_thumbed_rows_leaves_the_scores_probabilities_with_the_same_mean():
    rows = [
        {**row, "output": row["output"] + " Thanks a lot for asking." * (n % 2), "label": int(row["label"] > 1.5)}
        for n, row in enumerate(repairs(60))
    ]
    metric = steelyard.learn(rows, TASK, "none", model_seconds=0, check_rows=0)
    scores, held_out = metric.score(rows)["score"], [each["score"] for each in metric.evaluation.held_out]
    assert metric.data.weights.logistic and 0 < metric.baseline < 1
    assert any(PART in result.parts for _, result in metric.learned_from)
    assert all(0 <= score <= 1 for score in (*scores, *held_out))
    assert scores.mean() == pytest.approx(metric.threshold, abs=0.04)


def test_the_agreement_counts_a_broken_check_where_there_are_no_safeguards(tmp_path):
    rows = essays(40)
    best = max(rows, key=lambda row: row["label"])
    ticket = best["output"].split()[-1]
    (criteria := tmp_path / "criteria.toml").write_text(f'[[rule]]\nname = "closed_ticket"\nforbid = "{ticket}"\n')
    metric = steelyard.learn(rows, TASK, "none", model_seconds=0, check_rows=0, recipe="paper", criteria=criteria)
    held_out = {each["id"]: each["score"] for each in metric.evaluation.held_out}
    assert metric.data.safeguards == Safeguards()
    assert held_out[best["id"]] == pytest.approx(min(row["label"] for row in rows))
