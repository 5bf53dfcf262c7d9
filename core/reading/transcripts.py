"""Conversations in any provider's shape, as `Message`s."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from steelyard.core.reading.cells import CellError, as_text, decoded, first, is_blank, native, plain_name
from steelyard.core.reading.notes import listed
from steelyard.core.rows import Message, Role, ToolCall

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer", "prompter"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model", "bot", "agent", "chatbot"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "tool_response", "function_response"), "tool"),
}
_CALL = re.compile(r".*([_-]call|tool[_-]use)$")  # the type of an item or a block, or in ShareGPT a role
_RESULT = re.compile(r".*(_call_output|tool[_-](result|response)|tool_call_response)$")
_PRIVATE = frozenset(("reasoning", "thinking", "redacted_thinking"))  # the rater never saw these
_BODY_KEYS = ("content", "parts", "value", "text", "message", "refusal")
_EMPTY_TURN = frozenset(("role", "id", "name", "tool_call_id", "timestamp", "turn_idx"))  # saved without its nulls
_MEDIA = re.compile("image|audio|video|file|document|blob|uri")
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")
_STARTS_AS_TURNS = re.compile(r"""\s*"?\[\s*\{.*?["'](role|from|type)\\?["']\s*:""", re.DOTALL)
_HOLDS_A_MESSAGE = r"""\s*"?\{(?=.*?["']role\\?["']\s*:)(?=.*?["'](content|parts|tool_calls)\b)"""
_TURNS_IN_TEXT = re.compile(f"{_STARTS_AS_TURNS.pattern}|{_HOLDS_A_MESSAGE}|\n\nHuman:", re.DOTALL)

Turns = tuple[Message, ...]


def read_transcript(value: Any) -> Turns:
    """The turns of a cell that must be a conversation. A blank cell has none."""
    if is_blank(value):
        return ()
    if isinstance(value, str) and value.startswith("\n\nHuman:"):
        pieces = _SPEAKER.split(value)[1:]
        return tuple(Message(_role(who), as_text(said)) for who, said in zip(pieces[::2], pieces[1::2], strict=True))
    items = decoded(value)
    system: Turns = ()
    if isinstance(items, Mapping):
        system, items = _unwrapped(items)
    if isinstance(items, list) and len(items) == 1 and isinstance(items[0], list) and not _is_role_pair(items[0]):
        items = items[0]  # LangChain traces a batch of one conversation
    if not isinstance(items, list | tuple):
        raise CellError(
            f"{listed([value])} is not a list of messages. It may be cut short; if it is plain text, name its column "
            "with `input` or `output`."
        )
    return system + tuple(turn for item in items for turn in _turns(item))


def _unwrapped(body: Mapping[str, Any]) -> tuple[Turns, Any]:
    """The system prompt and messages of a request's or a response's body, or a single message as a list."""
    if "role" not in body:
        if reply := first(body, "choices.0.message"):
            return (), [reply]
        if body.get("object") == "response":
            return (), body.get("output")
        if isinstance(items := decoded(first(body, "messages", "contents", "input")), list | tuple):
            prompt = first(body, "system", "instructions", "system_instructions")
            return (Message("system", _content_text(prompt)),) if prompt else (), items
    return (), [body]


def _is_role_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


def transcript_in(value: Any) -> Turns:
    """The turns of a cell that may be a conversation or may be plain text. Plain text has none."""
    if isinstance(value, str) and not _TURNS_IN_TEXT.match(value):
        return ()
    try:
        return read_transcript(value)
    except CellError:
        return ()


def looks_like_transcript(value: Any) -> bool:
    """True also for a damaged conversation, which should be reported and not read as prose."""
    if isinstance(value, str):
        return bool(_STARTS_AS_TURNS.match(value) or transcript_in(value))
    items = native(value)
    if isinstance(items, list | tuple) and items and isinstance(items[0], Mapping) and "role" in items[0]:
        return True
    return bool(transcript_in(value))


def _role(name: Any) -> Role:
    role = _ROLES.get(plain_name(str(name)[:40]).removesuffix("_chunk").removesuffix("message").rstrip("_"))
    if role is None:
        raise CellError(f"a message has the role {listed([name])}. Use system, user, assistant or tool.")
    return role


def _turns(item: Any) -> Iterator[Message]:
    item = item if isinstance(item, dict | Message) else decoded(item)
    if isinstance(item, Message):
        yield item
    elif _is_role_pair(item):
        yield Message(_role(item[0]), _content_text(item[1]))
    elif not isinstance(item, Mapping):
        raise CellError(f"{listed([item])} is not a message. Each needs a role and its content.")
    elif isinstance(item.get("kwargs"), Mapping) and isinstance(item.get("id"), list) and item["id"]:
        yield from _spoken(_role(item["id"][-1]), item["kwargs"])  # LangChain, serialised
    elif isinstance(item.get("data"), Mapping) and "role" not in item:
        yield from _spoken(_role(item.get("type")), item["data"])  # LangChain, as a dict
    elif isinstance(item.get("tool_messages"), list):
        for result in item["tool_messages"]:  # τ²-bench, parallel results
            yield from _turns(result)
    elif (who := item.get("role") or item.get("from") or item.get("speaker")) is None:
        yield from _unspoken(item)
    elif _CALL.match(str(who)):
        calls = decoded(first(item, *_BODY_KEYS))
        yield Message("assistant", tool_calls=tuple(map(_call, calls if isinstance(calls, list) else [calls])))
    else:
        yield from _spoken(_role(who), item)


def _unspoken(item: Mapping[str, Any]) -> Iterator[Message]:
    """An item with a type and no role, as the OpenAI Responses API and LangChain write them."""
    kind = str(item.get("type"))
    if _RESULT.match(kind):
        yield _result(item)
    elif _CALL.match(kind):
        yield Message("assistant", tool_calls=(_call(item),))
    elif "type" not in item:
        raise CellError(f"a message has no role, only {listed(item)}. Give each a role and its content.")
    elif kind not in _PRIVATE:
        yield from _spoken(_role(kind), item)


def _spoken(role: Role, item: Mapping[str, Any]) -> Iterator[Message]:
    if item.keys().isdisjoint((*_BODY_KEYS, "tool_calls", "function_call")) and not item.keys() <= _EMPTY_TURN:
        raise CellError(f"a message has no content, only {listed(item)}. Put its text under 'content'.")
    body = next((item[key] for key in _BODY_KEYS if _has(item, key)), "")
    texts, calls, results = _split(body)
    if not calls:  # LangChain repeats Anthropic's blocks under tool_calls
        listed_calls = decoded(item.get("tool_calls"))
        calls = [_call(call) for call in listed_calls] if isinstance(listed_calls, list | tuple) else []
    if _has(item, "function_call"):
        calls.append(_call(item["function_call"]))
    yield from results
    if results and not texts and not calls:
        return
    turn = Message(role, "\n".join(texts), tuple(calls))
    if role == "tool":
        failed = item.get("is_error") is True or item.get("error") is True or item.get("status") == "error"
        cause = as_text(first(item, "error.message"))  # Inspect
        call_id = as_text(item.get("tool_call_id") or item.get("id"))
        turn = Message(role, turn.content or cause, tool_call_id=call_id, is_error=failed or bool(cause))
    yield turn


def _has(item: Mapping[str, Any], key: str) -> bool:
    return not is_blank(item.get(key))


def _split(body: Any) -> tuple[list[str], list[ToolCall], list[Message]]:
    """A message's content as its texts, its tool calls and the tool results that it carries."""
    texts, calls, results = [], [], []
    body = native(body)
    for block in body if isinstance(body, list | tuple) else [body]:
        block = native(block)
        if not isinstance(block, Mapping):
            texts.append(as_text(block))
            continue
        kind = str(block.get("type") or "")
        if _CALL.match(kind):
            calls.append(_call(block))
        elif _RESULT.match(kind):
            results.append(_result(block))
        elif not kind and (call := first(block, "function_call")):  # Gemini
            calls.append(_call(call))
        elif not kind and (result := first(block, "function_response")):
            results.append(_result(result))
        elif kind not in _PRIVATE:
            texts.append(_block_text(kind, block))
    return [text for text in texts if text], calls, results


def _block_text(kind: str, block: Mapping[str, Any]) -> str:
    if kind.endswith("text") or kind == "refusal" or (not kind and block.keys() == {"text"}):
        return _block_body(block, "text", "content", "refusal", "value")
    if media := _MEDIA.search(kind):
        return f"[{block.get('modality') or media[0]}]"
    return "[file]" if first(block, "inline_data") else as_text([block])[1:-1]  # the block as JSON


def _block_body(block: Mapping[str, Any], *keys: str) -> str:
    """What a block holds under a usual key. One that has none is shown whole, so that nothing is lost."""
    if block.keys().isdisjoint(keys):
        return as_text(
            {key: value for key, value in block.items() if key not in ("type", "id", "call_id", "tool_use_id")}
        )
    body = first(block, *keys)
    return _content_text(
        body["value"] if isinstance(body, Mapping) and "annotations" in body and "value" in body else body
    )


def cell_text(cell: Any) -> str:
    """A cell that holds no turns. It may hold one message's blocks of text."""
    blocks = decoded(cell)
    if isinstance(blocks, list) and blocks and all(str(first(block, "type")).endswith("text") for block in blocks):
        return _content_text(blocks)
    return as_text(cell)


def _content_text(body: Any) -> str:
    return "\n".join(_split(body)[0])


def _call(item: Any) -> ToolCall:
    item = native(item)
    if not isinstance(item, Mapping):
        raise CellError(f"{listed([item])} is not a tool call. Each needs a name and its arguments.")
    spec = decoded(first(item, "function", "custom", "value"))
    spec = spec if isinstance(spec, Mapping) else item
    given = first(spec, "arguments", "parameters", "input", "args", "action", "queries", "code", "server_tool_call")
    arguments = {} if given is None else decoded(given)
    return ToolCall(
        name=as_text(first(spec, "name", "tool_name", "function", "type")),
        arguments=dict(arguments) if isinstance(arguments, Mapping) else as_text(given),
        id=as_text(first(item, "call_id", "tool_call_id", "id")),
    )


def _result(item: Mapping[str, Any]) -> Message:
    return Message(
        "tool",
        _block_body(item, "content", "output", "response", "result", "value", "server_tool_call_response"),
        tool_call_id=as_text(first(item, "tool_use_id", "call_id", "tool_call_id", "id")),
        is_error=first(item, "is_error") is True,
    )
