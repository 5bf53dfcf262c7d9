"""Serving the page on loopback, to that page alone."""

import json
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from steelyard.core.errors import InputError, SteelyardError
from steelyard.labelling.session import Session, StalePageError
from steelyard.pages.rendering import render_page

_LONGEST_REQUEST = 1_000_000


class LabelServer(ThreadingHTTPServer):
    def __init__(self, session: Session, port: int, task: str) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot listen on port {port} ({error}). Give another --port, or 0 for any.") from error
        self.session, self.page = session, render_page("label.html", task=task)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: LabelServer

    def handle(self) -> None:
        with suppress(ConnectionError):  # the tab was closed
            super().handle()

    def do_GET(self) -> None:
        if self._refused():
            return
        if self.path == "/":
            self._send(HTTPStatus.OK, self.server.page, "text/html")
        elif self.path == "/state":
            self._reply(HTTPStatus.OK, self.server.session.state())
        else:
            self._reply(HTTPStatus.NOT_FOUND, {"error": "No such page."})

    def do_POST(self) -> None:
        if self._refused():
            return
        try:
            self._reply(HTTPStatus.OK, self._act(self._request()))
        except StalePageError as error:
            self._reply(HTTPStatus.CONFLICT, {"error": str(error)})
        except SteelyardError as error:
            status = HTTPStatus.BAD_REQUEST if isinstance(error, InputError) else HTTPStatus.INTERNAL_SERVER_ERROR
            self._reply(status, {"error": str(error)})

    def _act(self, request: dict[str, Any]) -> dict[str, Any]:
        session = self.server.session
        if self.path == "/answer":
            session.answer(request.get("key"), request.get("value"), request.get("comment"))
            return session.state()
        if self.path == "/undo":
            session.undo(request.get("last"))
            return session.state()
        if self.path == "/reveal":
            return {"text": session.reveal(request.get("key"))}
        raise InputError("No such action.")

    def _request(self) -> dict[str, Any]:
        # A form on another site can post only other types, and a script there must ask first, which is never granted.
        size = self.headers.get("Content-Length", "")
        if self.headers.get_content_type() == "application/json" and size.isdecimal() and int(size) <= _LONGEST_REQUEST:
            with suppress(ValueError):
                if isinstance(request := json.loads(self.rfile.read(int(size))), dict):
                    return request
        raise InputError("Send one JSON object of under 1 MB.")

    def _refused(self) -> bool:
        """Another site's request names that site as its origin, or by a rebound DNS name as the host."""
        own = {f"{host}:{self.server.server_port}" for host in ("127.0.0.1", "localhost")}
        origin, site = self.headers.get("Origin"), self.headers.get("Sec-Fetch-Site", "none")
        if (
            self.headers["Host"] in own
            and origin in (None, f"http://{self.headers['Host']}")
            and site in ("none", "same-origin")
        ):
            return False
        self._reply(HTTPStatus.FORBIDDEN, {"error": f"Open {self.server.url} from the address bar."})
        return True

    def _reply(self, status: HTTPStatus, body: dict[str, Any]) -> None:
        self._send(status, json.dumps(body, default=str), "application/json")

    def _send(self, status: HTTPStatus, text: str, kind: str) -> None:
        data = text.encode("utf-8", "replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass
