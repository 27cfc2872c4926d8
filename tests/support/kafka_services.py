"""Stand-ins, on loopback, for the HTTP services that go with a managed cluster."""

import base64
import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, unquote_plus, urlsplit

import avro.schema


class Service:
    """With a certificate it speaks TLS, and `is_mutual` wants that one from clients too."""

    def __init__(self, certificate=None, is_mutual=False):
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                basic = base64.b64decode(self.headers.get("Authorization", "")[6:]).decode()
                path = unquote(urlsplit(self.path).path)
                status, answer = service.answer(path, basic, body)
                content = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate[0])
            context.load_cert_chain(*certificate)
            context.verify_mode = ssl.CERT_REQUIRED if is_mutual else ssl.CERT_NONE
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(certificate)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class SchemaRegistry(Service):
    """The part of Confluent's REST API that registers, looks up and fetches a schema."""

    def __init__(self, *tls):
        self.schemas = []  # Subjects and texts. An id is an index, from FIRST_ID.
        self.login, self.is_read_only = "", False
        super().__init__(*tls)

    FIRST_ID = 100_001

    def answer(self, path, basic, body):
        if basic != self.login:
            return 401, {"error_code": 401, "message": "Unauthorized"}
        match path.split("/")[1:]:
            case ["schemas", "ids", id]:
                return 200, {"schema": self.schemas[int(id) - self.FIRST_ID][1]}
            case ["subjects", subject, *versions]:
                entry = subject, json.loads(body)["schema"]
                if versions and self.is_read_only:
                    return 403, {"error_code": 40301, "message": "User is denied operation Write"}
                if versions and entry not in self.schemas:
                    avro.schema.parse(entry[1])
                    self.schemas.append(entry)
                with suppress(ValueError):
                    return 200, {"id": self.schemas.index(entry) + self.FIRST_ID}
        return 404, {"error_code": 40401, "message": "Not found"}


def unsigned_token(subject, seconds=600):
    """A JWT that Kafka's own validator for development accepts until it expires."""
    claims = {"sub": subject, "iat": time.time() - 3600, "exp": time.time() + seconds}
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims)]
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


class TokenIssuer(Service):
    """OAuth's client credentials grant, for one client."""

    def __init__(self, client, secret, *tls):
        self.requests, self._login = [], [client, secret]
        super().__init__(*tls)

    def answer(self, path, basic, body):
        self.requests.append(dict(parse_qsl(body.decode())))
        if list(map(unquote_plus, basic.split(":"))) != self._login:
            return 401, {"error": "invalid_client"}
        token = unsigned_token(self._login[0])
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": 600}
