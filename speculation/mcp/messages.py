"""JSON-RPC messages. Each keeps its own bytes, so that relaying it changes nothing."""

import json
import re
from typing import Any, NamedTuple, Self

import msgspec

type Id = str | int | float
type Fields = dict[str, Any]

CANCELLED = "notifications/cancelled"
TOOLS_CHANGED = "notifications/tools/list_changed"
# From 2026-07-28 there is no handshake, and each request has this in its `_meta`.
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_INTERNAL_ERROR = -32603
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class Message(NamedTuple):
    # Without its line ending.
    line: bytes
    # Empty for a batch, and for a line that is not JSON-RPC.
    fields: Fields
    is_batch: bool = False
    # True for the error that a link makes up when the server's answer does not arrive.
    is_lost_answer: bool = False

    @classmethod
    def read(cls, line: bytes) -> Self:
        value = _decoded(line)
        if isinstance(value, list):
            return cls(line, {}, is_batch=bool(value) and all(map(_is_rpc, value)))
        return cls(line, value if _is_rpc(value) else {})

    @classmethod
    def of(cls, **fields: object) -> Self:
        fields = {"jsonrpc": "2.0", **fields}
        return cls(json.dumps(fields, separators=(",", ":")).encode(), fields)

    @classmethod
    def error(cls, id: Id | None, text: str) -> Self:
        return cls.of(id=id, error={"code": _INTERNAL_ERROR, "message": text})

    @property
    def method(self) -> str | None:
        method = self.fields.get("method")
        return method if isinstance(method, str) else None

    @property
    def id(self) -> Id | None:
        return as_id(self.fields.get("id"))

    @property
    def request_id(self) -> Id | None:
        return self.id if self.method else None

    @property
    def answered_id(self) -> Id | None:
        return None if self.method else self.id

    @property
    def cancelled_id(self) -> Id | None:
        return as_id(self.params.get("requestId")) if self.method == CANCELLED else None

    @property
    def params(self) -> Fields:
        return as_object(self.fields.get("params"))

    @property
    def meta(self) -> Fields:
        return as_object(self.params.get("_meta"))

    @property
    def result(self) -> Fields:
        return as_object(self.fields.get("result"))

    def as_answer_to(self, request: Message) -> bytes:
        """Only the id changes. Numbers and escapes stay as the server spelled them."""
        try:
            parts = msgspec.json.decode(self.line, type=dict[str, msgspec.Raw])
        except ValueError:  # It is not strict JSON, as when it has NaN.
            return self.of(**self.fields | {"id": request.id}).line
        return msgspec.json.encode({**parts, "id": request.id})


def as_id(value: object) -> Id | None:
    return value if isinstance(value, str | int | float) else None


def as_object(value: object) -> Fields:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def well_formed(value: Any) -> Any:
    """Replace each half of a surrogate pair, which a server leaves when it cuts text short."""
    match value:
        case str():
            return value if value.isascii() else _LONE_SURROGATE.sub("\ufffd", value)
        case list():
            return [well_formed(item) for item in value]
        case dict():
            return {well_formed(name): well_formed(item) for name, item in value.items()}
    return value


def _is_rpc(value: object) -> bool:
    return isinstance(value, dict) and "jsonrpc" in value


def _decoded(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line)
    except ValueError, RecursionError:
        pass
    try:  # Slower, but it takes NaN, 1e999 and broken text, as many peers do.
        return json.loads(line.decode(errors="surrogateescape"), parse_int=_integer)
    except ValueError, RecursionError:
        return None


def _integer(digits: str) -> int | float:
    try:
        return int(digits)
    except ValueError:  # Python limits the number of digits.
        return float(digits)
