"""The headers that streamable HTTP wants with a message, which a client on stdio never gives."""

import re
from base64 import b64encode
from collections.abc import Iterator

from speculation.mcp.messages import VERSION_KEY, Fields, Message, as_list, as_object

TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}


class ProtocolHeaders:
    """Follows a connection, to know its version, its session and its tools' schemas."""

    def __init__(self) -> None:
        self.session: str | None = None
        self.has_handshake = True
        self._version: str | None = None
        self._schemas: dict[str, Fields] = {}

    def note_request(self, request: Message) -> None:
        if request.method == "initialize":
            self.session, self._version, self.has_handshake = None, None, True
        elif isinstance(version := request.meta.get(VERSION_KEY), str) and self.session is None:
            self._version, self.has_handshake = version, False

    def note_answer(self, request: Message, answer: Message) -> None:
        if request.method == "initialize" and "protocolVersion" in answer.result:
            self._version = str(answer.result["protocolVersion"])
        elif request.method == "tools/list":
            for tool in map(as_object, as_list(answer.result.get("tools"))):
                self._schemas[str(tool.get("name"))] = as_object(tool.get("inputSchema"))

    def of_connection(self) -> dict[str, str]:
        headers = {"mcp-session-id": self.session, "mcp-protocol-version": self._version}
        return {name: _encoded(value) for name, value in headers.items() if value}

    def of(self, message: Message) -> dict[str, str]:
        if self.has_handshake or message.method is None:
            return self.of_connection()
        mirrored = {"mcp-method": message.method}
        if isinstance(name := message.params.get(_NAMED_BY.get(message.method, "")), str):
            mirrored["mcp-name"] = name
            if message.method == "tools/call":
                arguments = as_object(message.params.get("arguments"))
                mirrored.update(_parameters(self._schemas.get(name, {}), arguments))
        return self.of_connection() | {name: _encoded(value) for name, value in mirrored.items()}


def _parameters(schema: Fields, arguments: Fields) -> Iterator[tuple[str, str]]:
    for name, described in as_object(schema.get("properties")).items():
        value, header = arguments.get(name), as_object(described).get("x-mcp-header")
        if isinstance(value, dict):
            yield from _parameters(as_object(described), value)
        elif isinstance(value, str | int | float) and header and TOKEN.fullmatch(str(header)):
            yield f"mcp-param-{header}", str(value).lower() if type(value) is bool else str(value)


def _encoded(value: str) -> str:
    is_plain = value.isascii() and value.isprintable() and value == value.strip()
    if is_plain and not (value.startswith("=?base64?") and value.endswith("?=")):
        return value
    return f"=?base64?{b64encode(value.encode(errors='replace')).decode()}?="
