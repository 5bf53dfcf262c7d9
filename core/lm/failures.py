"""Ways an LM call fails, sorted by what to do next."""

import enum
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

from dspy.utils.exceptions import LMError

from steelyard.core.errors import SteelyardError

# These also derive from DSPy's LMError because DSPy hides any other exception inside one of its own.


class CallFailed(SteelyardError, LMError):
    """One call gave no usable reply. Other calls may still succeed."""


class PromptTooLong(CallFailed):
    """The prompt does not fit the model's context."""


class NotBought(CallFailed):
    """A rehearsal met a call whose reply is not in the store."""


class RunStopped(SteelyardError, LMError):
    """No further call can succeed: the key, quota, model or endpoint is wrong, or the run was cancelled."""


class BudgetReached(RunStopped):
    """The next call could take the run past `max_cost` or `max_calls`."""


class Fault(enum.Enum):
    RATE_LIMIT = enum.auto()
    TRANSIENT = enum.auto()
    TIMEOUT = enum.auto()
    UNREACHABLE = enum.auto()
    CREDENTIALS = enum.auto()
    QUOTA = enum.auto()
    UNKNOWN_MODEL = enum.auto()
    OVERFLOW = enum.auto()
    FILTERED = enum.auto()
    FORBIDDEN = enum.auto()  # 403 with no reason that we know: this prompt's content, or the key's permissions
    REJECTED = enum.auto()


@dataclass(eq=False)
class ProviderFault(Exception):
    kind: Fault
    message: str
    retry_after: float | None = None
    sent: bool = True  # False when no model worked on the request


@dataclass(frozen=True)
class _Sign:
    """An error is of this kind if it has one of the statuses, is of one of the types, or holds the words."""

    kind: Fault
    statuses: tuple[int, ...] = ()
    types: str = ""  # names of litellm's, DSPy's, OpenAI's or Python's exception classes
    words: str = ""  # a pattern, which ignores case
    words_with: tuple[int, ...] = ()  # if given, the words count only with one of these statuses

    def fits(self, status: int | None, types: Iterable[str], text: str) -> bool:
        if status in self.statuses or not set(self.types.split()).isdisjoint(types):
            return True
        words_count = self.words and (status is None or not self.words_with or status in self.words_with)
        return bool(words_count and re.search(self.words, text, re.IGNORECASE))


# All that we know of providers' errors. The first sign that fits decides. Words come before statuses and types
# where providers use one status for several faults.
_SIGNS = (
    _Sign(Fault.UNREACHABLE, types="ConnectionRefusedError gaierror ClientConnectorError SSLCertVerificationError"),
    # One request that is larger than a minute's allowance can never be sent.
    _Sign(
        Fault.OVERFLOW,
        types="RequestOverDeploymentTpmError",
        words=r"request(?: is)? too large|tokens must be reduced|reduce (?:your|the) (?:message|request) size",
    ),
    _Sign(Fault.QUOTA, (402,), "BudgetExceededError", r"insufficient[_ ]quota|\wPerDay|limit: 0\b"),
    _Sign(
        Fault.RATE_LIMIT,
        words=r"per[ _-]?(?:min|sec)|/min|\b[rt]pm\b|(?:retry|try again) (?:in|after) [\d.]+ ?(?:ms|s)|retryDelay"
        r"|resource.{1,10}exhausted|enqueued token",
        words_with=(400, 403, 413, 422, 429),
    ),
    _Sign(
        Fault.QUOTA,
        types="LMBillingError PaymentRequiredError",
        words=r"insufficient[_ ](?:credit|balance|funds)|exceeded your current quota|credit balance|out of credits"
        r"|usage limits|spending limit|billing[_ ]hard[_ ]limit|per[ -]day|(?:daily|monthly) (?:\w+ )?(?:quota|limit)",
    ),
    _Sign(Fault.RATE_LIMIT, (429,), "RateLimitError LMRateLimitError", r"rate[ _-]?limit|too many requests|throttl"),
    _Sign(
        Fault.FILTERED,
        (451,),
        "ContentPolicyViolationError RejectedRequestError BlockedPiiEntityError",
        r"content[ _-]?(?:filter|polic|management|moderation|exists risk)|flagged|moderation|safety|guardrail"
        r"|prohibited|usage (?:polic|guideline)|inappropriate|sensitive|unsafe|harmful|ResponsibleAI|data_?inspection"
        r"|(?:prompt|content|input|output|response)(?: was| is| has been)? blocked",
        words_with=(400, 403, 422, 500),
    ),
    # Chat templates and OpenAI refuse these with a 500 or a 403.
    _Sign(Fault.REJECTED, words=r"log_?probs|roles must alternate|system role"),
    _Sign(
        Fault.CREDENTIALS,
        words=r"\bkey\b|api_key|credential|not authori[sz]ed|access to (?:\w+ )?model|country",
        words_with=(403,),
    ),
    _Sign(Fault.FORBIDDEN, (403,)),
    _Sign(
        Fault.CREDENTIALS,
        (401,),
        "AuthenticationError LMAuthError LMNotConfiguredError",
        r"api[_ ]key[_ ](?:not valid|invalid)|(?:invalid|incorrect)[_ ](?:x-)?api[_ -]key|authentication_error",
    ),
    _Sign(
        Fault.OVERFLOW,
        (413,),
        "ContextWindowExceededError",
        r"context[ _-]?(?:length|window|size|limit)|(?:prompt|input|request)(?: is)? too (?:long|large)"
        r"|too many (?:input )?tokens|exceeds the maximum number of tokens|reduce the length",
    ),
    _Sign(
        Fault.UNKNOWN_MODEL,
        (404,),
        words=r"model_not_found|(?:invalid|unknown) model|not a valid model"
        r"|model\b.{0,100}(?:not found|does not exist)",
    ),
    _Sign(Fault.TIMEOUT, (408,), "Timeout APITimeoutError LMTimeoutError TimeoutException"),
    _Sign(Fault.TRANSIENT, (409,), words=r"overloaded|temporar|server[_ ]error|try again|unavailable|timed out"),
    _Sign(Fault.REJECTED, tuple(range(400, 500)), words=r"invalid_request"),
)
_REFUSED_UNSENT = {"UnsupportedParamsError", "LMUnsupportedFeatureError"}  # by litellm or DSPy, on this machine


