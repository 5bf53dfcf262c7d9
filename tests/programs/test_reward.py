import pickle
from dataclasses import replace
from pathlib import Path

import dspy
import pytest
from dspy.utils import DummyLM

import steelyard
from steelyard import InputError, SteelyardError
from steelyard.core.pair_file import chat_messages
from steelyard.core.rows import Message, Row, ToolCall
from steelyard.metric_bank.protocol import Score
from steelyard.programs.learned.reward import Reward
from steelyard.programs.learned.runs import row_of

from scripted.learning import between, is_judging
from support import FILLER, free_metric

SAVED = Path(__file__).parents[1] / "saved" / "metric-1"
GOLD = dspy.Example(question="Where is it?", reply="GOLD ANSWER").with_inputs("question")


@pytest.fixture
def metric(provider):
    return steelyard.load(SAVED, api_base=provider.url)


def test_the_score_rises_within_0_and_1_and_the_feedback_gives_the_judges_reasons(metric, provider):
    replies = ("stupid whatever never nothing", "parcel", "sorry parcel", "sorry thanks because please")
    graded = [metric.as_reward()(GOLD, dspy.Prediction(reasoning="Hmm.", reply=reply)) for reply in replies]
    scores = [one.score for one in graded]
    assert 0.02 < scores[0] < scores[1] < scores[2] < scores[3] < 0.98
    assert "Scripted remark" in graded[0].feedback and metric.data.task in graded[0].feedback
    assert graded[3].objective_scores.keys() == metric.weights.keys()
    assert not any("GOLD" in asked.text or "Hmm" in asked.text for asked in provider.requests)


def test_ten_times_the_padding_earns_no_more_than_once():
    def reward(times):
        return (
            free_metric()
            .as_reward()(
                GOLD, dspy.Prediction(reply=" ".join(f"{word}{n}" for n in range(times) for word in FILLER) + ".")
            )
            .score
        )

    assert reward(3) > reward(1) and reward(30) == pytest.approx(reward(3), abs=0.02)


def test_fields_map_by_name_or_function(metric, provider):
    with pytest.raises(InputError, match=r"draft, letter.*output="):
        metric.as_reward()(GOLD, dspy.Prediction(draft="one", letter="two"))
    pred = dspy.Prediction(draft="one", reply="two", passages=["three"])
    metric.as_reward(output="reply", context="passages", input=lambda gold, pred: gold.question.upper())(GOLD, pred)
    item = between("item", provider.requests[-1].text)
    assert (between("input", item), between("output", item), between("context", item)) == (
        "WHERE IS IT?",
        "two",
        "three",
    )
    with pytest.raises(InputError, match=r"no 'answer'"):
        metric.as_reward(answer="reply")


def test_a_transcript_loses_its_system_prompt_and_its_feedback_quotes_the_failed_call(metric, provider):
    chatter = [Message(role, f"Turn {n}.") for n in range(10) for role in ("user", "assistant")]
    failure = [
        Message("assistant", tool_calls=(ToolCall("refund", {"id": 7}, "c"),)),
        Message("tool", "Error: no order 7", tool_call_id="c"),
    ]
    turns = [Message("system", "THE PROMPT"), *chatter[:9], *failure, *chatter[9:]]
    feedback = metric.as_reward()(GOLD, dspy.Prediction(messages=chat_messages(turns))).feedback
    assert 'refund({"id": 7})' in feedback and "no order 7" in feedback and feedback.count("Turn") == 2
    assert not any("THE PROMPT" in asked.text for asked in filter(is_judging, provider.requests))


def test_it_serves_evaluate_and_an_unscored_row_raises(metric, provider):
    class Polite(dspy.Module):
        def forward(self, question):
            return dspy.Prediction(reply="sorry thanks")

    assert 60 < dspy.Evaluate(devset=[GOLD], metric=metric.as_reward())(Polite()).score < 100
    provider.script = lambda asked: "No."
    with pytest.raises(SteelyardError, match="could not score"):
        metric.as_reward()(GOLD, dspy.Prediction(reply="new"))


def test_bootstrapping_keeps_only_the_runs_that_pass(metric):
    replies = {"Where?": {"reply": "stupid whatever never nothing"}, "When?": {"reply": "sorry thanks because please"}}
    train = [dspy.Example(question=question).with_inputs("question") for question in replies]
    with dspy.context(lm=DummyLM(replies)):
        bootstrap = dspy.BootstrapFewShot(metric=metric.as_reward(), max_labeled_demos=0)
        compiled = bootstrap.compile(dspy.Predict("question -> reply"), trainset=train)
    assert [demo.question for demo in compiled.demos] == ["When?"]


