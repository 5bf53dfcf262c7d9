import gc
import os
import signal
import sys

import pytest

from provider import Provider

# Test processes already fill the cores, and torch's threads spin while they wait for one.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A plain dspy.LM would fetch a list of models.
os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
# Each full collection looks through the millions of objects that torch, litellm and DSPy import.
gc.set_threshold(100_000)
# A background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

_modules_frozen = 0


@pytest.fixture(autouse=True)
def imports_are_never_collected():
    """What torch, litellm and DSPy import stays for good, and looking through it costs a second a collection."""
    global _modules_frozen
    if len(sys.modules) > _modules_frozen + 200:
        _modules_frozen = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    """An empty store and no keys for every test. Converted models and card vectors are slow to make, so are shared."""
    folder = tmp_path_factory.mktemp("home")
    for name in ("models", "colbert"):
        (folder / name).symlink_to(request.config.cache.mkdir(f"steelyard-{name}"))
    monkeypatch.setenv("STEELYARD_HOME", str(folder))
    for name in list(os.environ):
        if name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")) or name == "STEELYARD_LM":
            monkeypatch.delenv(name)
    return folder


@pytest.fixture(autouse=True, scope="session")
def models_stay_loaded():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("steelyard.metric_bank.models.pool.IDLE_ALLOWANCE_MB", 4000)
        yield


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr("steelyard.core.lm.scheduler.FIRST_PAUSE", 0.002)
    # Scripted judges agree with the labels plainly or not at all, so a p-value to 0.01 is fine enough.
    monkeypatch.setattr("steelyard.optimizers.fusion.fitting.PERMUTATIONS", 99)
    with Provider() as server:
        yield server