def diagnose(error: Exception, secrets: Iterable[str] = ()) -> ProviderFault:
    """Read an error from litellm, DSPy or an HTTP client."""
    causes = list(_causes(error))
    status = getattr(error, "status_code", None) or getattr(error, "status", None)
    # litellm appends a traceback and DSPy its own advice, whose words are not the provider's.
    text = re.split(r"\sTraceback|credential came from:|To fix:", str(getattr(error, "message", "") or error))[0]
    types = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    codes = [str(code) for cause in causes for name in ("code", "provider_code") if (code := getattr(cause, name, ""))]
    fault = _classify(status, types, re.sub(r"litellm\.\w+: ", "", text), " ".join(codes), secrets)
    fault.retry_after = next(filter(None, map(_asked_wait, causes)), fault.retry_after)
    if types & _REFUSED_UNSENT:
        return ProviderFault(Fault.REJECTED, fault.message, sent=False)
    return fault


def diagnose_body(error: Any, status: int | None = None, secrets: Iterable[str] = ()) -> ProviderFault:
    """Read an error that came as a response's body, whatever its status, or among a batch's results."""
    if isinstance(error, str):
        with suppress(ValueError):
            error = json.loads(error)
    while isinstance(error, dict) and error.get("error"):
        error = error["error"]
    fields = error if isinstance(error, dict) else {}
    if status is None and str(fields.get("code")).isdigit():
        status = int(fields["code"])
    return _classify(status, (), str(fields.get("message") or error or f"status {status}"), _values(error), secrets)


def _values(error: Any) -> str:
    """Without the keys, whose names would pass for the words of a sign."""
    if isinstance(error, dict | list):
        return " ".join(map(_values, error.values() if isinstance(error, dict) else error))
    return str(error)


def _classify(status: Any, types: Iterable[str], text: str, codes: str, secrets: Iterable[str]) -> ProviderFault:
    message = " ".join(redact(text, secrets).split())
    clues = f"{message} {codes}"
    kind = next((sign.kind for sign in _SIGNS if sign.fits(status, types, clues)), Fault.TRANSIENT)
    sizes = re.search(r"limit:? (\d+)\D.{0,40}?requested:? ~?(\d+)", clues.replace(",", ""), re.IGNORECASE)
    if kind is Fault.RATE_LIMIT and sizes and int(sizes[2]) > int(sizes[1]):
        kind = Fault.OVERFLOW
    wait = re.search(r"(?:retry in|retry after|try again in|retryDelay)\W+(\d+(?:\.\d+)?) ?s", clues, re.IGNORECASE)
    return ProviderFault(kind, message[:400], float(wait[1]) if wait else None, sent=kind is not Fault.UNREACHABLE)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Remove keys, which some servers echo in their errors."""
    from_environment = (value for name, value in os.environ.items() if re.search("KEY|TOKEN|SECRET|PASSWORD", name))
    for secret in (*secrets, *from_environment):
        if len(secret) >= 8:
            text = text.replace(secret, "[key]")
    return text


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):  # a chain can loop
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds to wait that a response's headers ask for."""
    if not (value := headers.get("retry-after")):
        return None
    try:
        return float(value) if value[0].isdigit() else parsedate_to_datetime(value).timestamp() - time()
    except ValueError:
        return None


def _asked_wait(error: BaseException) -> float | None:
    if isinstance(seconds := getattr(error, "retry_after", None), int | float):
        return float(seconds)
    return retry_after(getattr(getattr(error, "response", None), "headers", None) or {})