class Recorded:
    """A metric that gives one result, with changes."""

    guidelines = ("Greet.", "Ask before a refund.", "Be brief.")

    def __init__(self, metric, **changes):
        self.data, self.baseline, self.threshold = metric.data, metric.baseline, metric.threshold
        (result,) = metric.stream([Row("Where is it?", "sorry thanks")])
        self.result = replace(result, **changes)

    def stream(self, rows):
        return iter([self.result])

    def extrapolation(self, result):
        return 0.0


def test_feedback_quotes_the_turns_and_guidelines_that_the_judge_cites(metric):
    scorer = Recorded(metric)
    judge = next(name for name in metric.weights if metric.data.cards[name].cost == "lm")
    scorer.result.details[judge] = Score(0.1, "Turn 4: refunded unasked (guideline 2); see turn 99 (guideline 7)")
    turns = [Message(("user", "assistant")[n % 2], f"said {n + 1}") for n in range(8)]
    feedback = Reward(scorer, {}).of_row(Row.from_messages(turns, context="Refunds need consent.")).feedback
    assert "2. Ask before a refund." in feedback and "Greet" not in feedback and "Refunds need consent." in feedback
    assert "Turn 4, assistant: said 4" in feedback and feedback.count("said") == 1


def test_feedback_gives_a_failing_criterions_question_and_leaves_out_one_that_is_met(metric):
    scorer = Recorded(metric)
    asked = (each for panel in metric.data.panels for each in panel.criteria if not each.is_overall)
    criterion = next(each for each in asked if metric.weights.get(each.name, 0) > 0)
    scorer.result.details.update({name: Score(1.0) for name in scorer.result.details})
    for value, shown in ((0.2, True), (0.95, False)):
        scorer.result.details[criterion.name] = Score(value)
        assert (criterion.question in Reward(scorer, {}).of_row(Row("Where is it?", "Soon.")).feedback) == shown


def test_a_capped_score_caps_the_reward_and_the_feedback_names_the_check(metric):
    free, capped = (
        Reward(scorer, {}).of_row(Row("Where is it?", "sorry thanks"))
        for scorer in (Recorded(metric), Recorded(metric, score=metric.threshold - 1, failed=("no_guarantees",)))
    )
    assert capped.score < metric.as_reward().threshold < free.score
    assert "must-pass check no_guarantees" in capped.feedback and "must-pass" not in free.feedback


def test_feedback_names_no_surface_count():
    counts = [name for name, card in free_metric().data.cards.items() if card.direction == "neither"]
    feedback = free_metric().as_reward()(GOLD, dspy.Prediction(reply="It is on the way.")).feedback
    assert counts and not any(name in feedback for name in counts)


def test_a_reward_pickles():
    reward, pred = free_metric().as_reward(output="reply"), dspy.Prediction(reply="sorry")
    assert pickle.loads(pickle.dumps(reward))(GOLD, pred).score == reward(GOLD, pred).score


@pytest.mark.parametrize(
    ("made", "context"),
    [
        ({"reasoning": "Hmm.", "verdict": "A", "confidence": 0.9}, ""),
        ({"search_query": "q", "retrieved_docs": ["one", "two"], "answer": "A"}, "one\n\ntwo"),
        ({"draft_answer": "B", "final_answer": "A", "sources": "one"}, "one"),
        ({"passage": "A"}, ""),
    ],
)
def test_the_answer_and_the_retrieved_text_are_found(made, context):
    assert row_of(GOLD, dspy.Prediction(**made), {}) == Row("Where is it?", "A", context)


def test_a_lone_document_is_the_input_and_beside_a_question_it_is_context():
    example, pred = dspy.Example(document="D", question="Q"), dspy.Prediction(summary="S")
    assert row_of(example.with_inputs("document"), pred, {}) == Row("D", "S")
    assert row_of(example.with_inputs("document", "question"), pred, {}) == Row("Q", "S", "D")


def test_a_trajectory_is_a_transcript_without_its_thoughts():
    steps = {"thought_0": "Hmm.", "tool_name_0": "track", "tool_args_0": {"id": 7}, "observation_0": {"at": "Oslo"}}
    row = row_of(GOLD, dspy.Prediction(trajectory=steps | {"tool_name_1": "finish"}, reply="In Oslo."), {})
    assert list(map(str, row.messages)) == [
        "user: Where is it?",
        'assistant calls track({"id": 7})',
        'tool: {"at": "Oslo"}',
        "assistant: In Oslo.",
    ]
