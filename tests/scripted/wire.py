"""The wire formats of the providers that the scripted one stands in for."""

import functools
import json
import math

from scripted.exchange import Asked, chance, tokenize


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


def _messages(messages, system=None):
    first = [{"role": "system", "content": _text(system)}] if system else []
    return first + [{**message, "content": _text(message.get("content"))} for message in messages]


@functools.lru_cache(maxsize=4096)
def _word_entry(token, count):
    return _entry(token, {token: 0.96, **dict.fromkeys([" the", " a", ",", " is"], 0.01)}, count)


def _entry(token, alternatives, count):
    def one(text, probability):
        return {"token": text, "logprob": math.log(probability), "bytes": list(text.encode())}

    listed = [one(*pair) for pair in alternatives.items()][:count]
    return {**one(token, alternatives.get(token, 0.5)), "top_logprobs": listed}


def _logprobs(answer, count):
    def made_up(place, token):
        if token.strip() not in ("1", "2", "3", "4", "5"):
            return _word_entry(token, count)
        doubt, lean = 0.4 * chance(answer.text, place), chance(place, answer.text)
        lower, higher = (token.replace(token.strip(), str(int(token) + step)) for step in (-1, 1))
        shares = {token: 0.98 - doubt, lower: 0.01 + doubt * lean, higher: 0.01 + doubt * (1 - lean)}
        return _entry(token, shares, count)

    return [made_up(place, token) for place, token in enumerate(tokenize(answer.text or ""))]


class OpenAIChat:
    def read(self, path, headers, body):
        room = body.get("max_completion_tokens") or body.get("max_tokens")
        return Asked(path, headers, body, _messages(body["messages"]), room, bool(body.get("logprobs")))

    def write(self, asked, answer, bill):
        message = {"role": "assistant", "content": answer.text}
        if answer.reasoning:
            message["reasoning_content"] = answer.reasoning
        if answer.tool_calls:
            message["tool_calls"] = [
                {
                    "id": f"call_{len(asked.messages)}_{number}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for number, (name, arguments) in enumerate(answer.tool_calls)
            ]
        finish = "length" if answer.truncated else "tool_calls" if answer.tool_calls else "stop"
        finish = "content_filter" if answer.filtered else finish
        logprobs = {"content": _logprobs(answer, asked.body.get("top_logprobs", 0))} if asked.wants_logprobs else None
        return {
            "id": "chatcmpl-scripted",
            "object": "chat.completion",
            "created": 0,
            "model": asked.body["model"],
            "choices": [{"index": 0, "message": message, "logprobs": logprobs, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": bill.prompt,
                "completion_tokens": bill.completion,
                "total_tokens": bill.prompt + bill.completion,
                "prompt_tokens_details": {"cached_tokens": bill.cached},
                "completion_tokens_details": {"reasoning_tokens": bill.hidden},
            },
        }

    def error(self, refusal):
        kind = "invalid_request_error" if refusal.status in (400, 401, 404) else refusal.code or "server_error"
        return {"error": {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}}


class OpenAIResponses(OpenAIChat):
    def read(self, path, headers, body):
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        messages = _messages([item for item in items if "role" in item], body.get("instructions"))
        wants_logprobs = "message.output_text.logprobs" in (body.get("include") or [])
        return Asked(path, headers, body, messages, body.get("max_output_tokens"), wants_logprobs)

    def write(self, asked, answer, bill):
        logprobs = _logprobs(answer, asked.body.get("top_logprobs", 0)) if asked.wants_logprobs else []
        content = {"type": "output_text", "text": answer.text or "", "annotations": [], "logprobs": logprobs}
        status = "incomplete" if answer.truncated else "completed"
        return {
            "id": "resp_scripted",
            "object": "response",
            "created_at": 0,
            "model": asked.body["model"],
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if answer.truncated else None,
            "output": [{"type": "message", "id": "msg_1", "role": "assistant", "status": status, "content": [content]}],
            "usage": {
                "input_tokens": bill.prompt,
                "output_tokens": bill.completion,
                "total_tokens": bill.prompt + bill.completion,
            },
        }


class Anthropic:
    def read(self, path, headers, body):
        return Asked(path, headers, body, _messages(body["messages"], body.get("system")), body["max_tokens"], False)

    def write(self, asked, answer, bill):
        thinking = (
            [{"type": "thinking", "thinking": answer.reasoning, "signature": "signed"}] if answer.reasoning else []
        )
        calls = [
            {"type": "tool_use", "id": f"toolu_{len(asked.messages)}_{number}", "name": name, "input": arguments}
            for number, (name, arguments) in enumerate(answer.tool_calls)
        ]
        text = [{"type": "text", "text": answer.text or ""}] if answer.text or not calls else []
        ending = "max_tokens" if answer.truncated else "tool_use" if calls else "end_turn"
        return {
            "id": "msg_scripted",
            "type": "message",
            "role": "assistant",
            "model": asked.body["model"],
            "content": [*thinking, *text, *calls],
            "stop_reason": "refusal" if answer.filtered else ending,
            "usage": {
                "input_tokens": bill.prompt - bill.cached - bill.written,
                "output_tokens": bill.completion,
                "cache_read_input_tokens": bill.cached,
                "cache_creation_input_tokens": bill.written,
            },
        }

    def error(self, refusal):
        kinds = {400: "invalid_request_error", 401: "authentication_error", 404: "not_found_error"}
        kinds |= {413: "request_too_large", 429: "rate_limit_error", 529: "overloaded_error"}
        return {"type": "error", "error": {"type": kinds.get(refusal.status, "api_error"), "message": refusal.message}}


class Ollama:
    def read(self, path, headers, body):
        messages = body.get("messages") or [{"role": "user", "content": body["prompt"]}]
        room = body.get("options", {}).get("num_predict")
        return Asked(path, headers, body, _messages(messages), room, bool(body.get("logprobs")))

    def write(self, asked, answer, bill):
        chat = {"message": {"role": "assistant", "content": answer.text or ""}}
        return {
            "model": asked.body["model"],
            "created_at": "2026-01-01T00:00:00Z",
            **(chat if asked.path.endswith("/chat") else {"response": answer.text or ""}),
            **({"logprobs": _logprobs(answer, asked.body.get("top_logprobs", 0))} if asked.wants_logprobs else {}),
            "done": True,
            "done_reason": "length" if answer.truncated else "stop",
            "prompt_eval_count": bill.prompt,
            "eval_count": bill.completion,
        }

    def error(self, refusal):
        return {"error": refusal.message}


_ROUTES = {
    "/chat/completions": OpenAIChat(),
    "/responses": OpenAIResponses(),
    "/messages": Anthropic(),
    "/api/chat": Ollama(),
    "/api/generate": Ollama(),
}


def dialect_for(path):
    return next((dialect for ending, dialect in _ROUTES.items() if path.split("?")[0].endswith(ending)), None)
