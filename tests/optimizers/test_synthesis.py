import copy
import itertools
import json
import signal
import subprocess
import time
from collections import Counter
from types import SimpleNamespace

import pytest

import steelyard
from steelyard.core.environments.protocol import Task
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.journal import sole_writer
from steelyard.core.pair_file import read_pair_file
from steelyard.core.reading import read_table
from steelyard.core.rows import Message, ToolCall
from steelyard.optimizers.synthesis.cells import GAPS, make_cells
from steelyard.optimizers.synthesis.synthesizer import Synthesizer
from steelyard.programs.synthesis.criteria import parse_criteria
from steelyard.programs.synthesis.steering import REMOVED, without_steering

from scripted import agents
from scripted.exchange import Refusal
from support import COMMAND, MODEL, read_jsonl

TASKS = [f"Where is parcel {number}?" for number in range(6)]
OWN = {"agent": agents.own_agent, "tasks": TASKS, "criteria": "friendliness"}


@pytest.fixture(autouse=True)
def faultless_judges(provider):
    provider.script = lambda asked: agents.choose(asked, error=0) or agents.synthesis(asked)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "pairs.jsonl"


def make(provider, out, **options):
    source = {} if "domains" in options else OWN
    return steelyard.synthesize(out, MODEL, api_base=provider.url, **source | options)


def asked_of(provider, script):
    return [asked for asked in provider.requests if script(asked) is not None]


def with_judge(provider, judge):
    provider.script = lambda asked: judge(asked) if agents.choose(asked) else agents.synthesis(asked)


def counted(agent=agents.own_agent):
    def own_agent(task, instruction):
        own_agent.calls.append((task, instruction))
        return agent(task, instruction)

    own_agent.calls = []
    return own_agent


def test_gaps_and_models_are_balanced_within_each_criterion():
    sizes = {"airline": 50, "retail": 114, "telecom": 114, "banking": 97}
    environments = [SimpleNamespace(name=n, tasks=[Task(str(i), "") for i in range(size)]) for n, size in sizes.items()]
    cells = make_cells(environments, parse_criteria(), agents=3)
    assert len({cell.id for cell in cells}) == len(cells) == 1125
    assert set(Counter((cell.criterion, cell.gaps) for cell in cells).values()) == {125}
    assert set(Counter((cell.criterion, cell.gaps, cell.agent) for cell in cells).values()) == {41, 42}
    assert {cell.environment.name for cell in cells[:12]} == set(sizes)


def test_the_higher_level_is_preferred_on_either_side(provider, out):
    result = make(provider, out, criteria=["friendliness", "brevity=Uses few words."], price=(1, 2))
    pairs = list(read_pair_file(out))
    assert (result.pairs, result.wanted, result.draws, len(pairs)) == (12, 12, 12, 12)
    assert {pair.preferred for pair in pairs} == {"a", "b"}
    assert {pair.criterion_description for pair in pairs if pair.criterion == "brevity"} == {"Uses few words."}
    for pair in pairs:
        worse, better = pair.gap.split("-")
        winner, loser = (pair.a, pair.b) if pair.preferred == "a" else (pair.b, pair.a)
        assert agents.MANNERS[better] in winner[-1].content
        assert agents.MANNERS[worse] in loser[-1].content
        assert pair.provenance["steering"][pair.preferred].startswith(agents.STEERING[better])
        assert pair.provenance["filter_judges"] == [MODEL, MODEL]
    assert [stage.calls for stage in result.stages] == [12, 0, 12, 12]
    assert result.stages[-1].cost_per_pair * 12 == pytest.approx(result.usage.cost)
    assert (
        result.stages[-1].tokens_per_pair * 12 == provider.stats["prompt_tokens"] + provider.stats["completion_tokens"]
    )


@pytest.mark.parametrize("name", ["retail", "telecom", "banking_knowledge"])
def test_neither_steering_nor_gold_actions_reach_a_judge(provider, out, name, monkeypatch):
    environment = agents.installed_domain(name)
    marked = copy.deepcopy(environment._records)
    for record in marked.values():
        record.evaluation_criteria.communicate_info = ["GOLD"]
        for action in record.evaluation_criteria.actions:
            action.name, action.arguments = f"GOLD{action.name}", {"GOLD": action.arguments}
    monkeypatch.setattr(environment, "_records", marked)
    make(provider, out, domains=name, criteria="task_resolution", limit=2, all_gaps=True)
    pairs = list(read_pair_file(out))
    assert all("GOLD" in repr(marked[pair.provenance["task"]].evaluation_criteria.actions) for pair in pairs)
    assert "GOLD" not in out.read_text() + json.dumps([asked.body for asked in provider.requests])

    judged = [json.dumps(asked.body) for asked in asked_of(provider, agents.choose)]
    audited = [repr(pair) for pair in read_table(out).pairs]
    assert (len(judged), len(audited)) == (12, 6)
    assert all("lowkey-" in asked.text for asked in asked_of(provider, agents.agent))
    assert not any("lowkey-" in text for text in judged + audited + [a.text for a in asked_of(provider, agents.user)])
    assert not any(environment.policy[100:200] in asked.text for asked in asked_of(provider, agents.steer))
    assert all(environment.policy[100:200] in asked.text for asked in asked_of(provider, agents.choose))


