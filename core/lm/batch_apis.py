"""OpenAI's and Anthropic's batch APIs, behind one interface."""

import copy
import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, Protocol

from steelyard.core.errors import InputError
from steelyard.core.lm.backend import Backend, Call, ModelInfo, Reply
from steelyard.core.lm.caching import with_cache_mark
from steelyard.core.lm.endpoints import Endpoint
from steelyard.core.lm.failures import Fault, ProviderFault, diagnose, diagnose_body
from steelyard.core.lm.litellm_access import quiet_litellm
from steelyard.core.lm.openai_chat import FILTERED, read_completion, strict_json

TRANSFER_SECONDS = 600
CLOCK_SKEW = 300  # seconds by which our clock may be ahead of the provider's


class BatchAPI(Protocol):
    """Every method raises `ProviderFault` for a provider's failure."""

    most_calls: int
    most_bytes: int

    def line(self, key: str, call: Call) -> bytes:
        """One call as the provider takes it."""

    async def create(self, lines: Sequence[bytes], label: str) -> str:
        """Submit a batch, and return the provider's id for it."""

    async def find(self, label: str, created: float, size: int, known: Collection[str]) -> str | None:
        """The id of a batch whose submission was cut short, if the provider did get it."""

    async def results(self, batch_id: str) -> dict[str, Any] | ProviderFault | None:
        """None while the batch runs. Then each key's result, for `read`, or the reason why none of it ran."""

    def read(self, result: Any, call: Call) -> Reply: ...


def batch_api(backend: Backend) -> BatchAPI:
    endpoint = getattr(backend, "endpoint", None)
    if endpoint and endpoint.provider == "openai":
        return _OpenAIBatches(backend.info, endpoint)
    if endpoint and endpoint.provider == "anthropic":
        return _AnthropicBatches(backend.info, endpoint)
    raise InputError(f"`batch` works with openai/ and anthropic/ models, and {backend.info.name} is neither.")


class _Batches:
    def __init__(self, model: ModelInfo, endpoint: Endpoint) -> None:
        self._model, self._endpoint = model, endpoint
        self._name = model.name.removeprefix(f"{endpoint.provider}/").removeprefix("responses/")

    @contextmanager
    def _litellm(self) -> Iterator[Any]:
        import httpx  # these two are slow to import, and most runs make no batch
        import openai

        try:
            with quiet_litellm() as litellm:
                yield litellm
        except (openai.OpenAIError, httpx.HTTPError) as error:
            raise diagnose(error, self._model.secrets) from None

    def _parameters(self, call: Call) -> dict[str, Any]:
        """Under the names that this model takes, as litellm would send them in a single call."""
        given = {name: value for name, value in self._model.settings.items() if not name.startswith("max_")}
        given |= {name: value for name, value in call.items() if name != "messages"}
        if self._model.reasoning == "unknown" and self._endpoint.provider == "openai" and "reasoning_effort" in given:
            given["allowed_openai_params"] = ["reasoning_effort"]
        with self._litellm() as litellm:
            mapped = litellm.get_optional_params(self._name, custom_llm_provider=self._endpoint.provider, **given)
        mapped |= mapped.pop("extra_body", None) or {}
        return {name: value for name, value in mapped.items() if name != "stream"}


class _OpenAIBatches(_Batches):
    most_calls, most_bytes = 50_000, 190_000_000
    _ROUTE = "/v1/chat/completions"

    def line(self, key: str, call: Call) -> bytes:
        body = {"model": self._name, "messages": call["messages"], **self._parameters(call)}
        return json.dumps({"custom_id": key, "method": "POST", "url": self._ROUTE, "body": body}).encode()

    async def create(self, lines: Sequence[bytes], label: str) -> str:
        upload = (f"{label}.jsonl", b"\n".join(lines) + b"\n", "application/jsonl")
        file = await self._call("acreate_file", file=upload, purpose="batch")
        settings = {"completion_window": "24h", "endpoint": self._ROUTE, "metadata": {"steelyard": label}}
        return str((await self._call("acreate_batch", input_file_id=file.id, **settings)).id)

    async def find(self, label: str, created: float, size: int, known: Collection[str]) -> str | None:
        after = None
        while True:
            page = await self._call("alist_batches", after=after, limit=100)
            for batch in page.data:
                if (batch.metadata or {}).get("steelyard") == label:
                    return str(batch.id)
            if not page.data or not page.has_more or page.data[-1].created_at < created - CLOCK_SKEW:
                return None
            after = page.data[-1].id

    async def results(self, batch_id: str) -> dict[str, Any] | ProviderFault | None:
        # Otherwise litellm downloads the results a second time, to log their cost.
        unlogged = {"batch_ignore_default_logging": True}
        batch = await self._call("aretrieve_batch", batch_id=batch_id, litellm_metadata=unlogged)
        if batch.status not in ("completed", "expired", "cancelled", "failed"):
            return None
        if batch.status == "failed" and (errors := batch.errors and batch.errors.data):
            return diagnose_body(errors[0].model_dump(), secrets=self._model.secrets)
        results: dict[str, Any] = {}
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            results |= _by_key((await self._call("afile_content", file_id=file_id)).content, lambda line: line)
        return results

    def read(self, result: Any, call: Call) -> Reply:
        response = result.get("response") or {}
        if response.get("status_code") != 200:
            error = result.get("error") or response.get("body")
            raise diagnose_body(error, response.get("status_code"), self._model.secrets)
        return read_completion(json.dumps(response["body"]).encode(), call, self._model.secrets)

    async def _call(self, function: str, **arguments: Any) -> Any:
        # A retry inside the client could submit a batch twice.
        settings = {"max_retries": 0, "timeout": TRANSFER_SECONDS, **self._endpoint.client_settings}
        with self._litellm() as litellm:
            return await getattr(litellm, function)(custom_llm_provider="openai", **settings, **arguments)


