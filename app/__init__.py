"""Learn an evaluation metric from a task description and under 100 human ratings."""

import importlib
from typing import TYPE_CHECKING, Any

from steelyard import aliases

if TYPE_CHECKING:
    from steelyard.auditing import audit
    from steelyard.checking import check
    from steelyard.comparing import assert_not_worse, compare, rank
    from steelyard.core.environments.domains import tau_bench
    from steelyard.core.environments.protocol import Episode
    from steelyard.core.errors import InputError, SteelyardError
    from steelyard.core.lm.failures import BudgetReached
    from steelyard.diagnosing import diagnose
    from steelyard.learning import Learner, learn, refit
    from steelyard.metric_bank.registry import metric
    from steelyard.optimizers.fusion.fitting import fuse
    from steelyard.optimizers.synthesis.synthesizer import synthesize
    from steelyard.optimizing import optimize
    from steelyard.programs.learned.metric import LearnedMetric
    from steelyard.saved import load

# Loaded on first use, so that importing the package and `steelyard --help` stay instant.
_HOMES = {
    "BudgetReached": "core.lm.failures",
    "Episode": "core.environments.protocol",
    "InputError": "core.errors",
    "LearnedMetric": "programs.learned.metric",
    "Learner": "learning",
    "SteelyardError": "core.errors",
    "assert_not_worse": "comparing",
    "audit": "auditing",
    "check": "checking",
    "compare": "comparing",
    "diagnose": "diagnosing",
    "fuse": "optimizers.fusion.fitting",
    "learn": "learning",
    "load": "saved",
    "metric": "metric_bank.registry",
    "optimize": "optimizing",
    "rank": "comparing",
    "refit": "learning",
    "synthesize": "optimizers.synthesis.synthesizer",
    "tau_bench": "core.environments.domains",
}

__all__ = [
    "BudgetReached",
    "Episode",
    "InputError",
    "LearnedMetric",
    "Learner",
    "SteelyardError",
    "assert_not_worse",
    "audit",
    "check",
    "compare",
    "diagnose",
    "fuse",
    "learn",
    "load",
    "metric",
    "optimize",
    "rank",
    "refit",
    "synthesize",
    "tau_bench",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'steelyard' has no attribute {name!r}")
    return getattr(importlib.import_module(f"steelyard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


aliases.install()