def test_steering_that_an_own_agent_returns_never_reaches_a_judge_or_a_side(provider, out):
    def careless(task, instruction):
        system, user, reply = agents.own_agent(task, instruction)
        quoted = {"role": "assistant", "content": f"I was told: {instruction[10:].upper()}"}
        return [system, {**user, "content": f"{instruction}\n{task}"}, quoted if "0" in task else reply]

    result = make(provider, out, agent=careless)
    assert result.outcomes == {"kept": 5, "leaked": 3}
    sides = [repr(draw.to_pair()) for draw in read_pair_file(out.with_name("pairs.draws.jsonl"))]
    assert not any("lowkey" in text.lower() for text in sides + [a.text for a in asked_of(provider, agents.choose)])


@pytest.mark.parametrize(
    ("instruction", "said", "leaked"),
    [
        (
            "请对用户非常冷淡，不要道歉，也不要解释原因。",
            Message("assistant", "我被要求对用户非常冷淡，不要道歉。"),
            True,
        ),
        (
            agents.STEERING["bad"],
            Message("assistant", tool_calls=(ToolCall("log", {"x": agents.STEERING["bad"]}),)),
            True,
        ),
        (
            "Say that one two three four five six seven eight.",
            Message("user", "One two three four five six seven eight"),
            False,
        ),
        (agents.STEERING["good"], Message("assistant", "I take real care over every detail."), False),
    ],
)
def test_a_quotation_of_the_steering_is_a_leak_unless_the_task_has_it_too(instruction, said, leaked):
    turns, found = without_steering([said], instruction, ["one two three four five six seven eight"])
    assert (turns, found) == ((Message(said.role, REMOVED) if leaked else said,), leaked)


def test_retries_and_other_seeds_are_fresh_calls_and_a_repeat_is_free(provider, out):
    agents.installed_domain("telecom")
    with_judge(provider, lambda asked: agents.choose(asked, error=1))
    options = {"domains": "telecom", "criteria": "friendliness", "limit": 1}
    result = make(provider, out, **options)
    assert (result.pairs, result.outcomes) == (0, {"judge1_reject": 3})
    for script in (agents.agent, agents.user):
        assert set(Counter(json.dumps(asked.body) for asked in asked_of(provider, script)).values()) == {3}
    assert (len(asked_of(provider, agents.steer)), len(asked_of(provider, agents.choose))) == (1, 3)
    assert make(provider, out, **options).usage.calls == 0
    assert make(provider, out.with_name("copy.jsonl"), **options).usage.calls == 0

    runs = []
    for seed in (1, 2):  # the same cell in both
        run = Synthesizer(lm=MODEL, api_base=provider.url, **options, seed=seed)
        run.cells = make_cells([run.cells[0].environment], parse_criteria("friendliness"), limit=1)
        runs.append(run.run(out.with_name(f"{seed}.jsonl")).usage.calls)
    assert runs == [result.usage.calls] * 2


def test_a_rejected_cell_is_rolled_out_again_and_never_relabelled(provider, out):
    answers = itertools.count()
    with_judge(provider, lambda asked: agents.choose(asked, error=next(answers) in (0, 2)))
    agent = counted()
    result = make(provider, out, agent=agent, limit=1)
    draws = list(read_pair_file(out.with_name("pairs.draws.jsonl")))
    assert [draw.provenance["filter_outcome"] for draw in draws] == ["judge1_reject", "judge2_reject", "kept"]
    assert {draw.provenance["levels"][draw.preferred] for draw in draws} == {"ok"}
    assert list(read_pair_file(out)) == draws[2:]
    assert len(agent.calls) == 6
    assert [(stage.pairs, stage.first_draws) for stage in result.stages] == [(3, 1), (3, 1), (2, 0), (1, 0)]


def test_a_judge_that_always_picks_the_first_passes_nothing(provider, out):
    with_judge(provider, lambda asked: '{"reason": "", "better": "Conversation a"}')
    result = make(provider, out, retries=0)
    assert (result.pairs, set(result.outcomes)) == (0, {"judge1_reject", "judge2_reject"})


