"""Any model that litellm can reach."""

import copy
from typing import Any

from steelyard.core.lm.backend import Call, ModelInfo, Price, Reply
from steelyard.core.lm.caching import with_cache_mark
from steelyard.core.lm.endpoints import Endpoint, is_free, public_endpoint, resolve
from steelyard.core.lm.failures import Fault, ProviderFault, diagnose
from steelyard.core.lm.litellm_access import (
    import_litellm,
    is_claude,
    is_customised,
    listed_price,
    listed_reasoning,
    quiet_litellm,
)
from steelyard.core.lm.openai_chat import needs_no_translation, post_chat, read_completion, strict_json

_OPENAI_COMPATIBLE = ("openai", "hosted_vllm", "litellm_proxy")


class HostedBackend:
    """Calls for token probabilities, and with `in_bulk` all calls, take the short way where there is one.

    With a `litellm.Router`, `model` is the name of one of its groups.
    """

    def __init__(
        self,
        model: str,
        api_base: str | None,
        price: Price | None,
        *,
        trusted: bool = True,
        in_bulk: bool = False,
        router: Any = None,
    ) -> None:
        endpoint = Endpoint("router", None, None) if router else resolve(model, api_base, trusted=trusted)
        self.endpoint = endpoint
        self._in_bulk, self._router = in_bulk, router
        deployed = router.registry().deployments()[0]["litellm_params"]["model"] if router else model
        self._litellm_cannot_read = False
        self._marks_cache = is_claude(deployed)
        self.info = ModelInfo(
            model,
            endpoint=public_endpoint(endpoint.url),
            price=price or (Price(0.0, 0.0) if is_free(model, endpoint.url) else listed_price(deployed)),
            secrets=endpoint.secrets,
            credentials_hint=endpoint.hint,
            reasoning=listed_reasoning(deployed),
        )

    async def send(self, call: Call) -> Reply:
        marked = self._marks_cache
        request = {**call, "messages": with_cache_mark(call["messages"])} if marked else call
        try:
            if self._takes_short_way(call):
                body = await post_chat(self.info.name, self.endpoint, request)
            else:
                body = await self._through_litellm(request)
        except ProviderFault as fault:
            if marked and "cache_control" in fault.message:  # a gateway that does not know the mark
                self._marks_cache, fault.kind = False, Fault.TRANSIENT
            if "Invalid response object" in fault.message and self.endpoint.provider in _OPENAI_COMPATIBLE:
                self._litellm_cannot_read = bool(self.endpoint.url)  # such as content in a list of blocks
            raise
        return read_completion(body, call, self.info.secrets)

    def _takes_short_way(self, call: Call) -> bool:
        suits = bool(self._in_bulk or call.get("logprobs")) and not call.get("tools") and not self._router
        return self._litellm_cannot_read or (suits and needs_no_translation(self.info.name) and not is_customised())

    async def _through_litellm(self, call: Call) -> bytes:
        import openai

        litellm = import_litellm()
        request = {**copy.deepcopy(call), **self.endpoint.client_settings}  # litellm edits messages in place
        if self.info.reasoning == "unknown" and self.endpoint.provider in _OPENAI_COMPATIBLE:
            request["allowed_openai_params"] = ["reasoning_effort"] if "reasoning_effort" in call else None
        try:
            with quiet_litellm():
                # The scheduler owns retries and time-outs.
                response = await (self._router or litellm).acompletion(
                    model=self.info.name, max_retries=0, num_retries=0, timeout=86_400, **request
                )
        except (openai.OpenAIError, litellm.BudgetExceededError) as error:  # litellm's other errors are OpenAI's too
            raise diagnose(error, self.info.secrets) from None
        return strict_json(response.model_dump(warnings=False))
