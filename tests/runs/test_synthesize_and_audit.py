import runpy

from support import MODEL, read_jsonl


def test_the_example_makes_pairs_and_audits_a_judge_on_them(provider, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example"])
    for name, value in {"STEELYARD_LM": MODEL, "OPENAI_API_BASE": provider.url, "OPENAI_API_KEY": "unused"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # or dspy.LM downloads its list of models
    runpy.run_path(str(request.config.rootpath / "runs" / "examples" / "synthesize_and_audit.py"))
    pairs, printed = len(read_jsonl(tmp_path / "pairs.jsonl")), capsys.readouterr().out
    assert pairs > 6
    assert f"Kept {pairs} pairs" in printed
    assert f"of {pairs} pairs from 6 groups" in printed
    assert f"{MODEL} is favoured" in printed
