"""JSON in the one form that any language can make again: RFC 8785."""

from typing import Any

import rfc8785

from ledger.errors import BadInput


def canonical_json(value: Any) -> bytes:
    try:
        return rfc8785.dumps(value)
    except rfc8785.CanonicalizationError as error:
        raise BadInput(f"it has no canonical JSON form: {error}") from None
