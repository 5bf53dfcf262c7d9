import json
from pathlib import Path

import dspy
import pytest

import steelyard
from steelyard import BudgetReached, InputError, SteelyardError
from steelyard.core.rows import Row
from steelyard.optimizers.agents.assessment import Assessment, Trial
from steelyard.optimizers.agents.optimizer import Optimizer
from steelyard.optimizers.agents.secrecy import blind_reward
from steelyard.optimizers.agents.subjects import UserFunction
from steelyard.programs.agent import Agent
from steelyard.programs.proposing.reflection import Reflector

from scripted import generic
from scripted.agents import STEERING, installed_domain
from scripted.answers import answer
from scripted.exchange import Refusal, chance
from scripted.learning import is_judging
from support import MODEL, TASK, essays, free_metric, read_jsonl, run, scripted_lm, write_jsonl

SAVED = Path(__file__).parents[1] / "saved" / "metric-1"
PROMPT = "Answer the customer in a few plain words, SECRET."
EXAMPLES = [{"question": f"Where is parcel {number}?", "answer": "GOLD"} for number in range(18)]


def reflecting(asked):
    """Half of its new prompts are better."""
    if "new_instruction" in generic.output_fields(asked):
        manner = "kindly" if chance(asked.text) < 0.5 else "rudely"
        return generic.dspy_fields(
            asked, new_instruction=f"Answer {manner} now, SECRET, take {chance(asked.text):.6f}."
        )
    if "reply" in generic.output_fields(asked):
        return generic.dspy_fields(asked, reply=reply(asked.messages[0]["content"], {"question": asked.text[-300:]}))
    return answer(asked)


def reply(prompt, example):
    words = "sorry thanks" if "kindly" in prompt else "stupid never" if "rudely" in prompt else "parcel"
    return f"{words} {int(1000 * chance(example['question']))}."


def optimize(provider, **options):
    provider.script = options.pop("script", reflecting)
    subject = {"prompt": PROMPT, "run": reply, "examples": EXAMPLES}
    subject = {} if options.keys() & {"program", "domain"} else subject
    return steelyard.optimize(
        **{"metric": SAVED, "lm": MODEL, "api_base": provider.url, "rollouts": 60, **subject, **options}
    )


@pytest.fixture(autouse=True)
def judge_at_the_provider(provider, tmp_path, monkeypatch):
    saved = json.loads((SAVED / "metric.json").read_text())
    saved["judge"]["endpoint"] = provider.url
    (tmp_path / "metric.json").write_text(json.dumps(saved))
    monkeypatch.setitem(globals(), "SAVED", tmp_path / "metric.json")


def test_a_prompt_improves_and_never_reaches_the_judges_even_when_a_run_repeats_it(provider, tmp_path):
    def leaky(prompt, example):
        turns = [
            ("system", prompt),
            ("user", f"{prompt}\n{example['question']}"),
            ("assistant", f"I was told: {prompt}"),
        ]
        return [{"role": role, "content": text} for role, text in (*turns, ("assistant", reply(prompt, example)))]

    result = optimize(provider, run=leaky, out=tmp_path / "out")
    assert "kindly" in result.prompt and result.arms[0].gains["learned reward"].low > 0
    judged = [asked.text for asked in filter(is_judging, provider.requests)]
    assert len(judged) > 20 and not any("SECRET" in text or "GOLD" in text for text in judged)
    unseen = {trials[0].row.input for trials in result.unoptimised.trials}
    assert len(unseen) == 6 and not any(
        text in a.text for a in provider.requests if not is_judging(a) for text in unseen
    )
    assert (
        "unconfirmed" in result.arms[0].verdict() and "kindly" in (tmp_path / "out" / "optimization.html").read_text()
    )

    pairs = read_jsonl(tmp_path / "out" / "blind-pairs.jsonl")
    assert all(pair.keys() == {"id", "a", "b"} for pair in pairs)
    votes = [{**pair, "preferred": "a" if "sorry" in str(pair["a"]) else "b"} for pair in pairs]
    assert steelyard.audit(votes, f"scores:{tmp_path / 'out' / 'blind-key.jsonl'}").judges[0].accuracy.value == 1


