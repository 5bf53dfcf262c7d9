import pytest

import steelyard
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.lm.failures import BudgetReached
from steelyard.core.pair_file import chat_messages, read_pair_file
from steelyard.optimizers.synthesis.log_pairs import estimate_from_logs, synthesize_from_logs

from scripted.edits import booking
from support import MODEL, scripted_lm

LOGS = [{"task_id": n, "messages": chat_messages(booking(n)), "label": n % 2} for n in range(12)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "pairs.jsonl"


def test_rules_need_no_model_and_the_original_wins(out):
    report = synthesize_from_logs(LOGS, out)
    pairs = list(read_pair_file(out))
    assert (report.pairs, report.neutral, report.usage.calls) == (len(pairs), 36, 0) == (72, 36, 0)
    for pair in pairs:
        original = pair.provenance["original"]
        assert getattr(pair, original) == booking(int(pair.group))
        assert pair.preferred in (original, "tie")
    assert 20 < sum(pair.provenance["original"] == "a" for pair in pairs) < 52


def test_the_outcome_is_spoiled_only_in_runs_that_were_rated_good(out):
    synthesize_from_logs(LOGS, out, criteria=["task_resolution"])
    assert {int(pair.group) for pair in read_pair_file(out) if pair.preferred != "tie"} == {1, 3, 5, 7, 9, 11}


def test_a_limit_is_spread_over_the_edits_and_repeated_rows_count_once(out):
    report = synthesize_from_logs(LOGS + LOGS, out, limit=14)
    assert (report.rows, list(report.by_edit.values())) == (12, [2] * 7)


def test_a_capped_run_resumes_and_costs_what_was_estimated(provider, out):
    estimate = estimate_from_logs(LOGS, scripted_lm(provider))
    with pytest.raises(BudgetReached):
        synthesize_from_logs(LOGS, out, scripted_lm(provider, max_calls=10))
    report = synthesize_from_logs(LOGS, out, scripted_lm(provider))
    pairs = list(read_pair_file(out))
    assert report.pairs == len({pair.id for pair in pairs}) == len(pairs) == 72 + 42
    assert provider.stats["calls"] == estimate.calls == 42
    assert estimate.prompt_tokens == pytest.approx(provider.stats["prompt_tokens"], rel=0.25)
    assert {pair.provenance.get("editor") for pair in pairs if pair.gap.startswith("lm_")} == {MODEL}


def test_a_users_own_criterion_gets_an_edit_by_the_model(provider, out):
    report = synthesize_from_logs(LOGS, out, scripted_lm(provider), criteria=["tact=Spares the user's feelings."])
    assert report.by_edit["lm_tact"] == 12
    assert {pair.criterion_description for pair in read_pair_file(out)} == {"Spares the user's feelings."}


def test_a_model_that_cannot_rewrite_is_an_error_and_rule_made_pairs_stay(provider, out):
    provider.script = lambda asked: "I would rather not."
    with pytest.raises(SteelyardError, match=r"rewrites failed.*rather not"):
        synthesize_from_logs(LOGS, out, scripted_lm(provider))
    assert {pair.gap for pair in read_pair_file(out)} >= {"curt_reply", "action_removed"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edits": ["rude"]}, "Unknown edit"),
        ({"edits": ["lm_curt"]}, "written by an LM"),
        ({"edits": ["cut_short"]}, "None of the edits"),
        ({"criteria": ["tact=Kind."]}, "No rule edits"),
        ({"limit": 0}, "at least 1"),
    ],
)
def test_bad_options_are_refused_before_the_file_is_made(out, options, message):
    with pytest.raises(InputError, match=message):
        synthesize_from_logs(LOGS, out, **options)
    assert not out.exists()


def test_an_audit_of_them_shows_which_edit_a_metric_sees(out):
    synthesize_from_logs(LOGS, out)
    (judge,) = steelyard.audit(out, ["ToolCalls"]).judges
    seen = {gap: share.value for gap, share in judge.by["gap"].items()}
    assert seen == {"action_removed": 1, "wrong_argument": 0, "curt_reply": 0, "jumbled_reply": 0}
    assert (judge.neutral_ties.value, judge.neutral_shift) == (1, 0)
