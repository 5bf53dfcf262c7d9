import runpy
from pathlib import Path

import dspy

EXAMPLES = Path(__file__).parents[2] / "runs" / "examples"


def printed(name, model, provider, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", "scripted")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setattr("sys.argv", [name, model])
    runpy.run_path(str(EXAMPLES / name))
    return capsys.readouterr().out


def test_compile_a_judge(provider, monkeypatch, capsys):
    uncached = dspy.LM("openai/scripted", api_base=provider.url, api_key="none", model_type="chat", cache=False)
    monkeypatch.setattr(dspy, "configure", lambda lm: None)  # it would outlast this test
    with dspy.context(lm=uncached):
        assert "% after" in printed("compile_a_judge.py", "openai/scripted", provider, monkeypatch, capsys)
    assert sorted({asked.text.count("<example>") for asked in provider.requests}) == [0, 8]


def test_learn_a_metric_then_swap_its_provider(provider, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert "Score " in printed("learn_a_metric.py", "openai/scripted", provider, monkeypatch, capsys)
    assert "openai/other: held-out τ" in printed("swap_the_provider.py", "openai/other", provider, monkeypatch, capsys)
