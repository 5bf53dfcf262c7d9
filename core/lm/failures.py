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


LONGEST_WAIT = 600  # seconds; a provider that asks for more has run out of quota, and the run stops

# All that we know of providers' errors. The first sign that fits decides. Words come before statuses and types
# where providers use one status for several faults.
_SIGNS = (
    _Sign(Fault.UNREACHABLE, types="ConnectionRefusedError gaierror ClientConnectorError SSLCertVerificationError"),
    # A filter may quote the row, whose words must not pass for those of a later sign.
    _Sign(
        Fault.FILTERED,
        (451,),
        "ContentPolicyViolationError RejectedRequestError BlockedPiiEntityError",
        r"content[ _-]?(?:filter|polic|management|moderation|exists risk)|flagged|moderation|safety(?!_id)|guardrail"
        r"|prohibited|usage (?:polic|guideline)|inappropriate|(?<!case.)\bsensitive|unsafe content|harmful|high risk"
        r"|(?:prompt|content|input|output|response|request)(?: was| is| has been)? (?:blocked|unsafe)|blocked by"
        r"|violat(?:es|ing|ion of)\b|ResponsibleAI|data_?inspection|recitation|block_?(?:list|reason)|敏感|不安全",
        words_with=(400, 403, 422, 500),
    ),
    # One request that is larger than a minute's allowance can never be sent.
    _Sign(
        Fault.OVERFLOW,
        (413,),
        "RequestOverDeploymentTpmError",
        r"request(?: is)? too large|tokens must be reduced|reduce (?:your|the) (?:message|request) size",
    ),
    _Sign(
        Fault.QUOTA,
        (402,),
        "BudgetExceededError",
        r"insufficient[_ ](?:quota|credit|balance|funds)|\wPerDay|limit: 0\b|arrearage|余额不足|欠费|billing[_ ]hard"
        r"|\b(?:credits?|balance|budget) (?:\w+ ){0,2}(?:depleted|exhausted|exceeded|insufficient|too low)"
        r"|(?:out of|no|any|all available) credits|spend(?:ing)? (?:limit|cap)|requires billing|key limit exceeded"
        r"|account\b.{0,100}\b(?:suspended|not active|deactivated)",
    ),
    _Sign(
        Fault.RATE_LIMIT,
        words=r"(?:per|each|every|/)[ _-]?(?:min|sec)|\b[rt]pm\b|resource.{1,10}exhausted|enqueued token"
        r"|(?:retry|try again|resets?) (?:in|after) [\d.]+ ?(?:ms|s)|retryDelay|concurren\w+ (?:\w+ )?limit"
        r"|current quota.{0,200}/rate-limit",
        words_with=(400, 403, 422, 429),
    ),
    _Sign(
        Fault.QUOTA,
        types="LMBillingError PaymentRequiredError",
        words=r"exceeded your current quota|credit balance|usage limits|(?:per[ -]|/ ?)(?:day|month)\b"
        r"|(?:daily|weekly|monthly) (?:\w+ )?(?:quota|limit)",
    ),
    _Sign(
        Fault.RATE_LIMIT, (429, 498), "RateLimitError LMRateLimitError", r"rate[ _-]?limit|too many requests|throttl"
    ),
    # Chat templates and OpenAI refuse these with a 500 or a 403.
    _Sign(
        Fault.REJECTED,
        words=r"log_?probs|roles must alternate|system (?:role|message)|user and assistant roles|jinja|TemplateError",
    ),
    _Sign(
        Fault.CREDENTIALS,
        words=r"\bkey\b|api_key|credential|not authori[sz]ed|access to (?:\w+ )?model|country|security token",
        words_with=(403,),
    ),
    _Sign(Fault.FORBIDDEN, (403,)),
    _Sign(
        Fault.CREDENTIALS,
        (401,),
        "AuthenticationError LMAuthError LMNotConfiguredError",
        r"api[_ ]key[_ ](?:is |has )?(?:not valid|invalid|expired)|(?:invalid|incorrect)[_ ](?:x-)?api[_ -]key"
        r"|authentication_error|location is not supported",
    ),
    _Sign(
        Fault.OVERFLOW,
        types="ContextWindowExceededError",
        words=r"context[ _-]?(?:length|window|size|limit)|too many (?:input )?tokens|reduce the length"
        r"|(?:prompt|input|request|string|message|conversation)s?(?: is| are)? too (?:long|large)"
        r"|(?:max|maximum|range of)[ _](?:(?:model|prompt|input|sequence)[ _])?len|exceed.{0,30}token limit"
        r"|\b(?:input|prompt)s?\W{1,2}(?:token|length).{0,60}(?:exceed|must|only supports|longer)"
        r"|exceeds the maximum number of tokens|must have less than \d+ tokens|max_tokens must be at least 1, got -",
    ),
    _Sign(
        Fault.UNKNOWN_MODEL,
        (404, 410),
        words=r"model_not_found|(?:invalid|unknown) model|not a valid model|model (?:id\w* |name )?is invalid"
        r"|model\b.{0,100}(?:not found|not exist|decommissioned)",
        words_with=(400, 422, 500),
    ),
    _Sign(Fault.TIMEOUT, (408,), "Timeout APITimeoutError LMTimeoutError TimeoutException"),
    _Sign(Fault.TRANSIENT, (409, 424, 499), words=r"overloaded|temporar|server[_ ]error|again later|timed out"),
    _Sign(Fault.REJECTED, tuple(range(400, 500)), words=r"invalid_request"),
)
_WAIT = re.compile(
    r"(?:retry in|retry after|try again in|retryDelay|please wait)\W+((?:[\d.]+ ?(?:ms|[hms])[a-z]* ?)+)", re.IGNORECASE
)
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001, "mil": 0.001}
_REFUSED_UNSENT = {"UnsupportedParamsError", "LMUnsupportedFeatureError"}  # by litellm or DSPy, on this machine


