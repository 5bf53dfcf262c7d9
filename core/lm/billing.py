"""What a judge's calls are billed beyond their visible tokens: learned from earlier runs, and else assumed."""

from collections import Counter
from dataclasses import dataclass

from steelyard.core.lm.backend import Call, ModelInfo, Reply
from steelyard.core.lm.caching import cacheable_tokens
from steelyard.core.lm.litellm_access import is_claude
from steelyard.core.lm.store import Store

SAMPLED_CALLS = 200  # of each model in a run
# Assumptions, not measurements: a few times a verdict's own length, and more with each step of effort.
_REASONING_TOKENS = {"none": 0, "minimal": 50, "low": 300, "medium": 700, "high": 2000}
_MOST_REASONING_TOKENS = 4000


@dataclass(frozen=True)
class Expected:
    reasoning_tokens: int  # in each call
    caches: bool  # whether a long prefix is read from the provider's cache


class BillingRecord:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sampled: Counter[str] = Counter()

    def add(self, model: ModelInfo, call: Call, reply: Reply) -> None:
        name = f"{model.address} {call.get('reasoning_effort')}"
        self._sampled[name] += 1
        if model.kind == "hosted" and self._sampled[name] <= SAMPLED_CALLS:
            self._store.run(
                "INSERT INTO billing VALUES (?1, 1, ?2, ?3, ?4) ON CONFLICT (model) DO UPDATE SET calls = calls + 1, "
                "reasoning_tokens = reasoning_tokens + ?2, cacheable = cacheable + ?3, cached = cached + ?4",
                *(name, reply.reasoning_tokens, cacheable_tokens(model, call) > 0, reply.cached_tokens > 0),
            )

    def expected(self, model: ModelInfo, effort: str | None) -> Expected:
        found = self._store.run("SELECT * FROM billing WHERE model = ?", f"{model.address} {effort}")
        _, calls, reasoning_tokens, cacheable, cached = found[0] if found else (None, 0, 0, 0, 0)
        effort = effort or model.settings.get("reasoning_effort")
        effort = effort or ("medium" if model.reasoning == "by default" else "none")
        assumed = _REASONING_TOKENS.get(effort, _MOST_REASONING_TOKENS)
        caches = cached > 0 if cacheable > 1 else model.endpoint is None or is_claude(model.name)
        return Expected(round(reasoning_tokens / calls) if calls else assumed, caches)
