"""Values as text that is safe to show, and as exact JSON."""

import json
from datetime import date, datetime, time
from decimal import Decimal


def plain(text: str) -> str:
    """Control characters, and those that reorder or hide text, become visible escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return plain(value)
    if value is None:
        return ""
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return plain(to_json(value) if isinstance(value, (bool, list, dict, tuple)) else str(value))


def _json_value(value: object) -> object:
    if isinstance(value, datetime | date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        # A float would round a long amount, so that one stays text.
        if value == value.to_integral_value():
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, bytes):
        return value.hex()
    if hasattr(value, "__struct_fields__"):
        return {name: getattr(value, name) for name in value.__struct_fields__}
    return str(value)


_encode = json.JSONEncoder(default=_json_value, allow_nan=False).encode


def to_json(value: object) -> str:
    try:
        return _encode(value)
    except TypeError, ValueError:
        return _encode(_within_json(value))


def _within_json(value: object) -> object:
    """SQL has two things that JSON lacks: keys that are not text, and NaN and infinity."""
    if isinstance(value, dict):
        return {str(key): _within_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_within_json(item) for item in value]
    return None if isinstance(value, float) and value - value != 0 else value
