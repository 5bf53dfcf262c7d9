"""The adapters inside frameworks that are too large for CI. Install them, and run `pytest` on this file by name."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from steelyard import adapters

from support import essays, free_metric

ROWS = [essays(1, 1, shift)[0] for shift in (-3, 1)]


def expected():
    return free_metric().score(ROWS).score.tolist()


def test_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    genai = pytest.importorskip("mlflow.genai")
    data = [{"inputs": {"question": row["input"]}, "outputs": row["output"]} for row in ROWS]
    result = genai.evaluate(data=data, scorers=[adapters.mlflow_scorer(free_metric())])
    assert result.metrics["steelyard/mean"] == pytest.approx(sum(expected()) / 2)


def test_deepeval(tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPEVAL_TELEMETRY_OPT_OUT", "YES")
    monkeypatch.chdir(tmp_path)
    deepeval = pytest.importorskip("deepeval")
    from deepeval.test_case import LLMTestCase

    cases = [LLMTestCase(input=row["input"], actual_output=row["output"]) for row in ROWS]
    results = deepeval.evaluate(cases, [adapters.deepeval_metric(free_metric())]).test_results
    assert sorted((one.metrics_data[0].score, one.success) for one in results) == list(
        zip(expected(), (False, True), strict=True)
    )


def test_trl_trains_on_it(tmp_path):
    trl = pytest.importorskip("trl")
    from datasets import Dataset

    size = {"max_steps": 1, "per_device_train_batch_size": 2, "num_generations": 2, "max_completion_length": 8}
    settings = trl.GRPOConfig(
        str(tmp_path), **size, use_cpu=True, bf16=False, logging_steps=1, report_to="none", save_strategy="no"
    )
    prompts = Dataset.from_list([{"prompt": [{"role": "user", "content": row["input"]}]} for row in ROWS])
    trainer = trl.GRPOTrainer(
        "HuggingFaceTB/SmolLM2-135M-Instruct", adapters.trl_reward(free_metric()), settings, prompts
    )
    trainer.train()
    assert 0 < trainer.state.log_history[0]["rewards/steelyard_reward/mean"] < 1


def test_promptfoo(tmp_path):
    if not shutil.which("promptfoo"):
        pytest.skip("promptfoo is not on PATH")
    free_metric().save(tmp_path / "metric")
    (tmp_path / "gate.py").write_text(
        'from steelyard import adapters\nget_assert = adapters.promptfoo_assertion("metric", "input")\n'
    )
    tests = [{"vars": row, "assert": [{"type": "python", "value": "file://gate.py"}]} for row in ROWS]
    (tmp_path / "config.json").write_text(
        json.dumps({"prompts": ["{{output}}"], "providers": ["echo"], "tests": tests})
    )
    quiet = {f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING")}
    variables = {**os.environ, **quiet, "PROMPTFOO_PYTHON": sys.executable, "PROMPTFOO_CONFIG_DIR": str(tmp_path)}
    subprocess.run(
        ["promptfoo", "eval", "-c", "config.json", "-o", "out.json"], cwd=tmp_path, env=variables, check=False
    )
    results = json.loads((tmp_path / "out.json").read_text())["results"]["results"]
    assert sorted((one["score"], one["success"]) for one in results) == list(
        zip(expected(), (False, True), strict=True)
    )
