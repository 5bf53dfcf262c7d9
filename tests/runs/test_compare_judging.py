import re
import runpy
from pathlib import Path

import pytest
from click.testing import CliRunner

from support import MODEL, TASK, rated, write_jsonl

SCRIPT = Path(__file__).parents[2] / "runs" / "benchmarks" / "compare_judging.py"


@pytest.fixture
def compare(provider, tmp_path, monkeypatch):
    monkeypatch.setattr("steelyard.metric_bank.retrieval.relevance", lambda task, cards: [0.0] * len(cards))
    data = write_jsonl(tmp_path / "rated.jsonl", rated(48))
    fixed = [data, "--task", TASK, "--lm", MODEL, "--api-base", provider.url, "--model-seconds", 0]
    main = runpy.run_path(str(SCRIPT))["main"]
    return lambda *flags: CliRunner().invoke(main, list(map(str, [*fixed, *flags])), catch_exceptions=False)


def calls_after(word, text):
    return [int(number.replace(",", "")) for number in re.findall(rf"{word} ([\d,]+) calls", text)]


def test_both_ways_are_learned_and_the_panel_is_cheaper(compare, provider):
    printed = compare().stdout
    assert printed.startswith("Estimate, panel")
    panel, separate = calls_after("Spent", printed)
    assert panel + separate == provider.stats["calls"]
    assert separate > 2 * panel
    assert [float(tau) > 0.5 for tau in re.findall(r"Held-out τ +(\S+)", printed)] == [True, True]
    lead, margin = map(float, re.search(r"Panel less separate: (\S+) ± (\S+)", printed).groups())
    assert 0 < margin < 0.3 and abs(lead) < 0.3


def test_a_dry_run_only_estimates(compare, provider):
    panel, separate = calls_after(":", compare("--dry-run").stdout)
    assert separate > panel > provider.stats["calls"] == 0


def test_one_cap_covers_both_runs(compare, provider):
    stopped = compare("--max-calls", 280)
    assert stopped.exit_code == 1
    assert stopped.stderr.count("So far") == 2
    assert provider.stats["calls"] == 280
