"""The loaded models, shared between metrics and kept within a memory allowance."""

import gc
import os
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from steelyard.core.lm.devices import gpu_in_use

T = TypeVar("T")

# One model call at a time: each already uses every core, and tokenizers are not safe to share between threads.
MODEL_LOCK = threading.RLock()
IDLE_ALLOWANCE_MB = 1000
_WORTH_COLLECTING_MB = 500  # a collection takes a second, and most of a model is freed without one

_loaded: dict[Hashable, tuple[Any, int]] = {}  # least recently used first
_inherited: list[Any] = []


def shared(key: Hashable, size_mb: int, load: Callable[[], T]) -> T:
    """The model stored under `key`. To make room for a new one, the least recently used are freed first."""
    with MODEL_LOCK:
        if key not in _loaded:
            while _loaded and size_mb + sum(size for _, size in _loaded.values()) > IDLE_ALLOWANCE_MB:
                del _loaded[next(iter(_loaded))]
                gc.collect()
            _loaded[key] = (load(), size_mb)
        _loaded[key] = _loaded.pop(key)
        model: T = _loaded[key][0]
        return model


def usable_memory_mb() -> float:
    """The share of the machine's or container's memory that weights may take. Infinite where it cannot be read."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ValueError, OSError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return 0.6 * min(limits) / 1e6


def release_models() -> None:
    """Free every model that the bank or retrieval has loaded. Each loads again when it is next needed."""
    with MODEL_LOCK:
        held_mb = sum(size for _, size in _loaded.values())
        _loaded.clear()
        if held_mb > _WORTH_COLLECTING_MB:
            gc.collect()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()


def _set_aside_gpu_models() -> None:
    """A forked child can neither use nor free what is on its parent's GPU, so it loads its own models."""
    if gpu_in_use():
        _inherited.extend(_loaded.values())
        _loaded.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_set_aside_gpu_models)