def diagnose(error: Exception, secrets: Iterable[str] = ()) -> ProviderFault:
    """Read an error from litellm, DSPy or an HTTP client."""
    causes = list(_causes(error))
    statuses = [getattr(cause, "status_code", None) or getattr(cause, "status", None) for cause in causes]
    # litellm puts a status of its own in place of some, such as 400 for 413.
    status = next((status for status in reversed(statuses) if status in range(400, 500)), statuses[0])
    # litellm appends a traceback and DSPy its own advice, whose words are not the provider's.
    text = re.split(r"\sTraceback|credential came from:|To fix:", str(getattr(error, "message", "") or error))[0]
    types = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    codes = [str(code) for cause in causes for name in ("code", "provider_code") if (code := getattr(cause, name, ""))]
    wait = next(filter(None, map(_asked_wait, causes)), None)
    fault = _classify(status, types, re.sub(r"litellm\.\w+: ", "", text), " ".join(codes), secrets, wait)
    if types & _REFUSED_UNSENT:
        return ProviderFault(Fault.REJECTED, fault.message, sent=False)
    return fault


def diagnose_body(
    error: Any, status: int | None = None, secrets: Iterable[str] = (), wait: float | None = None
) -> ProviderFault:
    """Read an error that came as a response's body, whatever its status, or among a batch's results.

    `wait` is the seconds that the response's headers asked for.
    """
    if isinstance(error, str):
        with suppress(ValueError):
            error = json.loads(error)
    if isinstance(error, list) and len(error) == 1:  # Gemini's
        (error,) = error
    while isinstance(error, dict) and error.get("error"):
        error = error["error"]
    fields = error if isinstance(error, dict) else {}
    if status is None and str(fields.get("code")).isdigit() and 400 <= int(fields["code"]) < 600:
        status = int(fields["code"])
    text = str(fields.get("message") or error or f"status {status}")
    # The message may only say that something went wrong, as OpenRouter's does of the hosts behind it.
    behind = fields["metadata"].get("raw") if isinstance(fields.get("metadata"), dict) else None
    details = [f"({detail})" for detail in (fields.get("param"), behind) if detail and str(detail) not in text]
    return _classify(status, (), " ".join([text, *details]), _values(error), secrets, wait)


def _values(error: Any) -> str:
    """Without the keys, whose names would pass for the words of a sign."""
    if isinstance(error, dict | list):
        return " ".join(map(_values, error.values() if isinstance(error, dict) else error))
    return str(error)


def _classify(
    status: Any, types: Iterable[str], text: str, codes: str, secrets: Iterable[str], wait: float | None
) -> ProviderFault:
    message = " ".join(redact(text, secrets).split())
    wait = wait or _stated_wait(f"{message} {codes}")
    clues = f"{message} {codes}" + (f" retry in {wait:.0f} s" if wait and wait <= 60 and status == 429 else "")
    kind = next((sign.kind for sign in _SIGNS if sign.fits(status, types, clues)), Fault.TRANSIENT)
    if kind is Fault.RATE_LIMIT and wait and wait > LONGEST_WAIT:
        kind = Fault.QUOTA
    if kind is Fault.RATE_LIMIT and _is_over_the_whole_limit(clues):
        kind = Fault.OVERFLOW
    return ProviderFault(kind, message[:400], wait, sent=kind is not Fault.UNREACHABLE)


def _stated_wait(text: str) -> float | None:
    """The seconds in "try again in 1m3.5s" and the like."""
    found = _WAIT.search(text)
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|mil|[hms])", found[1].lower()) if found else []
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts) or None


def _is_over_the_whole_limit(text: str) -> bool:
    """Whether one request asked for more tokens than a minute allows, so that waiting cannot help."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", text.lower())
    limit = re.search(r"limit(?: of| is|:)? (\d+)", text)
    asked = re.search(r"(?:requested|request (?:needs|requires|has|of|uses)):? ~?(\d+)", text)
    return bool(limit and asked and int(asked[1]) > int(limit[1]))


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
