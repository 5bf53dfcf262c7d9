from dataclasses import replace

import pytest

from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.rows import Row
from steelyard.optimizers.learning.bank_choice import choose_bank

REPLY = Row("Where is my parcel?", "It arrives on Monday.")
GROUNDED = replace(REPLY, context="Parcels arrive on Monday.")
SUMMARY = Row(
    "The old bridge in Leeds closed in 1990 after a flood had swept away two of its arches.",
    "The bridge closed after a flood.",
)


@pytest.fixture(autouse=True)
def nothing_downloaded(monkeypatch):
    monkeypatch.setattr(Checkpoint, "is_downloaded", lambda self: False)


def models(row, hosted_judge=False, **options):
    cards = choose_bank("Do well.", [row], hosted_judge=hosted_judge, **options).cards
    assert any(card.name == "Length" for card in cards)
    return {card.name for card in cards if card.cost != "free"}


def test_the_entailment_model_is_fetched_only_for_rows_that_have_a_source():
    assert models(REPLY) == {"InputSimilarity"}
    assert models(replace(REPLY, references=("Monday.",))) == {"InputSimilarity", "ReferenceSimilarity"}
    assert models(GROUNDED) == {"InputSimilarity", "ContextSimilarity", "ContextFaithfulness"}
    assert models(SUMMARY) == {"InputSimilarity", "InputFaithfulness"}


def test_beside_a_hosted_judge_a_model_runs_only_when_asked_for():
    assert models(GROUNDED, True) == models(GROUNDED, model_seconds=0) == set()
    assert models(GROUNDED, True, metrics=["BARTScore", "Faithfulness"]) == {"BARTScore"}
    assert models(SUMMARY, True, model_seconds=60, download_budget=900) > models(SUMMARY)


def test_what_a_budget_leaves_out_is_given_with_the_reason():
    chosen = choose_bank("Do well.", [GROUNDED], hosted_judge=False, download_budget=100)
    assert "292 MB" in chosen.dropped["ContextFaithfulness"]
    assert {card.name for card in chosen.cards if card.model} == {"InputSimilarity", "ContextSimilarity"}
    assert (
        "`model_seconds`" in choose_bank("", [REPLY], hosted_judge=False, model_seconds=0.1).dropped["InputSimilarity"]
    )


def test_counts_of_copying_give_way_to_entailment_only_where_it_runs_on_a_summary_or_a_context():
    def names(row, **options):
        return {card.name for card in choose_bank("Do well.", [row], hosted_judge=False, **options).cards}

    assert "InputSplicing" in names(SUMMARY) and "CopiedRuns" not in names(SUMMARY)
    assert "ContextSupport" not in names(GROUNDED)
    assert "CopiedRuns" in names(SUMMARY, download_budget=100) & names(SUMMARY, metrics=["CopiedRuns"])
    assert {"CopiedRuns", "InputFaithfulness"} <= names(replace(SUMMARY, output=SUMMARY.input))
    spanish = names(Row("¿Cuándo llega?", "Llega el lunes.", "Los paquetes llegan el lunes."))
    assert "ContextSupport" in spanish and "ContextFaithfulness" not in spanish
