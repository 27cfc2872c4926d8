"""From what a caller sent to a well-formed request. Faults of form need no state to find."""

import math
import re
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from typing import Any

import msgspec

from ledger.errors import Code, SpecledgerError
from ledger.model import instants
from ledger.model.access import Caller
from ledger.model.commands import (
    OPS,
    TEXT_LENGTH_MAX,
    Advance,
    AnyHold,
    Command,
    Fields,
    PolicyEntry,
    StoredResult,
)
from ledger.model.results import Result, unrecorded

COMMAND_BYTES_MAX = 256 * 1024
COMMIT_COMMANDS_MAX = 1_000
DEPTH_MAX = 32
ID_LENGTH_MAX = 200

_canonical_json = msgspec.json.Encoder(order="sorted").encode
_COMPLAINT = re.compile(r"(?P<problem>.*?)(?: - at (?:`key` in )?`\$\.?(?P<path>[^`]*)`)?", re.S)
_NAMED_FIELD = re.compile(r"Object (?:missing|contains) (required|unknown) field `(.*)`", re.S)


class Invalid(SpecledgerError):
    """A fault of form. `field` is empty when the fault is the whole command's."""

    def __init__(self, field: str, problem: str) -> None:
        self.field = field[:ID_LENGTH_MAX].encode(errors="replace").decode()
        problem = problem[:300].encode(errors="replace").decode()
        super().__init__(f"{self.field}: {problem}" if field else problem)

    def result(self, id: str | None) -> Result:
        return {**unrecorded(id, Code.INVALID, str(self)), "field": self.field or None}


class Request(msgspec.Struct, gc=False):
    command: Command
    content_hash: bytes  # Of everything but the bodies.
    intent: bytes | None
    result: bytes | None
    arguments: bytes | None
    imported_at: instants.Instant | None
    # Set by a server.
    caller: Caller | None = None


def parse(raw: object, *, imported: bool) -> Request:
    if not isinstance(raw, (dict, Mapping)):
        raise Invalid("", f"a command is one JSON object, not a {type(raw).__name__}")
    fields = {**raw}
    if "at" in fields and not imported:
        raise Invalid("at", "only history has this field: use import")
    imported_at = _take_time(fields) if imported else None
    content = command = _convert(fields)
    intent, result, arguments, size = None, None, None, 0
    try:
        if type(command) is Advance and command.to == "PREPARED":
            content, intent, result = _without_bodies(command)
            size = len(intent or b"") + len(result or b"")
        elif isinstance(command, AnyHold) and command.arguments is not None:
            _check_json("arguments", command.arguments, depth=2)
            size = len(arguments := _canonical_json(command.arguments))
            content = msgspec.structs.replace(command, arguments={})
        canonical = _canonical_json(content)
    except (TypeError, ValueError) as error:
        raise Invalid(_unencodable_field(fields), f"not JSON in UTF-8 ({error})") from None
    if (size := size + len(canonical)) > COMMAND_BYTES_MAX:
        raise Invalid("", f"the command is {size:,} bytes, and the limit is 256 KiB")
    return Request(command, sha256(canonical).digest(), intent, result, arguments, imported_at)


def parse_or_refuse(command: object, *, imported: bool) -> Request | Result:
    try:
        return parse(command, imported=imported)
    except Invalid as fault:
        return fault.result(id_of(command))


def id_of(raw: object) -> str | None:
    """The id to quote in the result of a malformed command, if it has one."""
    id = raw.get("id") if isinstance(raw, Mapping) else None
    return id.encode(errors="replace").decode() if isinstance(id, str) else None


def _without_bodies(command: Advance) -> tuple[Advance, bytes | None, bytes | None]:
    """What is left of it, its intent and its result."""
    intent = result = None
    if command.intent is not None:
        _check_json("intent", command.intent, depth=2)
        intent = _canonical_json(command.intent)
        command = msgspec.structs.replace(command, intent=None)
    if command.result is not None:
        _check_json("result", [command.result.value, command.result.provenance], depth=2)
        result = _canonical_json(command.result)
        command = msgspec.structs.replace(command, result=StoredResult(None))
    return command, intent, result


