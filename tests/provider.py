"""A scripted, deterministic LM provider on loopback. Figures from it are about cost and faults, never quality.

    python tests/provider.py --port 8000 [--latency 0.2] [--knows ratings.jsonl]
    steelyard learn ratings.csv --task "..." --lm openai/scripted --api-base http://127.0.0.1:8000/v1

It speaks OpenAI chat and Responses, Anthropic Messages, both their batch APIs, and Ollama.
GET /stats gives its totals.
"""

import argparse
import functools
import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from scripted import wire
from scripted.answers import answer
from scripted.batches import Batches
from scripted.exchange import Answer, Bill, Drop, Raw, Refusal, count_tokens
from scripted.reference import Knowing

_count_repeated = functools.lru_cache(maxsize=64)(count_tokens)


def _prompt_tokens(asked):
    """The first message is counted once, as a long one would make this server slower than its client."""
    first = (asked.messages[0].get("content") or "").rstrip()
    return _count_repeated(first) + count_tokens(asked.text[len(first) :])


class Provider(ThreadingHTTPServer):
    """`script` maps an `Asked` to text, an `Answer`, a `Refusal`, a `Raw` body or `Drop`.

    With `caches_from`, a system message of that many tokens is cached once a reply to it is done; in Anthropic's
    format only if it is marked.
    """

    request_queue_size = 256

    def __init__(self, port=0, latency=0.0, script=answer, keep_requests=True, caches_from=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.latency, self.script, self.keep_requests = latency, script, keep_requests
        self.requests = []
        self.stats = dict.fromkeys(["calls", "prompt_tokens", "completion_tokens", "active", "most_active"], 0)
        self.stats |= {"cached_tokens": 0, "cache_write_tokens": 0}
        self.caches_from, self.cached_prefixes = caches_from, set()
        self.batches = Batches(self)
        self.stopping = threading.Event()
        self._lock = threading.Lock()

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.server_port}"

    @property
    def url(self):
        return f"{self.origin}/v1"

    def count(self, **amounts):
        with self._lock:
            for name, amount in amounts.items():
                self.stats[name] += amount
            self.stats["most_active"] = max(self.stats["most_active"], self.stats["active"])

    def respond(self, dialect, asked, due=0.0):
        """The status, body and headers of the reply, or `Drop`. An answer waits until the monotonic time `due`."""
        prefix = self._cacheable_prefix(dialect, asked)
        hit = prefix in self.cached_prefixes
        result = self.script(asked)
        if result is Drop:
            return Drop
        if isinstance(result, Raw):
            return result.status, result.body, {}
        if isinstance(result, Refusal):
            return result.status, dialect.error(result), result.headers
        result = (Answer(result) if isinstance(result, str) else result).within(asked.room)
        cached = _count_repeated(prefix) * hit
        written = _count_repeated(prefix) * (not hit and type(dialect) is wire.Anthropic)
        completion = count_tokens(result.text or "") + result.hidden_tokens
        bill = Bill(_prompt_tokens(asked), completion, cached, written, result.hidden_tokens)
        self.count(
            prompt_tokens=bill.prompt, completion_tokens=completion, cached_tokens=cached, cache_write_tokens=written
        )
        payload = msgspec.json.encode(dialect.write(asked, result, bill))
        time.sleep(max(0.0, due - time.monotonic()))
        self.cached_prefixes.add(prefix)
        return 200, payload, {}

    def _cacheable_prefix(self, dialect, asked):
        if self.caches_from is None or asked.messages[0]["role"] != "system":
            return ""
        marked = type(dialect) is not wire.Anthropic or "cache_control" in str(asked.body["system"])
        prefix = asked.messages[0]["content"]
        return prefix if marked and _count_repeated(prefix) >= self.caches_from else ""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 2**17  # a reply's headers and body leave together

    def handle(self):
        with suppress(ConnectionError):  # a client that was killed or timed out
            super().handle()

    def parse_request(self):
        self.due = time.monotonic() + self.server.latency  # so that this server's own work is part of the latency
        return super().parse_request()

    def do_GET(self):
        if self.path.endswith("/stats"):
            self._send(200, self.server.stats)
        elif "/batches" in self.path or "/files" in self.path:
            self._send(*self.server.batches.get(self.path))
        else:
            self._send(200, {"object": "list", "data": [{"id": "scripted", "object": "model"}]})

    def do_POST(self):
        server, content = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith(("/batches", "/files")):
            return self._reply(server.batches.post(self.path, self.headers, content))
        body = json.loads(content)
        if (dialect := wire.dialect_for(self.path)) is None:
            return self._send(404, {"error": {"message": f"No route {self.path}"}})
        asked = dialect.read(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        if server.keep_requests:
            server.requests.append(asked)
        server.count(calls=1, active=1)
        try:
            reply = server.respond(dialect, asked, self.due)
        finally:
            server.count(active=-1)
        return self._reply(reply)

    def _reply(self, reply):
        if reply is Drop:
            self.close_connection = True
        else:
            self._send(*reply)

    def _send(self, status, payload, headers=None):
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=8000, help="0 takes any free port")
    parser.add_argument("--latency", type=float, default=0.0, help="seconds per reply")
    parser.add_argument("--knows", metavar="FILE", help="judge only this JSONL file's rows, by their labels")
    args = parser.parse_args()
    script = Knowing(args.knows, answer) if args.knows else answer
    provider = Provider(args.port, args.latency, script, keep_requests=False, caches_from=1024)
    print(provider.url, flush=True)
    with suppress(KeyboardInterrupt):
        provider.serve_forever()
