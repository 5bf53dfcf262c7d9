"""colbert-ai's encoder, loaded without an index, a compiler, remote code or lasting side effects."""

import io
import json
import multiprocessing
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.lm.downloads import Checkpoint
from steelyard.core.progress import track
from steelyard.metric_bank.models.pool import MODEL_LOCK, shared
from steelyard.metric_bank.models.quiet import quiet_transformers
from steelyard.metric_bank.text import sentences

CHECKPOINT = Checkpoint("colbert-ir/colbertv2.0", 440, "metric retrieval")
QUERY_TOKENS, DOCUMENT_TOKENS = 32, 220  # the lengths it was trained on
_MARKERS = 3  # [CLS], [Q] or [D], and [SEP]
_BATCH = 8

Vectors = NDArray[np.float16]


def encode_query(text: str) -> Vectors:
    """One vector for each token of the query, however long: each sentence is encoded as a query of its own."""
    with _encoder() as encoder:
        limit = QUERY_TOKENS - _MARKERS
        pieces = [piece for part in sentences(text) or [text] for piece in _pieces(part, encoder.raw_tokenizer, limit)]
        vectors = encoder.queryFromText(pieces, bsize=_BATCH, to_cpu=True)
        return np.asarray(vectors.flatten(0, 1).float().numpy(), dtype=np.float16)


def encode_documents(texts: Sequence[str]) -> list[Vectors]:
    """For each text, one vector for each of its tokens that is not punctuation."""
    with _encoder() as encoder:
        tokenizer = encoder.raw_tokenizer
        pieces = [
            (i, piece) for i, text in enumerate(texts) for piece in _pieces(text, tokenizer, DOCUMENT_TOKENS - _MARKERS)
        ]
        pieces.sort(key=lambda item: len(tokenizer.tokenize(item[1])))
        found: list[list[Vectors]] = [[] for _ in texts]
        for start in track(range(0, len(pieces), _BATCH), "Indexing Metric Cards", unit="batch"):
            owners, batch = zip(*pieces[start : start + _BATCH], strict=True)
            for owner, vectors in zip(owners, encoder.docFromText(list(batch), keep_dims=False), strict=True):
                found[owner].append(vectors.float().numpy().astype(np.float16))
        return [np.concatenate(parts) for parts in found]


def _pieces(text: str, tokenizer: Any, limit: int) -> list[str]:
    """Whole sentences packed into pieces of at most `limit` tokens. A longer sentence is cut evenly."""
    text = text.encode(errors="replace").decode()
    pieces: list[str] = []
    tokens_left = 0
    for sentence in sentences(text):
        spans = tokenizer(sentence, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        if 0 < len(spans) <= tokens_left:
            pieces[-1] += f" {sentence}"
            tokens_left -= len(spans)
        elif spans:
            for part in np.array_split(np.array(spans), -(-len(spans) // limit)):
                pieces.append(sentence[part[0, 0] : part[-1, 1]])
                tokens_left = limit - len(part)
    return pieces or [text]


@contextmanager
def _encoder() -> Iterator[Any]:
    with MODEL_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"colbert\.|torch\.(cuda\.)?amp")  # mixed precision without a GPU
        encoder = shared("colbert", CHECKPOINT.download_mb, _load)
        # colbert would use any GPU that is listed, working or not. A few short texts do not need one.
        with (
            patch("colbert.modeling.tokenization.doc_tokenization.DEVICE", "cpu"),
            patch("colbert.modeling.tokenization.query_tokenization.DEVICE", "cpu"),
        ):
            yield encoder


@contextmanager
def _import_side_effects_undone() -> Iterator[None]:
    """Importing colbert prints, sets the multiprocessing start method and a variable, and fails without git."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    before = {name: os.environ.get(name) for name in ("GIT_PYTHON_REFRESH", "TOKENIZERS_PARALLELISM")}
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        multiprocessing.set_start_method(start_method, force=True)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _load() -> Any:
    folder = CHECKPOINT.fetch()
    # colbert's loader runs whatever code the configuration's auto_map names.
    if "auto_map" in json.loads((folder / "config.json").read_text("utf-8")):
        raise ModelUnavailableError(
            f"{folder} asks to run its own code, which Steelyard never does. Delete that folder."
        )
    with _import_side_effects_undone():
        from colbert.infra import ColBERTConfig
        from colbert.modeling import base_colbert, hf_colbert
        from colbert.modeling.checkpoint import Checkpoint as Encoder
        from colbert.modeling.colbert import ColBERT

    def finished_class(name: str) -> type:
        class Finished(hf_colbert.class_factory(name)):  # type: ignore[misc]
            def init_weights(self) -> None:
                # colbert calls this where transformers 5 expects post_init(), which itself calls it again.
                if hasattr(self, "all_tied_weights_keys"):
                    super().init_weights()
                else:
                    self.post_init()

        return Finished

    config = ColBERTConfig(
        checkpoint=str(folder), model_name=str(folder), query_maxlen=QUERY_TOKENS, doc_maxlen=DOCUMENT_TOKENS
    )
    with (
        CHECKPOINT.loading(),
        quiet_transformers(),
        patch.object(base_colbert, "class_factory", finished_class),
        patch.object(base_colbert, "DEVICE", "cpu"),
        patch.object(ColBERTConfig, "total_visible_gpus", 0),
        patch.object(ColBERT, "try_load_torch_extensions"),  # only an index needs the C++ extension
    ):
        return Encoder(str(folder), colbert_config=config, verbose=0)
