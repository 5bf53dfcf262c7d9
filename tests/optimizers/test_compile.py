import sys
import threading

import dspy
import pytest

from steelyard.optimizers.compile.quiet import quiet_optimizer
from steelyard.optimizers.compile.search import search_prompts
from steelyard.optimizers.compile.setbacks import Setbacks
from steelyard.programs.proposing.reflection import with_placeholders_of

from scripted import generic
from support import scripted_lm

EXAMPLES = [dspy.Example(question=f"Question {n}", reply=f"Gold {n}").with_inputs("question") for n in range(4)]


def search(provider, optimizer, grade, prompt="Answer.", rounds=3, **options):
    lm, program = scripted_lm(provider), dspy.Predict(dspy.Signature("question -> reply", prompt))
    with lm.scheduler:
        return search_prompts(program, EXAMPLES[:2], EXAMPLES[2:], grade, optimizer, lm, lm, 0, rounds, 0, **options)


def test_overlapping_optimisers_restore_the_streams_and_leave_other_threads_audible(capsys):
    streams, entered, first_left = (sys.stdout, sys.stderr), threading.Event(), threading.Event()

    def second():
        with quiet_optimizer():
            entered.set()
            first_left.wait()
            print("second optimiser")

    thread = threading.Thread(target=second)
    with quiet_optimizer():
        print("first optimiser", file=sys.stderr)
        thread.start()
        entered.wait()
    print("the user")
    first_left.set()
    thread.join()
    assert (sys.stdout, sys.stderr) == streams and tuple(capsys.readouterr()) == ("the user\n", "")


@pytest.mark.parametrize("optimizer", ["mipro", "gepa"])
def test_a_search_prints_only_what_the_users_code_prints(provider, capsys, optimizer):
    search(provider, optimizer, lambda gold, pred: (sys.stdout.write("mine ") / 10, "Fine."))
    heard = capsys.readouterr()
    assert set(heard.out.split()) == {"mine"} and not heard.err


def test_mipro_can_choose_labelled_demos(provider):
    provider.script = lambda asked: generic.dspy_fields(asked, reply="good" if "Gold" in asked.text else "bad")
    best = search(provider, "mipro", lambda gold, pred: (float(pred.reply == "good"), ""), labeled_demos=2)
    assert best.demos and all(demo.reply != "bad" for demo in best.demos)


def test_gepa_keeps_placeholders_and_reads_shared_feedback_once(provider):
    def script(asked):
        reply = "good" if "Be {tone}" in asked.text or "Be tone" in asked.text else "bad"
        return generic.dspy_fields(asked, new_instruction="Be {tone}.", reply=reply)

    provider.script = script
    best = search(
        provider,
        "gepa",
        lambda gold, pred: (0.9 * (pred.reply == "good"), "THE TASK\n\nWrong."),
        "Hi.\nUse {language}.",
    )
    assert best.signature.instructions == "Be tone.\nUse {language}."
    reflection = next(asked.text for asked in provider.requests if "new_instruction" in asked.text)
    assert (reflection.count("THE TASK"), reflection.count("Wrong.")) == (1, 3) and "Keep {language}" in reflection


@pytest.mark.parametrize(
    ("original", "rewritten", "kept"),
    [
        ("Reply to {name}.", "Greet {name} warmly.", "Greet {name} warmly."),
        ("Hi.\nQ: {{ q }}\nA: ${a} {n:.2f}", "Answer {{ q }}.", "Answer {{ q }}.\nA: ${a} {n:.2f}"),
        ('Reply as {"a": 1}.', "Reply as {b}.", "Reply as {b}."),
    ],
)
def test_placeholders_of_each_style_survive(original, rewritten, kept):
    assert with_placeholders_of(original, rewritten) == kept


def test_the_writer_is_told_which_rewrites_lost_and_what_they_produced(provider):
    def script(asked):
        tried = asked.text.count("<earlier_rewrite>")
        reply = "good" if "Try 1." in asked.text else "rambling" if "Try" in asked.text else "bad"
        return generic.dspy_fields(asked, new_instruction=f"Try {tried}.", reply=reply)

    provider.script = script
    worth = {"good": 0.9, "bad": 0.4, "rambling": 0.1}
    best = search(provider, "gepa", lambda gold, pred: (worth[pred.reply], "Hm."), rounds=6)
    assert best.signature.instructions == "Try 1."
    first, second, *_ = (asked.text for asked in provider.requests if "new_instruction" in asked.text)
    lost = "Try 0.\n</earlier_rewrite>\nIt scored 0.10, and the instruction that it changed scored 0.40."
    assert "earlier" not in first and f"{lost} Its worst output was: rambling" in second


def test_a_writer_who_is_given_a_weaker_instruction_is_shown_the_best():
    setbacks = Setbacks()
    for instruction, score in (("Start.", 0.3), ("Better.", 0.6), ("Middling.", 0.5)):
        setbacks.on_proposal_end({"new_instructions": {"step": instruction}})
        setbacks.on_valset_evaluated({"candidate": {"step": instruction}, "average_score": score})
    assert "<best>\nBetter." in setbacks.told("step", "Middling.")
    told = setbacks.told("step", "Better.")
    assert "<best>" not in told and "Middling.\n</earlier_rewrite>\nOn more examples it scored 0.50" in told
