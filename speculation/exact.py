"""Arguments as JSON for a downstream: each value arrives whole, or the call is refused.

Outputs and descriptors use `values`, which leaves a secret masked.
"""

import copy
import dataclasses
import math
import os
from collections import deque
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any
from uuid import UUID

import msgspec

from ledger.errors import BadInput
from speculation.values import as_json

_PYDANTIC_MASK = "*" * 10

_PYDANTIC = ("pydantic.", "pydantic_core")


class _Lossy(Exception):
    """Says where a value would be changed, and never quotes it."""


def exact_json(arguments: Mapping[str, Any], what: str) -> dict[str, Any]:
    try:
        return dict(as_json(_exact(arguments, "$"), what))
    except _Lossy as fault:
        raise BadInput(
            f"{what} must be plain data: {fault}. Give the values to send in a dict"
        ) from None
    except RecursionError:
        raise BadInput(f"{what} must be plain data: it is too deep, or contains itself") from None


def _exact(value: Any, at: str) -> Any:
    match value:
        case None | bool():
            return value
        case Enum():
            return _exact(value.value, at)
        case _ if hasattr(type(value), "get_secret_value"):
            return _revealed(value.get_secret_value(), at)
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case float() | Decimal() if not _is_finite(value):
            raise _Lossy(f"`{at}` is NaN or infinite, which JSON cannot express")
        case float():
            return float(value)
        case bytes() | bytearray() | memoryview() | date() | time() | timedelta():
            return _as_text(value, at)
        case Decimal() | UUID():
            return str(value)
        case os.PathLike():
            return _exact(os.fspath(value), at)
        case Mapping():
            return _fields(value.items(), at)
        case list() | tuple() | deque() | Set():
            items = [_exact(item, f"{at}[{n}]") for n, item in enumerate(value)]
            with suppress(TypeError):
                return sorted(items) if isinstance(value, Set) else items
            return items
        case _ if type(value).__module__.startswith(_PYDANTIC) and hasattr(value, "unicode_string"):
            return str(value)  # A URL.
        case msgspec.Struct():
            return _struct(value, at)
        case _ if hasattr(type(value), "model_computed_fields"):
            return _model(value, at)
    return _fields(_attributes(value, at).items(), at)


def _is_finite(number: float | Decimal) -> bool:
    return number.is_finite() if isinstance(number, Decimal) else math.isfinite(number)


def _as_text(value: object, at: str) -> Any:
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        raise _Lossy(f"`{at}` is a {type(value).__name__}, which has no JSON form") from None


def _revealed(secret: object, at: str) -> Any:
    try:
        # Pydantic reads bytes from JSON as UTF-8, not as base64.
        return secret.decode() if isinstance(secret, bytes) else _exact(secret, at)
    except UnicodeError:
        raise _Lossy(f"`{at}` has secret bytes that are not UTF-8") from None


def _fields(pairs: Iterable[tuple[Any, Any]], at: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if type(name := _exact(key, at)) not in (str, int):
            raise _Lossy(f"`{at}` has a {type(key).__name__} as a key")
        if (name := str(name)) in fields:
            raise _Lossy(f"two keys of `{at}` are the same in JSON")
        shown = "*" if hasattr(key, "get_secret_value") else name
        fields[name] = _exact(value, f"{at}.{shown}")
    return fields


def _struct(struct: msgspec.Struct, at: str) -> Any:
    """A copy is encoded, so that the struct's tag, names and layout stay."""
    plain = copy.copy(struct)
    for field in msgspec.structs.fields(struct):
        value = getattr(struct, name := field.name)
        is_omitted = struct.__struct_config__.omit_defaults and value is field.default
        if not (is_omitted or value is msgspec.UNSET):
            msgspec.structs.force_setattr(plain, name, _exact(value, f"{at}.{name}"))
    return msgspec.to_builtins(plain)


def _attributes(value: Any, at: str) -> dict[str, Any]:
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        found = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(kind, "__attrs_attrs__"):
        found = {field.name: getattr(value, field.name) for field in kind.__attrs_attrs__}
    elif _is_only_its_dict(value):
        found = vars(value)
    else:
        raise _Lossy(f"`{at}` is a {kind.__name__}, which has no JSON form")
    _require_unset({name: each for name, each in found.items() if name.startswith("_")}, at)
    return {name: each for name, each in found.items() if not name.startswith("_")}


def _is_only_its_dict(value: Any) -> bool:
    """False for an object with slots, or with state in a built-in base, as an exception has."""
    if callable(value) or not hasattr(value, "__dict__"):
        return False
    with suppress(TypeError, ValueError, AttributeError):
        recipe: Any = value.__reduce_ex__(2)
        make, arguments, state = recipe[:3]
        is_bare = make.__name__ == "__newobj__" and len(arguments) == 1
        return (is_bare or isinstance(value, SimpleNamespace)) and (state or {}) == vars(value)
    return False


def _require_unset(private: Mapping[str, object], at: str) -> None:
    for name, value in private.items():
        if value is not None:
            raise _Lossy(f"`{at}.{name}` is private, and would be left out")


def _model(model: Any, at: str) -> Any:
    """A pydantic model's own JSON, unmasked. Whatever else it alters must be read back the same."""
    _require_unset(model.__pydantic_private__ or {}, at)
    kind = type(model)
    try:
        dumped = model.model_dump(mode="json", warnings=False)
    except ValueError, TypeError:
        raise _Lossy(f"`{at}` is a {kind.__name__} that pydantic cannot write as JSON") from None
    is_root = kind.__pydantic_root_model__
    fields = {"root": dumped} if is_root else dumped if isinstance(dumped, dict) else {}
    values = {name: getattr(model, name) for name in kind.model_computed_fields} | dict(model)
    keys = {name: _key_of(kind, name) for name in values}
    if len(set(keys.values())) < len(keys) or kind.model_fields.keys() & (model.model_extra or {}):
        raise _Lossy(f"two fields of `{at}` are the same in JSON")
    altered: dict[str, _Lossy] = {}
    for name, key in keys.items():
        try:
            exact = _exact(values[name], f"{at}.{name}")
            if key not in fields or not _is_same_but_for_masks(exact, fields[key]):
                raise _Lossy(f"`{at}.{name}` is excluded, or changed by a serializer")
            fields[key] = exact
        except _Lossy as fault:
            altered[name] = fault
    sent = fields["root"] if is_root else dumped
    for name, reason in altered.items():
        if not _reads_back(kind, sent, name, values[name]):
            raise reason
    return _exact(sent, at)


def _key_of(kind: Any, name: str) -> str:
    alias = None
    if name in kind.model_fields:
        alias = kind.model_fields[name].serialization_alias
    elif name in kind.model_computed_fields:
        alias = kind.model_computed_fields[name].alias
    return str(alias) if alias and kind.model_config.get("serialize_by_alias") else name


def _is_same_but_for_masks(exact: Any, dumped: Any) -> bool:
    if isinstance(exact, dict) and isinstance(dumped, dict):
        return exact.keys() == dumped.keys() and all(
            _is_same_but_for_masks(exact[key], dumped[key]) for key in exact
        )
    if isinstance(exact, list) and isinstance(dumped, list):
        return len(exact) == len(dumped) and all(
            map(_is_same_but_for_masks, exact, dumped, strict=True)
        )
    return dumped in (exact, _PYDANTIC_MASK)


def _reads_back(kind: Any, sent: Any, name: str, value: Any) -> bool:
    with suppress(Exception):  # The model's own validators can raise anything.
        again = kind.model_validate_json(msgspec.json.encode(sent), by_name=True)
        return bool(getattr(again, name) == value)
    return False
