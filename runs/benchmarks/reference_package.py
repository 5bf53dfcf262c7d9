"""The `autometrics-ai` half of reference_cost.py, which runs it in that package's own environment.

    python reference_package.py URL TASK

It learns from train.jsonl in the current folder with the package's defaults, scores new.jsonl, and writes result.json.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from runs import harness

STARTED = time.monotonic()


def dataset(name: str, task: str) -> Any:
    import pandas as pd
    from autometrics.dataset.Dataset import Dataset

    frame = pd.DataFrame(harness.read_rows(Path(f"{name}.jsonl")))[["id", "input", "output", "label"]]
    columns = {"data_id_column": "id", "input_column": "input", "output_column": "output", "reference_columns": []}
    return Dataset(frame, ["label"], ["id", "input", "output"], [], name, task_description=task, **columns)


def main(url: str, task: str) -> None:
    import dspy
    from autometrics.autometrics import Autometrics
    from autometrics.util import report_card

    report_card.run_robustness = lambda *_, **__: {"available": False}  # the package has no switch for it
    lm = dspy.LM(harness.SCRIPTED, api_base=url, api_key="no-key", model_type="chat")
    dspy.configure(lm=lm)
    found = Autometrics().run(dataset("train", task), "label", generator_llm=lm, judge_llm=lm)
    learning = harness.served(url)
    times = {"seconds": round(time.monotonic() - STARTED, 1), "cpu_seconds": round(time.process_time(), 1)}
    scores = found["regression_metric"].predict(dataset("new", task))
    result = {
        "learn": learning | times,
        "score": {**harness.served(url, learning), "rows": len(scores)},
        "candidates": len(found["all_generated_metrics"]),
        "kept": [metric.get_name() for metric in found["top_metrics"]],
    }
    Path("result.json").write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
