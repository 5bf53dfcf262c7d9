"""A model's files: whether they are on this machine, and fetching them, never without saying so first."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from steelyard.core.errors import ModelUnavailableError

logger = logging.getLogger(__name__)

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "spm.model", "tokenizer.model")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    name: str  # a Hugging Face id or a folder
    download_mb: int  # 0 when unknown
    purpose: str  # what needs it, for messages
    files: tuple[str, ...] = ()  # by default, a transformers model's weights, configuration and vocabulary

    def is_downloaded(self) -> bool:
        return self._local_folder() is not None

    def fetch(self) -> Path:
        """The folder that holds the files. A complete copy is used without touching the network."""
        if folder := self._local_folder():
            return folder
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, list_repo_files

        with self._downloading():
            wanted = list(self.files) or _model_files(list_repo_files(self.name))
            sizes = (get_hf_file_metadata(hf_hub_url(self.name, name)).size or 0 for name in wanted)
            megabytes = self.download_mb or round(sum(sizes) / 1e6)
            logger.warning("Downloading %s (about %s MB) for %s.", self.name, f"{megabytes:,}", self.purpose)
            # File by file, as transformers does: a snapshot needs a listing by commit, which some mirrors lack.
            first, *_ = [Path(hf_hub_download(self.name, name)) for name in wanted]
            return first.parents[wanted[0].count("/")]

    def config(self) -> dict[str, Any]:
        """The model's config.json, fetched without its weights."""
        from huggingface_hub import hf_hub_download

        with self._downloading():
            folder = self._local_folder()
            path = folder / "config.json" if folder else Path(hf_hub_download(self.name, "config.json"))
            return dict(json.loads(path.read_text(encoding="utf-8")))

    @contextmanager
    def _downloading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the hub's client raises from several unrelated families, which vary by version
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403) or "gated" in str(error).lower():
                fix = "If the model is gated or private, accept its terms on huggingface.co and set HF_TOKEN."
            else:
                fix = f"Check the name and the connection, or fetch it with `hf download {self.name}`."
            cause = _first_line(error)
            raise ModelUnavailableError(f"Cannot download {self.name} for {self.purpose} ({cause}). {fix}") from error

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Report damaged or unsuitable files as this model being unavailable."""
        from safetensors import SafetensorError

        try:
            yield
        except (OSError, ValueError, KeyError, RuntimeError, EOFError, UnpicklingError, SafetensorError) as error:
            raise ModelUnavailableError(
                f"Cannot load {self.name} for {self.purpose} ({_first_line(error)}). "
                "Check that it is the right kind of model, or delete it and download it again."
            ) from error

    def _local_folder(self) -> Path | None:
        if (folder := Path(self.name).expanduser()).is_dir():
            return folder
        from huggingface_hub import try_to_load_from_cache

        marker = self.files[0] if self.files else "config.json"
        with suppress(ValueError):  # not a model id; fetching it says so
            if isinstance(found := try_to_load_from_cache(self.name, marker), str):
                folder = Path(found).parents[marker.count("/")]
                if all((folder / name).is_file() for name in self.files) if self.files else _holds_model(folder):
                    return folder
        return None


def local_lm(checkpoint: str) -> Checkpoint:
    return Checkpoint(checkpoint, 0, "use as a local LM")


def model_folder(checkpoint: str) -> Path:
    """The folder of a local LM, given its Hugging Face id or already a folder."""
    return local_lm(checkpoint).fetch()


def weight_files(folder: Path) -> list[Path]:
    first = next((folder / name for name in _WEIGHTS if (folder / name).is_file()), folder / _WEIGHTS[0])
    if first.suffix != ".json":
        return [first]
    return [folder / name for name in sorted(set(json.loads(first.read_text("utf-8"))["weight_map"].values()))]


def _holds_model(folder: Path) -> bool:
    return all(map(Path.is_file, weight_files(folder))) and any((folder / name).is_file() for name in _VOCABULARIES)


def _model_files(listed: Sequence[str]) -> list[str]:
    """One copy of the weights, with the configuration and vocabulary. Never code."""
    top = [name for name in listed if "/" not in name]
    weights = [name for name in top if name.startswith("model") and name.endswith(".safetensors")]
    weights = weights or [name for name in top if name.startswith("pytorch_model") and name.endswith(".bin")]
    return weights + [name for name in top if name.endswith((".json", ".txt", ".model", ".jinja"))]


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
