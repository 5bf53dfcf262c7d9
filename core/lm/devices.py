"""Where local models run: on a GPU that works, and otherwise on the CPU."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")

_device: str | None = None


def device() -> str:
    """`cuda` or `mps` if torch can compute there, else `cpu`. Imports torch."""
    global _device
    if _device is None:
        import torch

        found = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        try:
            # A GPU can be listed and still lack a library, a kernel for its chip, or free memory.
            ones = torch.ones(2, 2, device=found)
            (ones @ ones).cpu()
            _device = found
        except RuntimeError as error:
            _give_up(error)
    return _device or "cpu"


def on_device(model: Any, work: Callable[[str], T]) -> T:
    """Move a torch `model` to `device()` and call `work` with that device's name, for it to put its tensors on.

    If the GPU fails, as when it runs out of memory, `work` runs again on the CPU, and so does all later work.
    """
    place = device()
    try:
        return work(_moved(model, place))
    except Exception as error:  # a missing compiler or library is not always torch's RuntimeError
        if place == "cpu":
            raise
        failure = error.with_traceback(None)  # whose frames hold the GPU's memory
    result = work(_moved(model, "cpu"))  # an error that is not the GPU's is raised here
    _give_up(failure)
    return result


def gpu_in_use() -> bool:
    return _device not in (None, "cpu")


def _moved(model: Any, place: str) -> str:
    if next(model.parameters()).device.type != place:
        model.to(place)
        if place == "cpu":
            model.float()  # most CPUs emulate half precision, many times slower
    return place


def _give_up(error: Exception) -> None:
    global _device
    if _device != "cpu":
        cause = str(error).strip().partition("\n")[0][:200]
        logger.warning(f"The GPU cannot be used ({cause}), so local models run on the CPU.")
    _device = "cpu"
