"""How results and errors become responses."""

from typing import Any

import msgspec
from starlette.responses import Response

from ledger.errors import BadInput, Code, Refusal, SpecledgerError, Unavailable
from ledgerd.http.limits import TurnedAway

_STATUSES = {
    Code.INVALID: 400,
    Code.UNAUTHENTICATED: 401,
    Code.FORBIDDEN: 403,
    Code.UNAVAILABLE: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}

_encode = msgspec.json.Encoder().encode


def status_of(code: str | None) -> int:
    """The HTTP status for a command's refusal code, or 200 if it has none."""
    return 200 if code is None else _STATUSES.get(Code(code), 409)


def json_response(content: object, status: int = 200) -> Response:
    return Response(_encode(content), status, _HEADERS.get(status), "application/json")


def headers_for(status: int) -> dict[str, str]:
    return _HEADERS.get(status, {})


def problem_of(error: SpecledgerError | TurnedAway) -> tuple[int, dict[str, Any]]:
    code: str
    match error:
        case TurnedAway():
            status, code = error.status, error.code
        case Refusal():
            status, code = (
                404 if error.code is Code.NOT_FOUND else status_of(error.code),
                error.code,
            )
        case BadInput():
            status, code = 400, Code.INVALID
        case Unavailable():
            status, code = 503, Code.UNAVAILABLE
        case _:
            status, code = 409, "broken_log"
    message = error.message if isinstance(error, Refusal) else str(error)
    return status, {"ok": False, "code": code, "message": message.encode(errors="replace").decode()}
