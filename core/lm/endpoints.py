"""Where a model's calls go, and which key goes with them."""

import ipaddress
import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from steelyard.core.errors import InputError
from steelyard.core.lm.litellm_access import is_customised, quiet_litellm

NO_KEY = "no-key"  # litellm and DSPy fall back to the environment's key unless they are given one
_OWN_SERVERS = {"hosted_vllm", "ollama", "ollama_chat", "lm_studio", "llamafile"}
_NO_DEFAULT_ENDPOINT = {"hosted_vllm", "lm_studio", "litellm_proxy"}
# Providers whose only credential is `api_key`, so that replacing it is sure to keep the user's at home.
_KEY_ONLY = {"openai", "anthropic", "litellm_proxy", *_OWN_SERVERS}


@dataclass(frozen=True)
class Endpoint:
    provider: str
    url: str | None = field(repr=False)  # None for the provider's own
    key: str | None = field(repr=False)  # None for the one in the environment
    hint: str = "Check the provider's API key."  # what to do if the credentials are refused

    @property
    def secrets(self) -> tuple[str, ...]:
        parts = urlsplit(self.url or "")
        return parts.password or "", parts.query, self.key or ""

    @property
    def client_settings(self) -> dict[str, Any]:
        """For litellm. HTTP clients refuse a password in a URL beside a key, so it becomes the header in its place."""
        settings: dict[str, Any] = {"api_base": self.url, "api_key": self.key}
        parts = urlsplit(self.url or "")
        if parts.username or parts.password:
            login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            settings["api_base"] = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            settings["extra_headers"] = {"Authorization": f"Basic {login}"}
        return {name: value for name, value in settings.items() if value}


def resolve(model: str, api_base: str | None, *, trusted: bool) -> Endpoint:
    """Check the model's credentials. An untrusted `api_base`, which only a saved file names, gets no key."""
    provider = provider_of(model, api_base)
    configured = configured_endpoint(provider)
    if not trusted and api_base not in (None, public_endpoint(configured)):
        hint = f"Only a saved file names {api_base}. If you trust it with your key, give it as `api_base`."
        if provider not in _KEY_ONLY:
            raise InputError(f"{model} needs your credentials. {hint}")
        return Endpoint(provider, api_base, NO_KEY, hint)
    url = (api_base if trusted else None) or configured
    if missing := _missing_keys(model, url):
        hint = f"Set {' and '.join(missing)}."
        if not url:
            raise InputError(f"{model} needs credentials. {hint} With no key, set `lm` to local.")
        return Endpoint(provider, url, NO_KEY, hint)  # a server of one's own seldom needs one
    return Endpoint(provider, url, None, f"Check the API key for {provider} in your environment.")


def split_endpoint(model: str) -> tuple[str, str | None]:
    """The two parts of MODEL@URL. Other names may hold an @ too, as Vertex's versions do."""
    name, *url = re.split(r"@(?=https?://)", model, maxsplit=1)
    return name, url[0] if url else None


def public_endpoint(url: str | None) -> str | None:
    """`url` without the parts that can hold a key."""
    if not url:
        return None
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise InputError("`api_base` must be a URL such as http://localhost:8000/v1.")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def configured_endpoint(provider: str) -> str | None:
    """The endpoint that litellm would take from the environment, which the store's keys must reflect."""
    prefix = provider.removesuffix("_chat").upper()
    return os.environ.get(f"{prefix}_BASE_URL") or os.environ.get(f"{prefix}_API_BASE")


def has_nowhere_to_go(model: str) -> bool:
    """Whether the model can be reached only with an `api_base`: its provider has no endpoint, or we have no key."""
    provider = provider_of(model, None)
    if provider not in _KEY_ONLY or configured_endpoint(provider):
        return False
    return provider in _NO_DEFAULT_ENDPOINT or bool(_missing_keys(model, None))


def is_free(model: str, url: str | None) -> bool:
    """A model that Ollama, vLLM or the like serves from the user's own machine or network."""
    if model.partition("/")[0] not in _OWN_SERVERS or model.endswith(("-cloud", ":cloud")):
        return False
    host = urlsplit(url or "").hostname or "localhost"
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host or host.endswith((".local", ".internal", ".lan"))


def provider_of(model: str, api_base: str | None) -> str:
    if model.startswith("openai/"):
        return "openai"
    try:
        with quiet_litellm() as litellm:
            return str(litellm.get_llm_provider(model, api_base=api_base)[1])
    except litellm.BadRequestError:
        raise InputError(
            f"Unknown model {model!r}. Name its provider, as in openai/gpt-6-luna or ollama_chat/llama3.2 "
            f"(openai/{model} for an OpenAI-compatible server), or use local."
        ) from None


def _missing_keys(model: str, api_base: str | None) -> list[str]:
    """Only keys are insisted on: cloud providers find other credentials in ways that litellm's check misses."""
    if model.startswith("openai/") and not is_customised():
        return [] if os.environ.get("OPENAI_API_KEY") else ["OPENAI_API_KEY"]  # known without importing litellm
    with quiet_litellm() as litellm:
        if litellm.api_key or (model.startswith("openai/") and litellm.openai_key):
            return []
        missing = litellm.validate_environment(model, api_base=api_base)["missing_keys"]
    return [name for name in missing if name.endswith("_API_KEY") and name != "AZURE_API_KEY"]
