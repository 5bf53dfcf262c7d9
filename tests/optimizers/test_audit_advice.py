"""Baselines that read only length or the user's turns, and the advice that follows from them."""

import random

import pytest

import steelyard


def conversations(count=40, reactions=("Okay.", "Okay."), padding=lambda n: (n % 2, 1 - n % 2), **fields):
    """The better side says "fixed". `reactions` and `padding` are those of the better side, then the worse."""
    pairs = []
    for n in range(count):
        better, worse = (
            [
                {"role": "user", "content": f"Order {n} is late."},
                {"role": "assistant", "content": f"It is {outcome}." + " Well." * extra},
                {"role": "user", "content": reaction},
            ]
            for outcome, extra, reaction in zip(("fixed", "lost"), padding(n), reactions, strict=True)
        )
        sides = {"a": better, "b": worse, "preferred": "a"} if n % 3 else {"a": worse, "b": better, "preferred": "b"}
        pairs.append({"group": str(n), **sides, **fields})
    return pairs


def reads(output):
    return "fixed" in output


def guesses(output, input):
    return random.Random(input + output).random()


def accuracies(found):
    return {baseline["name"]: baseline["accuracy"] for baseline in found.to_dict()["baselines"]}


def test_a_judge_that_beats_every_baseline_is_recommended_with_no_warning():
    found = steelyard.audit(conversations(), [guesses, reads])
    assert accuracies(found) == {"longer side": 0.5, "shorter side": 0.5, "user's turns only": 0}
    assert (found.recommended, found.warnings) == ("reads", [])
    assert found.advice[0].startswith("Use reads.")
    assert found.headline().startswith("reads comes first")


@pytest.mark.parametrize("reactions", [("Thanks a lot!", "That is useless."), ("Danke schön.", "Eine Frechheit.")])
def test_a_user_who_gives_the_label_away_is_caught_in_any_language(reactions):
    found = steelyard.audit(conversations(reactions=reactions), reads)
    assert (accuracies(found)["user's turns only"], found.recommended) == (1, None)
    (warning,) = found.warnings
    assert warning.startswith("Reading only the user's turns is right on 100.0%")


def test_the_users_turns_are_scored_on_groups_that_the_fit_never_saw():
    pairs = [conversations(n + 1, (f"Code x{n}.", f"Code y{n}."))[n] for n in range(40)]
    found = steelyard.audit(pairs, reads)
    assert (found.baselines[-1].ties.value, found.warnings) == (1, [])


@pytest.mark.parametrize(("padding", "side"), [((5, 0), "longer"), ((0, 5), "shorter")])
def test_no_judge_is_recommended_when_length_does_as_well(padding, side):
    found = steelyard.audit(conversations(padding=lambda n: padding), reads)
    assert found.advice[0].startswith(f"No judge beats length by more than chance: picking the {side} side")
    assert found.warnings[0].startswith(f"Picking the {side} side is right on 100.0%")


def test_length_may_explain_one_criterion_only():
    pairs = conversations(12, padding=lambda n: (5, 0), criterion="friendliness")
    (warning,) = steelyard.audit(pairs + conversations(80, criterion="task_resolution"), reads).warnings
    assert "100.0% of the friendliness pairs and wrong on 0.0%" in warning


def test_no_judge_is_recommended_when_none_beats_a_coin():
    found = steelyard.audit(conversations(), [guesses, "length"])
    assert (found.recommended, found.advice[0]) == (None, "No judge beats a coin by more than chance.")
    assert "comes first" not in found.headline()


def test_a_judge_that_mostly_ties_does_not_beat_a_coin_and_is_told_why():
    pairs = conversations(20) + conversations(40, context="Hidden.")
    advice = steelyard.audit(pairs, lambda output, context: bool(not context and "fixed" in output)).advice
    assert advice[0].startswith("No judge beats a coin")
    assert "right on 100% of the others" in advice[-1]


def test_the_advice_names_a_weak_criterion_and_many_ties():
    def blind_to_some(output, context):
        return bool(not context and "fixed" in output)

    pairs = conversations(90, criterion="task_resolution") + conversations(30, criterion="tact", context="Be kind.")
    _, weak, ties = steelyard.audit(pairs, blind_to_some).advice
    assert weak.startswith("Do not rely on it for tact")
    assert "same score in 25% of pairs" in ties
