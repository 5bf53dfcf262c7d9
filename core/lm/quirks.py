"""What one model turns out to need or not to accept, learned once per run."""

import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from steelyard.core.lm.backend import Call, ModelInfo, Reply

LARGEST_MAX_TOKENS = 16_384
_TOKENS_TO_REASON = {"none": 0, "minimal": 2048, "low": 4096, "medium": 8192}  # higher efforts get the largest
_KEPT_THOUGHTS = 5000
_UNNAMED = ModelInfo("The model")
_OPENING = {"role": "user", "content": "(The conversation begins.)"}
_SYSTEM_ROLE = re.compile(r"\bsystem(?![a-z])|developer instruction|\buser\W+(?:and |or )?\W*assistant", re.IGNORECASE)
_TURN_ORDER = re.compile(r"alternat|(first|start|begin|open).{0,40}\buser\b|\buser\b.{0,30}first", re.IGNORECASE)

Messages = Sequence[Mapping[str, Any]]


class Quirks:
    def __init__(self, model: ModelInfo = _UNNAMED) -> None:
        self.notes: list[str] = []
        self.gives_probabilities: bool | None = None  # None until a reply has them, or several in a row have none
        self._model = model
        self._refused: set[str] = set()  # parameters, and "system role", "assistant first" and "thinking"
        self._least_tokens, self._most_tokens = 0, LARGEST_MAX_TOKENS
        self._thoughts: OrderedDict[str, Mapping[str, Any]] = OrderedDict()

    def apply(self, call: Call) -> dict[str, Any]:
        sent = {**call, "messages": self._messages(call["messages"])}
        if "max_tokens" in sent:
            sent["max_tokens"] = max(sent["max_tokens"], min(self._needed_tokens(call), self._most_tokens))
            if "max_tokens" in self._refused:
                sent["max_completion_tokens"] = sent["max_tokens"]
        return {name: value for name, value in sent.items() if name not in self._refused}

    def learn_from_reply(self, call: Call, reply: Reply) -> None:
        """Keep the thinking that led to tool calls, as some providers require it back with them."""
        if reply.tokens:
            self.gives_probabilities = True
        if reply.thinking and reply.tool_calls:
            self._thoughts[_turn_key(call["messages"], reply.tool_calls[0]["id"])] = reply.thinking
            if len(self._thoughts) > _KEPT_THOUGHTS:
                self._thoughts.popitem(last=False)

    def learn_from_refusal(self, sent: Call, message: str) -> bool:
        """Stop sending what `message` objects to. Returns whether `sent` held such a thing."""
        roles = [turn["role"] for turn in sent["messages"]]
        assistant_first = next((role for role in roles if role != "system"), None) == "assistant"
        thought = any(turn.keys() - {"role", "content", "tool_calls", "tool_call_id"} for turn in sent["messages"])
        if re.search(r"log_?probs|log probabilit", message, re.IGNORECASE) and "logprobs" in sent:
            self.gives_probabilities = False
            self._refuse("does not return token probabilities", "logprobs", "top_logprobs")
        elif "temperature" in message.lower() and "temperature" in sent:
            self._refuse("does not accept a temperature, so its own default applies", "temperature")
        elif re.search(r"max_\w*tokens", message) and not re.search(r"too large|at most|>|less than", message):
            name = "max_tokens" if "max_tokens" in sent else "max_completion_tokens"
            self._refuse(f"does not accept {name}", name)
            return name in sent
        elif re.search(r"effort|thinking", message, re.IGNORECASE) and "reasoning_effort" in sent:
            effort = sent["reasoning_effort"]
            self._refuse(f"does not accept {effort} reasoning effort, so its own default applies", "reasoning_effort")
        elif re.search(r"reasoning|thinking", message) and thought:
            self._refuse("does not accept its own thinking back", "thinking")
        elif assistant_first and _TURN_ORDER.search(message):
            self._refuse("needs the user to speak first, so a line is put before its greeting", "assistant first")
        elif "system" in roles and (_SYSTEM_ROLE.search(message) or _TURN_ORDER.search(message)):
            self._refuse("has no system role, so the instructions open the user's message", "system role")
        else:
            return False
        return True

    def learn_from_truncation(self, sent: Call) -> bool:
        """Give this and later replies a higher token limit, as a model that thinks needs it every time."""
        limit = sent.get("max_tokens") or sent.get("max_completion_tokens") or LARGEST_MAX_TOKENS
        if limit >= self._most_tokens:
            return False
        self._least_tokens = max(self._least_tokens, 4096, 4 * limit)
        return True

    def learn_token_limit(self, call: Call, sent: Call, message: str) -> bool:
        """Take back a raised token limit that the model refuses. Returns whether that explains `message`."""
        limit = sent.get("max_tokens") or sent.get("max_completion_tokens") or 0
        about_limit = re.search(r"max_\w*tokens|completion|output tokens|per min", message)
        if limit <= call.get("max_tokens", limit) or not about_limit or re.search("supported|instead", message):
            return False
        self._most_tokens = min(self._most_tokens, limit // 2)
        return True

    def note(self, text: str) -> None:
        if (line := f"{self._model.name} {text}.") not in self.notes:
            self.notes.append(line)

    def _refuse(self, note: str, *names: str) -> None:
        self._refused.update(names)
        self.note(note)

    def _needed_tokens(self, call: Call) -> int:
        """Reasoning counts against a reply's limit, and a reply that is cut off is billed all the same."""
        effort = call.get("reasoning_effort") or ("medium" if self._model.reasoning == "by default" else "none")
        return max(self._least_tokens, _TOKENS_TO_REASON.get(effort, LARGEST_MAX_TOKENS))

    def _messages(self, messages: Messages) -> Messages:
        if self._thoughts and "thinking" not in self._refused:
            messages = [self._with_thinking(messages[:place], turn) for place, turn in enumerate(messages)]
        system, turns = (messages[:1], messages[1:]) if messages[0]["role"] == "system" else ([], messages)
        if "assistant first" in self._refused and turns and turns[0]["role"] == "assistant":
            turns = [_OPENING, *turns]
        if "system role" not in self._refused or not system:
            return [*system, *turns]
        if turns and turns[0]["role"] == "user" and isinstance(turns[0]["content"], str):
            return [{"role": "user", "content": f"{system[0]['content']}\n\n{turns[0]['content']}"}, *turns[1:]]
        return [{**system[0], "role": "user"}, *turns]

    def _with_thinking(self, earlier: Messages, turn: Mapping[str, Any]) -> Mapping[str, Any]:
        if not turn.get("tool_calls"):
            return turn
        return {**turn, **self._thoughts.get(_turn_key(earlier, turn["tool_calls"][0]["id"]), {})}


def _turn_key(earlier: Messages, tool_call_id: str) -> str:
    """Some servers number tool calls from zero in every conversation, so an id alone does not name a turn."""
    return f"{tool_call_id} {hash(tuple(str(turn.get('content')) for turn in earlier))}"
