"""A real receiver of webhooks, on a free port of loopback."""

import base64
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes ...").decode()


class Receiver:
    """`answer` is a status, "hang", or "trickle" for headers that never end."""

    def __init__(self):
        self.answer, self.requests, self._stopped = 204, [], threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, answer = self.rfile.read(int(self.headers["content-length"])), receiver.answer
                receiver.requests.append((dict(self.headers), body))
                with suppress(OSError):
                    receiver._reply(self, answer)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/private-path"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def _reply(self, handler, answer):
        if answer == "hang":
            self._stopped.wait()
        elif answer == "trickle":
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
            while not self._stopped.wait(0.05):
                handler.wfile.write(b"a")
        else:
            handler.send_response(answer, "its own words")
            handler.send_header("location", f"{self.url}/elsewhere")
            handler.end_headers()

    @property
    def messages(self):
        """Each is verified by the standard's own library."""
        return [Webhook(SECRET).verify(body, headers) for headers, body in self.requests]

    def stop(self):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
