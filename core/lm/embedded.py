"""The embedded judge: a T5 model that answers yes or no.

On the CPU it runs in eight bits on CTranslate2. On a GPU it runs on torch, which brings its own CUDA libraries and
supports Apple's chips, where CTranslate2 does neither.
"""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from filelock import FileLock
from tokenizers import Tokenizer

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.home import cache_folder
from steelyard.core.lm.backend import Call, Reply
from steelyard.core.lm.devices import device, on_device
from steelyard.core.lm.downloads import local_lm, model_folder
from steelyard.core.lm.failures import Fault, ProviderFault, RunStopped
from steelyard.core.lm.local import LocalBackend, choice_reply

logger = logging.getLogger(__name__)

MOST_TOKENS = 1024  # attention's memory grows with the square of this


class EmbeddedBackend(LocalBackend):
    def __init__(self, name: str, checkpoint: str) -> None:
        # One prompt per core is faster than several cores per prompt, and keeps a score free of its batch.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._workers = min(cores or 1, 8)
        super().__init__(name, checkpoint, "local-yes-no", self._workers)

    def _load(self) -> None:
        self._on_gpu = device() != "cpu"
        folder = model_folder(self.checkpoint) if self._on_gpu else converted(self.checkpoint)
        with local_lm(self.checkpoint).loading():
            if self._on_gpu:
                from transformers import AutoModelForSeq2SeqLM

                self._model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype="float32").eval()  # T5 overflows fp16
                self._gpu_turn = threading.Lock()
            else:
                import ctranslate2

                self._model = ctranslate2.Translator(str(folder), inter_threads=self._workers, intra_threads=1)
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "</s>" in judged text is text

    def _answer(self, call: Call, cancelled: threading.Event) -> Reply:
        if "choices" not in call:
            raise RunStopped(f"{self.info.name} only answers yes or no. This step needs a chat model: change `lm`.")
        source = self._tokenizer.encode("\n\n".join(message["content"] for message in call["messages"]))
        if len(source) > MOST_TOKENS:
            raise ProviderFault(Fault.OVERFLOW, f"{len(source)} tokens, over {MOST_TOKENS}", sent=False)
        logits = self._torch_logits(source.ids) if self._on_gpu else self._int8_logits(source.tokens)
        spellings = {
            choice: [self._tokenizer.encode(word).ids[0] for word in (choice, choice.capitalize())]
            for choice in call["choices"]
        }
        return choice_reply({c: float(np.logaddexp.reduce(logits[ids])) for c, ids in spellings.items()}, len(source))

    def _int8_logits(self, tokens: list[str]) -> np.ndarray:
        (result,) = self._model.translate_batch([tokens], beam_size=1, max_decoding_length=1, return_logits_vocab=True)
        return np.array(result.logits[0][0], dtype=float)

    def _torch_logits(self, ids: list[int]) -> np.ndarray:
        import torch

        def first_logits(place: str) -> np.ndarray:
            start = torch.tensor([[self._model.config.decoder_start_token_id]], device=place)
            with torch.inference_mode():
                output = self._model(torch.tensor([ids], device=place), decoder_input_ids=start)
            return np.asarray(output.logits[0, 0].cpu().numpy(), dtype=float)

        with self._gpu_turn:  # a failure moves the model, which no other thread may be using
            return on_device(self._model, first_logits)


def converted(checkpoint: str) -> Path:
    """The checkpoint as int8, converted once. A child process does it, so that its memory is given back."""
    source = str(Path(checkpoint).resolve()) if Path(checkpoint).is_dir() else checkpoint
    digest = hashlib.sha256(source.encode()).hexdigest()[:8]
    target = cache_folder("models") / f"{Path(source).name}-{digest}-smooth-int8"
    with FileLock(f"{target}.lock"):
        if not target.exists():
            original, draft = model_folder(source), target.with_name(f"{target.name}.partial")
            logger.info(f"Converting {checkpoint} to int8 (once).")
            command = [sys.executable, "-m", "steelyard.core.lm.t5_conversion", str(original), str(draft)]
            finished = subprocess.run(command, capture_output=True, text=True, check=False)
            if finished.returncode:
                shutil.rmtree(draft, ignore_errors=True)
                killed = finished.returncode < 0
                cause = "it was killed, likely for memory" if killed else finished.stderr.strip().splitlines()[-1]
                raise ModelUnavailableError(
                    f"Converting {checkpoint} failed ({cause}). Set `lm` to the smaller local/google/flan-t5-base."
                )
            shutil.copyfile(original / "tokenizer.json", draft / "tokenizer.json")
            draft.rename(target)
    return target
