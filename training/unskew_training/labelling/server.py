"""The labelling page's server. It listens on loopback, and serves the page and the pool's pictures and nothing else."""

import io
import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any

from unskew.data.images import decode
from unskew.errors import UnskewError
from unskew.evaluation.pages import render_page
from unskew_training.labelling.pool import Pool
from unskew_training.labelling.session import Session

_PICTURE_SIDE = 640
_MOST_BODY_BYTES = 10_000
# Any port, since a tunnel may forward another. Other names are refused: a web site can point its own at loopback.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class LabellingServer(ThreadingHTTPServer):
    """It takes its port at once, so that one which is in use is refused before any slow work."""

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UnskewError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from error
        self.url, self.lock = f"http://127.0.0.1:{self.server_port}/", threading.Lock()

    def run(self, pool: Pool, session: Session, finish: Callable[[], str]) -> None:
        """Return once `finish`, which gives a message for the page, has succeeded."""
        self.pool, self.session, self.finish = pool, session, finish
        self.serve_forever(0.1)


class _Handler(BaseHTTPRequestHandler):
    server: LabellingServer
    timeout = 60

    def do_GET(self) -> None:
        self._guarded(self._get)

    def do_POST(self) -> None:
        self._guarded(self._post)

    def log_message(self, format: str, *args: Any) -> None:
        """The terminal is for notices."""

    def _guarded(self, handle: Callable[[], None]) -> None:
        host = self.headers.get("Host", "")
        if not _LOOPBACK.fullmatch(host) or self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            self._send_json({"error": f"open the page at {self.server.url}"}, HTTPStatus.FORBIDDEN)
            return
        try:
            handle()
        except (UnskewError, OSError) as error:
            self._send_json({"error": str(error)}, HTTPStatus.CONFLICT)

    def _get(self) -> None:
        pool, route = self.server.pool, self.path.partition("?")[0]
        if route == "/":
            self._send(render_page(__package__, "label.html", task=pool.task).encode(), "text/html; charset=utf-8")
        elif route == "/label.js":
            self._send(files(__package__).joinpath("templates/label.js").read_bytes(), "text/javascript; charset=utf-8")
        elif route == "/state":
            with self.server.lock:
                self._send_json(self.server.session.state())
        elif (match := re.fullmatch(r"/image/([0-9]{1,9})", route)) and int(match[1]) < len(pool.embeddings):
            image, buffer = decode(pool.dataset.examples[int(match[1])].image, _PICTURE_SIDE).image.copy(), io.BytesIO()
            image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
            image.save(buffer, "JPEG", quality=88)
            self._send(buffer.getvalue(), "image/jpeg")
        else:
            self._send_json({"error": "there is no such page"}, HTTPStatus.NOT_FOUND)

    def _post(self) -> None:
        session, body = self.server.session, self._body()
        with self.server.lock:
            match self.path, body:
                case "/answer", {"row": int(row), "label": str() | None as label}:
                    session.answer(row, label)
                case "/undo", {}:
                    session.undo()
                case "/finish", {}:
                    self._send_json({"finished": self.server.finish()})
                    self.server.shutdown()
                    return
                case _:
                    self._send_json({"error": "the request is not one of the page's"}, HTTPStatus.BAD_REQUEST)
                    return
            self._send_json(session.state())

    def _body(self) -> object:
        with suppress(ValueError, RecursionError):
            if 0 < (length := int(self.headers.get("Content-Length", ""))) <= _MOST_BODY_BYTES:
                return json.loads(self.rfile.read(length))
        return None

    def _send_json(self, document: Any, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send(json.dumps(document).encode(), "application/json", status)

    def _send(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        # The tab may have been closed meanwhile.
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
