"""OpenAI's and Anthropic's batch APIs, as their documents describe them."""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes

from scripted import wire
from scripted.exchange import Drop


@dataclass
class Batch:
    id: str
    requests: dict  # each custom_id's body
    anthropic: bool
    metadata: dict | None = None
    created: float = field(default_factory=time.time)
    results: dict | None = None  # each custom_id's status and body, or `Drop` if it expired


class Batches:
    """A batch ends when it is first looked at, unless `held`. A request that the script drops has expired."""

    def __init__(self, provider):
        self.provider = provider
        self.submitted = []
        self.held = False
        self.most_enqueued = None  # OpenAI fails a batch over the account's limit, after it has accepted it
        self.lost_receipts = 0  # so many submissions are accepted, and then their connections dropped
        self._files = {}
        self._lock = threading.Lock()

    def post(self, path, headers, content):
        if path.endswith("/files"):
            form = message_from_bytes(f"Content-Type: {headers['Content-Type']}\r\n\r\n".encode() + content)
            name = f"file-{len(self._files)}"
            self._files[name] = next(part for part in form.walk() if part.get_filename()).get_payload(decode=True)
            described = {"bytes": len(content), "created_at": 0, "filename": name, "purpose": "batch"}
            return 200, {"id": name, "object": "file", "status": "processed", **described}
        body, anthropic = json.loads(content), "/messages/" in path
        lines = body["requests"] if anthropic else [*map(json.loads, self._files[body["input_file_id"]].splitlines())]
        requests = {line["custom_id"]: line["params" if anthropic else "body"] for line in lines}
        if len(requests) < len(lines) or not all(re.fullmatch(r"[\w-]{1,64}", name) for name in requests):
            return 400, {"error": {"message": "Each custom_id must be unique, and at most 64 letters or digits."}}
        self.submitted.append(batch := Batch(f"batch_{len(self.submitted)}", requests, anthropic, body.get("metadata")))
        if self.lost_receipts:
            self.lost_receipts -= 1
            return Drop
        return 200, self._described(batch)

    def get(self, path):
        name = re.search(r"batch_\d+", path)
        if name is None:
            listed = [self._described(batch) for batch in reversed(self.submitted)]
            return 200, {"object": "list", "data": listed, "has_more": False}
        batch = next((batch for batch in self.submitted if batch.id == name[0]), None)
        if batch is None:
            return 404, {"error": {"message": f"No batch {name[0]}"}}
        if path.endswith(("/results", "/content")):
            lines = (self._line(batch, key, reply) for key, reply in reversed(batch.results.items()))
            wanted = (line for line in lines if batch.anthropic or ("errors" in path) != _succeeded(line))
            return 200, "".join(json.dumps(line) + "\n" for line in wanted).encode()
        with self._lock:
            if batch.results is None and not self.held:
                batch.results = {} if self._too_large(batch) else self._run(batch)
        return 200, self._described(batch)

    def _too_large(self, batch):
        return not batch.anthropic and len(batch.requests) > (self.most_enqueued or 50_000)

    def _run(self, batch):
        dialect = wire.Anthropic() if batch.anthropic else wire.OpenAIChat()
        asked = {key: dialect.read("batch", {}, body) for key, body in batch.requests.items()}
        return {key: self.provider.respond(dialect, one) for key, one in asked.items()}

    def _line(self, batch, key, reply):
        if reply is Drop:
            expired = {"response": None, "error": {"code": "batch_expired", "message": "It was not run in time."}}
            return {"custom_id": key, **({"result": {"type": "expired"}} if batch.anthropic else expired)}
        status, body = reply[0], json.loads(reply[1]) if isinstance(reply[1], bytes) else reply[1]
        if not batch.anthropic:
            return {"custom_id": key, "response": {"status_code": status, "body": body}, "error": None}
        result = {"type": "succeeded", "message": body} if status == 200 else {"type": "errored", "error": body}
        return {"custom_id": key, "result": result}

    def _described(self, batch):
        ended = batch.results is not None
        if batch.anthropic:
            return {
                "id": batch.id,
                "type": "message_batch",
                "processing_status": "ended" if ended else "in_progress",
                "request_counts": {"succeeded" if ended else "processing": len(batch.requests)},
                "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
            }
        described = {"id": batch.id, "object": "batch", "endpoint": "/v1/chat/completions", "input_file_id": "file-0"}
        described |= {"completion_window": "24h", "created_at": int(batch.created), "metadata": batch.metadata}
        if not ended:
            return {**described, "status": "in_progress"}
        if self._too_large(batch):
            error = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached for this model."}
            return {**described, "status": "failed", "errors": {"object": "list", "data": [error]}}
        files = {"output_file_id": f"file-output-{batch.id}", "error_file_id": f"file-errors-{batch.id}"}
        return {**described, **files, "status": "expired" if Drop in batch.results.values() else "completed"}


def _succeeded(line):
    return (line["response"] or {}).get("status_code") == 200
