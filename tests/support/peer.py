"""An HTTP server on loopback that misbehaves as a test tells it to."""

import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SLOW_WAYS = ["silence", "dripped head", "dripped body"]


class Peer:
    """Each request takes the next of `planned`, or else `usual`.

    An answer is one of SLOW_WAYS, "drop", a (status, body, headers), or a function of the request's
    body that gives one.
    """

    def __init__(self, certificate=None):
        self.planned, self.usual = [], (200, {}, {})
        self.requests, self.times, self.hung_up = [], [], 0
        self._stopped = threading.Event()
        peer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                answer = peer.planned.pop(0) if peer.planned else peer.usual
                peer.times.append(time.monotonic())
                peer.requests.append(body)
                peer._reply(self, answer(body) if callable(answer) else answer)

            def do_GET(self):
                self.do_POST()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def _reply(self, handler, answer):
        if isinstance(answer, tuple):
            status, body, headers = answer
            content = json.dumps(body).encode()
            handler.send_response(status)
            for name, value in {**headers, "Content-Length": len(content)}.items():
                handler.send_header(name, value)
            handler.end_headers()
            handler.wfile.write(content)
            return
        handler.close_connection = True
        if answer == "drop":
            return
        with suppress(OSError):
            if answer == "silence":
                handler.rfile.read(1)
            else:
                rest = b"Slow: " if answer == "dripped head" else b"\r\n"
                handler.wfile.write(b"HTTP/1.1 200 OK\r\n" + rest)
                while not self._stopped.wait(0.02):
                    handler.wfile.write(b" ")
        self.hung_up += 1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
