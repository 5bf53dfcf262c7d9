"""One `steelyard learn` against a real llama.cpp server on loopback, with every exchange recorded.

    python -m runs.benchmarks.llama_server MODEL.gguf [--server llama-server] [--rows 12] [flags for learn]

Exchanges, store and metric go to runs/out/llama_server/NAME/, so running it again resumes. So few rows test the
plumbing, not quality.
"""

import json
import os
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from runs import harness
from runs.harness import OUT, SAMPLE, SAMPLE_TASK, Record

FOLDER = OUT / "llama_server"
CONTEXT_TOKENS = 4096


def is_ready(address: str) -> bool:
    with suppress(ConnectionError), closing(HTTPConnection(address)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def llama_cpp(program: str, model: Path, port: int) -> Iterator[str]:
    settings = {"--model": model, "--host": "127.0.0.1", "--port": port, "--ctx-size": CONTEXT_TOKENS, "--parallel": 1}
    settings["--threads"] = len(os.sched_getaffinity(0))
    command = [program, *(str(word) for setting in settings.items() for word in setting)]
    with (FOLDER / "server.log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            while not is_ready(address := f"127.0.0.1:{port}"):
                if server.poll() is not None:
                    raise SystemExit(f"llama.cpp did not start; see {log.name}.")
                time.sleep(1)
            yield address
        finally:
            server.kill()


@contextmanager
def recording(server: str, path: Path, port: int) -> Iterator[str]:
    """A proxy to `server` that adds each request and its untouched response to `path`."""
    writing = threading.Lock()

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            started, request = time.monotonic(), self.rfile.read(int(self.headers["Content-Length"]))
            upstream = HTTPConnection(server)
            upstream.request("POST", self.path, request, {"Content-Type": "application/json"})
            response = upstream.getresponse()
            body = response.read()
            exchange = {"request": json.loads(request), "status": response.status, "response": json.loads(body)}
            with writing, path.open("a", encoding="utf-8") as file:
                print(json.dumps({**exchange, "seconds": round(time.monotonic() - started, 2)}), file=file)
            with suppress(ConnectionError):  # the client timed out
                self.send_response(response.status)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Relay) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}/v1"
        finally:
            proxy.shutdown()


def server_totals(exchanges: list[Record]) -> Record:
    answers = [exchange["response"] for exchange in exchanges if exchange["status"] == 200]
    return {
        "calls": len(exchanges),
        **{name: sum(answer["usage"][name] for answer in answers) for name in ("prompt_tokens", "completion_tokens")},
        "cached_prompt_tokens": sum(answer["timings"]["cache_n"] for answer in answers),
        "statuses": Counter(exchange["status"] for exchange in exchanges),
        "finish_reasons": Counter(answer["choices"][0]["finish_reason"] for answer in answers),
        "seconds": round(sum(exchange["seconds"] for exchange in exchanges)),
    }


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--server", default="llama-server")
    parser.add_argument("--rows", type=int, default=12)
    parser.add_argument("--name", default="learn")
    parser.add_argument("--port", type=int, default=8391, help="the recorder's; replies are stored by endpoint")
    args, flags = parser.parse_known_args()
    folder = FOLDER / args.name
    folder.mkdir(parents=True, exist_ok=True)
    data = harness.write_rows(folder / "rows.jsonl", harness.read_rows(SAMPLE)[: args.rows])
    record = folder / "exchanges.jsonl"
    record.touch()
    with llama_cpp(args.server, args.model, args.port + 1) as server, recording(server, record, args.port) as url:
        model = ["--lm", "openai/smollm2", "--api-base", url, "--concurrency", 1, "--timeout", 1800]
        least = ["--model-seconds", 0, "--refine", 0, "--check-rows", 0]
        learn = ["learn", data, "--task", SAMPLE_TASK, *model, *least, "--out", folder / "metric", *flags]
        estimate = harness.succeeded(harness.steelyard(folder, *learn, "--dry-run")).result["usage"]
        learned = harness.steelyard(folder, *learn).result
    learned.pop("dropped", None)
    summary = {"estimate": estimate, "server": server_totals(harness.read_rows(record)), "learn": learned}
    print(json.dumps(summary, indent=1))
    harness.write_rows(folder / "summary.jsonl", [summary])


if __name__ == "__main__":
    main()