def _take_time(fields: dict[str, Any]) -> instants.Instant:
    if "at" not in fields:
        raise Invalid("at", "this field is required in an import")
    try:
        return instants.from_datetime(instants.parse_datetime(fields.pop("at")))
    except ValueError as error:
        raise Invalid("at", str(error)) from None


def _convert(fields: dict[str, Any]) -> Command:
    op = fields.get("op")
    kind = OPS.get(op) if isinstance(op, str) else None
    if kind is None:
        got = f"{op!r:.60}" if isinstance(op, str) else "no op"
        raise Invalid("op", f"got {got}, expected one of {', '.join(OPS)}")
    try:
        try:
            command = msgspec.convert(fields, kind)
        except msgspec.ValidationError:
            command = msgspec.convert(_plain(fields, kind), kind)
    except msgspec.ValidationError as error:
        raise _explain(str(error)) from None
    except UnicodeError:
        raise Invalid(_unencodable_field(fields), "not valid Unicode") from None
    id = command.id
    if not (0 < len(id) <= ID_LENGTH_MAX and id.isprintable()) or " " in id or "/" in id:
        raise Invalid("id", "expected 1 to 200 printable characters, with no white space and no /")
    return command


def _plain(fields: dict[str, Any], kind: type[Fields]) -> dict[str, Any]:
    """Undo two spellings: null for an absent field, and an integer for a version."""
    optional = _optional_fields(kind)
    plain = {name: v for name, v in fields.items() if v is not None or name not in optional}
    for name in ("versions", "base_versions"):
        if isinstance(versions := plain.get(name), dict):
            plain[name] = {
                resource: str(version) if type(version) is int and abs(version) < 2**63 else version
                for resource, version in versions.items()
            }
    if kind is not PolicyEntry and isinstance(tools := plain.get("tools"), list | tuple):
        plain["tools"] = [
            _plain(tool, PolicyEntry) if isinstance(tool, dict) else tool for tool in tools
        ]
    return plain


@cache
def _optional_fields(kind: type[Fields]) -> set[str]:
    return {field.encode_name for field in msgspec.structs.fields(kind) if not field.required}


def _explain(complaint: str) -> Invalid:
    parts = _COMPLAINT.fullmatch(complaint)
    assert parts is not None
    problem, path = parts["problem"], parts["path"] or ""
    if named := _NAMED_FIELD.fullmatch(problem):
        return Invalid(f"{path}.{named[2]}".removeprefix("."), f"this field is {named[1]}")
    if problem == "Expected `str` of length >= 1":
        return Invalid(path, "a name or text is empty")
    if problem == f"Expected `str` of length <= {TEXT_LENGTH_MAX}":
        return Invalid(path, f"a name or text is over {TEXT_LENGTH_MAX:,} characters")
    return Invalid(path, problem[0].lower() + problem[1:].replace("`", ""))


def _check_json(field: str, value: object, depth: int) -> None:
    if isinstance(value, dict | list | tuple):
        if depth > DEPTH_MAX:
            raise Invalid(field, f"the command is nested over {DEPTH_MAX} deep")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise Invalid(field, "an object's keys must be text")
        for item in value.values() if isinstance(value, dict) else value:
            _check_json(field, item, depth + 1)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise Invalid(field, f"{value} is not a JSON number")
    elif not (value is None or isinstance(value, str | int)):
        raise Invalid(field, f"{type(value).__name__} is not a JSON type")


def _unencodable_field(fields: dict[str, Any]) -> str:
    for name, value in fields.items():
        try:
            msgspec.json.encode({name: value})
        except TypeError, ValueError, RecursionError:
            return str(name)
    return ""