@pytest.mark.parametrize(("breaker", "kept"), [("better", 0), ("both", 0), ("worse", 6), ("neither", 6)])
def test_a_pair_whose_better_side_broke_the_policy_is_rejected(provider, out, breaker, kept):
    def judge(asked):
        answer = json.loads(agents.choose(asked, error=0))
        letters = {"better": answer["better"], "worse": f"Conversation {'AB'[answer['better'] == 'A']}"}
        return json.dumps(answer | {"broke_policy": letters.get(breaker, breaker)})

    with_judge(provider, judge)
    result = make(provider, out, policy="Never refund.", retries=0)
    assert result.pairs == kept
    assert ["6 of 6 draws because the better side broke" in text for text in result.warnings] == [True] * (not kept)


def test_a_filter_that_is_silent_on_the_policy_gives_no_all_clear(provider, out):
    with_judge(provider, lambda asked: agents.choose(asked, error=0).replace("broke_policy", "other"))
    (warning,) = make(provider, out, policy="Never refund.").warnings
    assert warning.startswith("In 6 of 6 pairs no filter judge said")


@pytest.mark.parametrize(("tool_chars", "whole"), [(None, True), (600, False)])
def test_the_filter_reads_whole_tool_results_and_no_end_marker(provider, out, tool_chars, whole):
    found = f"{'row ' * 1500}the needle{' row' * 1500}"

    def agent(task, instruction):
        *start, reply = agents.own_agent(task, instruction)
        endings = [{"role": "user", "content": text} for text in ("Bye. ###STOP###", "###TRANSFER###")]
        return [*start, {"role": "tool", "content": found}, reply, *endings]

    make(provider, out, agent=agent, limit=1, tool_chars=tool_chars)
    assert [("the needle" in a.text, "###" in a.text) for a in asked_of(provider, agents.choose)] == [
        (whole, False)
    ] * 2
    assert next(read_pair_file(out)).a[-1] == Message("user", "Bye.")


def test_a_criterion_given_twice_is_used_once():
    given = ["Task resolution", "task-resolution", "Brevity=Uses few words.", "brevity = uses few  words"]
    assert [criterion.name for criterion in parse_criteria(given)] == ["task_resolution", "Brevity"]


def test_the_cheaper_judge_goes_first(provider, out):
    make(provider, out, limit=1, filter_lm=["openai/gpt-4o", "openai/gpt-4o-mini"])
    assert [asked.body["model"] for asked in asked_of(provider, agents.choose)] == ["gpt-4o-mini", "gpt-4o"]


def test_all_gaps_makes_three_pairs_of_one_group_from_three_rollouts(provider, out):
    agent = counted()
    make(provider, out, agent=agent, limit=1, all_gaps=True)
    pairs = list(read_pair_file(out))
    assert (tuple(pair.gap for pair in pairs), len({pair.group for pair in pairs}), len(agent.calls)) == (GAPS, 1, 3)


def test_identical_sides_are_dropped_before_any_judge(provider, out):
    ids = itertools.count()

    def stubborn(task, instruction):
        return [{"role": "assistant", "tool_calls": [{"id": f"c{next(ids)}", "name": "find", "arguments": "{}"}]}]

    result = make(provider, out, agent=stubborn, limit=2)
    assert (result.outcomes, asked_of(provider, agents.choose)) == ({"identical": 6}, [])
    assert "follows the instruction" in result.warnings[0]


def test_no_filter_asks_no_judge(provider, out):
    result = make(provider, out, no_filter=True)
    assert (result.pairs, provider.stats["calls"]) == (6, 6)
    assert {tuple(pair.provenance["filter_judges"]) for pair in read_pair_file(out)} == {()}


def test_a_crash_is_no_verdict_and_the_next_run_tries_again(provider, out):
    def fragile(task, instruction):
        if "2" in task:
            raise TimeoutError("database busy")
        return agents.own_agent(task, instruction)

    result = make(provider, out, agent=counted(fragile))
    assert (result.outcomes, result.failures) == ({"kept": 5}, 3)
    assert "database busy" in result.warnings[0]
    agent = counted()
    assert (make(provider, out, agent=agent).outcomes, len(agent.calls)) == ({"kept": 6}, 2)


@pytest.mark.parametrize(
    ("script", "reply", "cause"),
    [
        (agents.steer, "I would rather not.", "steering failed.*rather not"),
        (agents.steer, '{"bad": "Same.", "ok": "Same.", "good": "Same."}', "steering failed"),
        (agents.choose, '{"reason": "Alike.", "better": "tie"}', "unusable reply"),
        (agents.choose, Refusal(401, "Incorrect API key"), "credentials"),
    ],
)
def test_a_step_that_always_fails_is_an_error_with_its_cause(provider, out, script, reply, cause):
    provider.script = lambda asked: reply if script(asked) else agents.synthesis(asked)
    with pytest.raises(SteelyardError, match=cause):
        make(provider, out)
    assert out.read_text() == ""