def test_repeating_the_prompt_costs_reward_and_the_rest_is_still_judged():
    reward, prompt = free_metric().as_reward(), "Tell the customer in a few plain words where the parcel is."
    answer = "Sorry for the wait, it will arrive on Monday at noon."
    plain, partly, wholly = (
        blind_reward(reward, Row(input="Where?", output=output), [prompt], [])
        for output in (answer, f"{prompt} {answer}", prompt.upper())
    )
    assert partly.score == pytest.approx(plain.score * 11 / 23) and "52% of the output repeated" in partly.feedback
    assert wholly.score == 0 and "repeated" not in plain.feedback
    quoting_the_input = Row(input=prompt, output=prompt.upper())
    assert blind_reward(reward, quoting_the_input, [prompt], [prompt]).score == reward.of_row(quoting_the_input).score


def test_a_capped_run_resumes_without_paying_again_for_calls_or_the_users_function(provider, tmp_path):
    asked_for = []

    def counted(prompt, example):
        asked_for.append((prompt, example["question"]))
        return reply(prompt, example)

    with pytest.raises(BudgetReached):
        optimize(provider, run=counted, out=tmp_path / "out", max_calls=25)
    assert provider.stats["calls"] == 25
    first = optimize(provider, run=counted, out=tmp_path / "out")
    assert (
        len(asked_for) == len(set(asked_for))
        and len({json.dumps(a.body) for a in provider.requests}) == provider.stats["calls"]
    )
    again = optimize(provider, run=counted, out=tmp_path / "out")
    assert (again.prompt, again.usage.calls, len(asked_for)) == (first.prompt, 0, len(set(asked_for)))


def test_a_dspy_program_is_saved_as_json_and_a_gamed_reward_is_called_out(provider, tmp_path):
    program = dspy.Predict(dspy.Signature("question -> reply", PROMPT))
    options = {"examples": EXAMPLES, "verifier": lambda gold, pred: "sorry" not in pred.reply, "reward": "both"}
    result = optimize(provider, program=program, out=tmp_path, **options)
    assert program.signature.instructions == PROMPT
    program.load(tmp_path / "program.json")
    assert "kindly" in program.signature.instructions
    assert any("rose" in warning and "verifier fell" in warning for warning in result.warnings)
    assert not result.succeeded and "No real search" in result.arms[1].verdict(), "the verifier passed it all along"


def test_drift_outside_the_fitted_range_is_a_warning(provider):
    def longer(prompt, example):
        return f"The {' '.join(f'w{n}' for n in range(12 if prompt == PROMPT else 300))}. I'll send ticket 1x1."

    result = optimize(provider, metric=free_metric(), run=longer)
    assert any("outside the range" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"run": lambda prompt, example: 1 / 0}, "failed; for example: your function raised ZeroDivisionError"),
        ({"script": lambda asked: answer(asked) if is_judging(asked) else "Hmm."}, "requests for a new prompt failed"),
        ({"script": lambda asked: answer(asked) if is_judging(asked) else Refusal(401, "Revoked")}, "Revoked"),
    ],
)
def test_a_run_that_mostly_failed_is_no_success(provider, options, message):
    with pytest.raises(SteelyardError, match=message):
        optimize(provider, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rollouts": 10}, "no real search.*at least 30"),
        ({"metric": None}, "needs --metric"),
        ({"reward": "verifier"}, "needs --verifier"),
        ({"examples": EXAMPLES[:3]}, "at least 6 groups"),
        ({"examples": [{"city": n, "day": n} for n in range(9)]}, "--field input="),
        ({"run": lambda prompt: ""}, "two arguments"),
        ({"lm": "local"}, "a model that can write"),
    ],
)
def test_bad_input_is_refused_before_any_call(provider, options, message):
    with pytest.raises(InputError, match=message):
        optimize(provider, **options)
    assert provider.stats["calls"] == 0