class _AnthropicBatches(_Batches):
    """litellm writes the requests, but cannot submit a batch to Anthropic."""

    most_calls, most_bytes = 100_000, 250_000_000

    def line(self, key: str, call: Call) -> bytes:
        messages, parameters = copy.deepcopy(with_cache_mark(call["messages"])), self._parameters(call)
        with self._litellm() as litellm:
            request = litellm.AnthropicConfig().transform_request(self._name, messages, parameters, {}, {})
        return json.dumps({"custom_id": key, "params": request}).encode()

    async def create(self, lines: Sequence[bytes], label: str) -> str:
        return str((await self._http("POST", "", b'{"requests": [' + b",".join(lines) + b"]}")).json()["id"])

    async def find(self, label: str, created: float, size: int, known: Collection[str]) -> str | None:
        """Anthropic's batches have no labels, so ours is the one of its size that was made nearest its time."""
        gaps = {
            batch["id"]: datetime.fromisoformat(batch["created_at"]).timestamp() - created
            for batch in (await self._http("GET", "?limit=1000")).json()["data"]
            if sum(batch["request_counts"].values()) == size and batch["id"] not in known
        }
        near = [batch_id for batch_id, gap in gaps.items() if -CLOCK_SKEW < gap < CLOCK_SKEW + TRANSFER_SECONDS]
        return min(near, key=lambda batch_id: abs(gaps[batch_id]), default=None)

    async def results(self, batch_id: str) -> dict[str, Any] | ProviderFault | None:
        if (await self._http("GET", f"/{batch_id}")).json()["processing_status"] != "ended":
            return None
        # Not the reply's `results_url`, which could send the key elsewhere.
        return _by_key((await self._http("GET", f"/{batch_id}/results")).content, lambda line: line["result"])

    def read(self, result: Any, call: Call) -> Reply:
        if result["type"] != "succeeded":
            raise diagnose_body(result.get("error") or f"the request {result['type']}", secrets=self._model.secrets)
        message = json.loads(strict_json(result["message"]))
        usage, ending = message["usage"], message.get("stop_reason")
        cached, written = (usage.get(f"cache_{name}_input_tokens") or 0 for name in ("read", "creation"))
        return Reply(
            "".join(block["text"] for block in message["content"] if block["type"] == "text"),
            truncated=ending == "max_tokens",
            prompt_tokens=usage["input_tokens"] + cached + written,
            completion_tokens=usage["output_tokens"],
            cached_tokens=cached,
            cache_write_tokens=written,
            refusal=FILTERED if ending == "refusal" else "",
        )

    async def _http(self, method: str, path: str, body: bytes | None = None) -> Any:
        import httpx

        base = (self._endpoint.url or "https://api.anthropic.com").rstrip("/").removesuffix("/messages")
        url = f"{base.removesuffix('/v1')}/v1/messages/batches{path}"
        with self._litellm() as litellm:
            key = self._endpoint.key or litellm.api_key or os.environ.get("ANTHROPIC_API_KEY", "")
            headers = {"x-api-key": key, "anthropic-version": "2023-06-01", "content-type": "application/json"}
            async with httpx.AsyncClient(timeout=TRANSFER_SECONDS) as client:
                response = await client.request(method, url, content=body, headers=headers)
        if not response.is_success:
            raise diagnose_body(response.text, response.status_code, self._model.secrets)
        return response


def _by_key(content: bytes, result_of: Callable[[Any], Any]) -> dict[str, Any]:
    try:
        return {line["custom_id"]: result_of(line) for line in map(json.loads, filter(None, content.splitlines()))}
    except (ValueError, KeyError) as error:
        raise ProviderFault(Fault.TRANSIENT, f"the batch's results cannot be read ({error})") from None
