"""Learn an evaluation metric from a task description and under 100 human ratings."""

import importlib
import threading
from typing import TYPE_CHECKING, Any

from steelyard import aliases

_MODULES = ("adapters", "bank")
_importing = threading.RLock()  # DSPy breaks when two threads import it at once

if TYPE_CHECKING:
    from steelyard import adapters as adapters
    from steelyard import bank as bank
    from steelyard.api import learn as learn
    from steelyard.api import refit as refit
    from steelyard.api import rubric as rubric
    from steelyard.auditing import audit as audit
    from steelyard.checking import check as check
    from steelyard.comparing import assert_not_worse as assert_not_worse
    from steelyard.comparing import compare as compare
    from steelyard.comparing import rank as rank
    from steelyard.compiling import compile_steps as compile_steps
    from steelyard.core.environments.domains import tau_bench as tau_bench
    from steelyard.core.environments.protocol import Episode as Episode
    from steelyard.core.errors import InputError as InputError
    from steelyard.core.errors import SteelyardError as SteelyardError
    from steelyard.core.lm.failures import BudgetReached as BudgetReached
    from steelyard.core.lm.options import ModelOptions as ModelOptions
    from steelyard.core.reading import ColumnOptions as ColumnOptions
    from steelyard.diagnosing import diagnose as diagnose
    from steelyard.learning import Learner as Learner
    from steelyard.metric_bank.registry import metric as metric
    from steelyard.optimizers.evaluation.sampling import diverse_order as diverse_order
    from steelyard.optimizers.evaluation.sampling import mixed_order as mixed_order
    from steelyard.optimizers.fusion.fitting import fit as fit
    from steelyard.optimizers.fusion.fitting import fuse as fuse
    from steelyard.optimizers.synthesis.synthesizer import synthesize as synthesize
    from steelyard.optimizing import optimize as optimize
    from steelyard.programs.judging.faithfulness import Faithfulness as Faithfulness
    from steelyard.programs.judging.judges import Judge as Judge
    from steelyard.programs.learned.metric import LearnedMetric as LearnedMetric
    from steelyard.programs.proposing.proposers import Proposer as Proposer
    from steelyard.programs.proposing.teacher import Teacher as Teacher
    from steelyard.saved import load as load

# Loaded on first use, so that importing the package and `steelyard --help` stay instant.
_HOMES = {
    "BudgetReached": "core.lm.failures",
    "ColumnOptions": "core.reading",
    "Episode": "core.environments.protocol",
    "Faithfulness": "programs.judging.faithfulness",
    "InputError": "core.errors",
    "Judge": "programs.judging.judges",
    "LearnedMetric": "programs.learned.metric",
    "Learner": "learning",
    "ModelOptions": "core.lm.options",
    "Proposer": "programs.proposing.proposers",
    "SteelyardError": "core.errors",
    "Teacher": "programs.proposing.teacher",
    "assert_not_worse": "comparing",
    "audit": "auditing",
    "check": "checking",
    "compare": "comparing",
    "compile_steps": "compiling",
    "diagnose": "diagnosing",
    "diverse_order": "optimizers.evaluation.sampling",
    "fit": "optimizers.fusion.fitting",
    "fuse": "optimizers.fusion.fitting",
    "learn": "api",
    "load": "saved",
    "metric": "metric_bank.registry",
    "mixed_order": "optimizers.evaluation.sampling",
    "optimize": "optimizing",
    "rank": "comparing",
    "refit": "api",
    "rubric": "api",
    "synthesize": "optimizers.synthesis.synthesizer",
    "tau_bench": "core.environments.domains",
}

__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in (*_HOMES, *_MODULES):
        raise AttributeError(f"module 'steelyard' has no attribute {name!r}")
    with _importing:
        module = importlib.import_module(f"steelyard.{_HOMES.get(name, name)}")
    return module if name in _MODULES else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]


aliases.install()