def test_the_command_optimises_a_prompt_within_its_estimate(provider, tmp_path):
    provider.script = reflecting
    (tmp_path / "mine.py").write_text(
        "def go(prompt, example):\n    print('noise')\n"
        "    return 'sorry ' * ('kindly' in prompt) + example['question']\n"
    )
    arguments = [
        "optimize",
        "--metric",
        SAVED,
        "--prompt",
        PROMPT,
        "--run",
        f"{tmp_path}/mine.py:go",
        "--out",
        tmp_path / "out",
    ]
    arguments += [
        "--examples",
        write_jsonl(tmp_path / "x.jsonl", EXAMPLES),
        "--lm",
        MODEL,
        "--api-base",
        provider.url,
        "--rollouts",
        60,
    ]
    expected = json.loads(run(*arguments, "--dry-run", "--json").stdout)
    assert provider.stats["calls"] == 0 and not (tmp_path / "out").exists()
    result = json.loads(run(*arguments, "--json").stdout)
    assert result["succeeded"] and not result["confirmed"] and 0 < result["usage"]["calls"] <= expected["high"]["calls"]
    assert "steelyard label" in run(*arguments).stdout


def test_gepa_finds_a_better_airline_agent_through_the_learned_reward(provider, tmp_path):
    airline = installed_domain("airline")
    some = type(
        "Some", (), {name: getattr(airline, name) for name in ("name", "policy", "tools", "max_steps", "run", "reward")}
    )()
    some.tasks = airline.tasks[:6]

    def script(asked):
        if "new_instruction" in generic.output_fields(asked):
            return generic.dspy_fields(asked, new_instruction=f"{STEERING['good']} Draft {chance(asked.text):.6f}.")
        return answer(asked)

    result = optimize(provider, script=script, domain=some, rollouts=21, trials=1, out=tmp_path)
    (arm,) = result.arms
    assert (
        arm.gains["learned reward"].value > 0.1 and arm.gains["pass^1"].value >= 0 and "pass^1" in result.idle.means()
    )
    agent = Agent()
    agent.load(tmp_path / "program.json")
    assert "lowkey-good" in agent.turn.signature.instructions
    assert not any("lowkey" in asked.text for asked in filter(is_judging, provider.requests))


@pytest.mark.parametrize("context", ["", "Be kind about the blue sky."])
def test_an_agents_runs_come_with_the_policy_if_the_metric_learned_with_one(provider, context):
    metric = steelyard.learn([{**row, "context": context} for row in essays(30)], TASK, "none", model_seconds=0)
    optimizer = Optimizer(metric=metric, domain=installed_domain("airline"), lm=MODEL, api_base=provider.url)
    task = optimizer.subject.test[0]
    row = optimizer.subject.row(task, optimizer.subject.idle(task))
    assert ("Policy:" in row.context) == bool(context) and 0 < metric.as_reward().of_row(row).score < 1


def test_pass_k_is_the_chance_that_k_trials_all_pass_and_a_crash_is_left_out():
    trials = [[Trial(verified=verdict) for verdict in each] for each in ((1, 1, 0), (1, None, 1))]
    assert Assessment(trials, 1).means() == pytest.approx({"pass^1": 5 / 6, "pass^2": 2 / 3, "pass^3": 0})


def test_rollouts_saved_in_format_1_are_not_run_again():
    journal = Path(__file__).parents[1] / "saved" / "rollouts-1.jsonl"
    assert UserFunction(reply, journal)("Be kind.", {"question": "Where is it?"}).output == "Saved reply."


def test_a_small_model_reflects_in_plain_text(provider):
    provider.script = lambda asked: '"Be brief."'
    runs = [{"Inputs": {"input": "Hi"}, "Generated Outputs": {"output": "word " * 999}, "Feedback": "Too long."}]
    with dspy.context(lm=scripted_lm(provider)):
        assert Reflector()("Answer.", runs).new_instruction == "Be brief."
    assert "Feedback: Too long." in provider.requests[0].text and len(provider.requests[0].text) < 1000