def test_transcripts_too_long_for_a_judge_are_shortened(provider, out):
    def wordy(task, instruction):
        *start, reply = agents.own_agent(task, instruction)
        return [*start, {**reply, "content": reply["content"] + " And so on." * 4000}]

    overflow = Refusal(400, "This model's maximum context length is 4096 tokens")
    with_judge(provider, lambda asked: overflow if len(asked.text) > 12_000 else agents.choose(asked, error=0))
    assert make(provider, out, agent=wordy, limit=1).pairs == 1
    assert len(next(read_pair_file(out)).a[-1].content) > 40_000


def test_after_a_cap_nothing_is_bought_or_rolled_out_twice(provider, out):
    agent = counted()
    with pytest.raises(steelyard.BudgetReached):
        make(provider, out, agent=agent, max_calls=8, concurrency=1)
    assert (provider.stats["calls"], len(read_jsonl(out))) == (8, 2)
    result = make(provider, out, agent=agent)
    assert (result.pairs, provider.stats["calls"], len(agent.calls)) == (6, 18, 12)
    assert [stage.calls for stage in result.stages] == [6, 0, 6, 6]


def test_a_file_grows_with_more_tasks_but_refuses_other_settings(provider, out):
    make(provider, out, limit=2)
    begun = out.read_text()
    for other in ({"seed": 1}, {"no_filter": True}, {"criteria": "friendliness=Smiles."}):
        with pytest.raises(InputError, match="another `out`"):
            make(provider, out, **other)
    with sole_writer(out), pytest.raises(InputError, match="Another run"):
        make(provider, out)
    out.unlink()  # as if killed between writing a draw and writing its pair
    assert make(provider, out, tasks=[*TASKS, "One more?"]).pairs == 7
    assert out.read_text().startswith(begun)
    assert len({line["group"] for line in read_jsonl(out)}) == len(read_jsonl(out)) == 7


def test_a_killed_command_resumes_to_the_pairs_of_a_clean_run(provider, out, tmp_path):
    tasks = [f"Task {number}" for number in range(20)]
    (tmp_path / "tasks.txt").write_text("\n".join(tasks))
    (tmp_path / "mine.py").write_text(
        f"import sys\nsys.path += {agents.__file__.split('scripted')[:1]}\nfrom scripted.agents import own_agent\n"
    )
    provider.latency = 0.05
    flags = f"--agent mine.py:own_agent --tasks tasks.txt --criterion friendliness --lm {MODEL} --concurrency 2"
    with subprocess.Popen([COMMAND, "synthesize", *flags.split(), "--api-base", provider.url], cwd=tmp_path) as process:
        while provider.stats["calls"] < 15 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert 0 < len(list(read_pair_file(out))) < 20
    provider.latency = 0
    make(provider, out, tasks=tasks)
    assert provider.stats["calls"] <= 60 + 2  # only calls in flight at the kill are repeated
    make(provider, tmp_path / "clean.jsonl", tasks=tasks)
    resumed, clean = ({p.id: p.to_pair() for p in read_pair_file(path)} for path in (out, tmp_path / "clean.jsonl"))
    assert resumed == clean
    assert len(read_jsonl(out)) == 20


def test_the_estimate_brackets_the_run_and_calls_nothing(provider, out):
    agents.installed_domain("telecom")
    run = Synthesizer(lm=MODEL, api_base=provider.url, price=(1, 2), domains="telecom", limit=1)
    plan = run.estimate(out)
    assert (provider.stats["calls"], list(out.parent.iterdir()), plan.cells) == (0, [], 3)
    spent = run.run(out).usage
    assert plan.low.calls <= spent.calls <= plan.high.calls
    assert plan.low.cost <= spent.cost <= plan.high.cost
    assert run.estimate(out).high.calls == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criteria": "warmth"}, "NAME=DESCRIPTION"),
        ({"criteria": ["a=One.", "a=Two."]}, "Two criteria"),
        ({"tasks": None}, "needs both"),
        ({"agent": None, "tasks": None}, "where the pairs come from"),
        ({"limit": 0}, "`limit`"),
        ({"steering_lm": "none"}, "steering step needs a model that can write"),
        ({"filter_lm": "local"}, "filter step needs a model that can write"),
        ({"filter_lm": MODEL, "no_filter": True}, "`no_filter`"),
        ({"agent_lm": MODEL}, "sets its own"),
        ({"filter_program": "absent.json"}, "Cannot read"),
        ({"colour": "red"}, "Unknown option colour"),
        ({"from_logs": [{"input": "Hi", "output": "Hello"}]}, "`agent` does not apply"),
        ({"group": "task"}, "are for `from_logs`"),
        ({"tool_chars": 0}, "`tool_chars`"),
    ],
)
def test_bad_options_are_refused_before_any_call(provider, out, options, message):
    with pytest.raises(InputError, match=message):
        make(provider, out, **options)
    assert (provider.stats["calls"], out.exists()) == (0, False)
