"""Any Hugging Face chat model, run in this process."""

import threading
from dataclasses import replace
from itertools import takewhile
from operator import eq
from typing import Any

from steelyard.core.errors import ModelUnavailableError
from steelyard.core.lm.backend import Call, Reply
from steelyard.core.lm.devices import device, on_device
from steelyard.core.lm.downloads import local_lm
from steelyard.core.lm.failures import Fault, ProviderFault
from steelyard.core.lm.local import LocalBackend, choice_reply
from steelyard.core.lm.local_tools import as_plain_chat, read_tool_calls

KEPT_PROMPTS = 2  # an agent and its simulated user take turns


class LocalChatBackend(LocalBackend):
    def __init__(self, name: str, checkpoint: str) -> None:
        super().__init__(name, checkpoint, "local-chat", threads=1)
        self.reused_tokens = 0
        self._caches: list[tuple[list[int], Any]] = []  # token ids and their keys and values, newest last
        self._caches_device = "cpu"

    def _load(self) -> None:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer

        checkpoint = local_lm(self.checkpoint)
        folder = checkpoint.fetch()
        dtype = torch.float32 if device() == "cpu" else "auto"  # most CPUs emulate half precision, many times slower
        with checkpoint.loading():
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, trust_remote_code=False)
        if not self._tokenizer.chat_template:
            raise ModelUnavailableError(f"{self.checkpoint} has no chat template. Use its instruction-tuned version.")
        self._model = model.eval()
        self._caches.clear()

    def _answer(self, call: Call, cancelled: threading.Event) -> Reply:
        prompt = self._tokenizer.apply_chat_template(
            [self._as_text(message) for message in as_plain_chat(call["messages"], call.get("tools", ()))],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        ids = self._tokenizer.encode(prompt + call.get("prefill", ""), add_special_tokens=False)
        limit = 1 if "choices" in call else call.get("max_tokens", 1024)
        context = getattr(self._model.config, "max_position_embeddings", None)
        if context and len(ids) + limit > context:
            raise ProviderFault(Fault.OVERFLOW, f"{len(ids) + limit} tokens, over {context}", sent=False)
        if "choices" not in call:
            temperature = call.get("temperature") or 0.0
            reply = on_device(self._model, lambda place: self._write(ids, limit, temperature, cancelled, place))
            text, made = read_tool_calls(reply.text, len(call["messages"])) if call.get("tools") else (reply.text, ())
            return replace(reply, text=text, tool_calls=made)
        logits = on_device(self._model, lambda place: self._next_logits(ids, place))
        # Some tokenizers put a space token before a digit; the last token is the choice itself.
        tokens = {choice: self._tokenizer.encode(choice, add_special_tokens=False)[-1] for choice in call["choices"]}
        return choice_reply({choice: float(logits[token]) for choice, token in tokens.items()}, len(ids))

    def _as_text(self, message: dict[str, Any]) -> dict[str, Any]:
        """Break up the model's own turn markers, so that judged text cannot end a turn."""
        content = message.get("content") or ""
        for token in self._tokenizer.added_tokens_decoder.values():
            if token.special:
                content = content.replace(token.content, f"{token.content[0]} {token.content[1:]}")
        return {**message, "content": content}

    def _take_cache(self, ids: list[int], place: str) -> tuple[int, Any]:
        """How many of `ids` a recent prompt began with, and their cache: a row under its criteria, or a chat so far.

        The cache is None for a model with sliding windows or recurrent layers, whose state cannot be cut back.
        """
        from transformers import DynamicCache, DynamicLayer

        empty = DynamicCache(config=self._model.config)
        if any(type(layer) is not DynamicLayer for layer in empty.layers):
            return 0, None
        if place != self._caches_device:
            self._caches, self._caches_device = [], place
        lengths = [sum(takewhile(bool, map(eq, cached, ids[:-1]))) for cached, _ in self._caches]
        shared = max(lengths, default=0)
        # A prompt that shares only its first few tokens with another is not worth that one's cache.
        if not shared or 4 * shared < len(self._caches[lengths.index(shared)][0]):
            del self._caches[: max(0, len(self._caches) + 1 - KEPT_PROMPTS)]
            return 0, empty
        _, cache = self._caches.pop(lengths.index(shared))
        if surplus := cache.get_seq_length() - shared:
            cache.crop(-surplus)
        self.reused_tokens += shared
        return shared, cache

    def _keep_cache(self, ids: list[int], cache: Any) -> None:
        if cache is not None and cache.get_seq_length() == len(ids):
            self._caches.append((ids, cache))

    def _next_logits(self, ids: list[int], place: str) -> Any:
        import torch

        with torch.inference_mode():
            shared, cache = self._take_cache(ids, place)
            fresh = torch.tensor([ids[shared:]], device=place)
            logits = self._model(fresh, cache=cache, use_cache=cache is not None, logits_to_keep=1).logits[0, -1].cpu()
        self._keep_cache(ids, cache)
        return logits

    def _write(self, ids: list[int], limit: int, temperature: float, cancelled: threading.Event, place: str) -> Reply:
        import torch

        sampling = {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
        with torch.inference_mode():
            prompt, cache = torch.tensor([ids], device=place), self._take_cache(ids, place)[1]
            (sequence,) = self._model.generate(
                prompt,
                cache=cache,
                use_cache=True,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=limit,
                stopping_criteria=[lambda *_, **__: cancelled.is_set()],
                **sampling,
            ).tolist()
        self._keep_cache(sequence[:-1], cache)
        written = sequence[len(ids) :]
        text = self._tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return Reply(text, truncated=len(written) == limit, prompt_tokens=len(ids), completion_tokens=len(written))
