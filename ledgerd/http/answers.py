"""How results and errors become responses."""

from typing import Any

import msgspec
from starlette.responses import Response

from ledger.errors import BadInput, Code, Refusal, SpecledgerError, Unavailable

# Every status that a route gives.
STATUSES = (200, 303, 400, 401, 403, 404, 405, 408, 409, 413, 503)
_STATUSES = {
    Code.INVALID: 400,
    Code.UNAUTHENTICATED: 401,
    Code.FORBIDDEN: 403,
    Code.UNAVAILABLE: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}}

_encode = msgspec.json.Encoder().encode


class TurnedAway(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Overloaded(TurnedAway):
    """Nothing was done, and there will soon be room."""

    def __init__(self, message: str) -> None:
        super().__init__(503, Code.UNAVAILABLE, message)


def status_of(code: str | None) -> int:
    """The HTTP status for a command's refusal code, or 200 if it has none."""
    return 200 if code is None else _STATUSES.get(Code(code), 409)


def json_response(content: object, status: int = 200) -> Response:
    return Response(_encode(content), status, _HEADERS.get(status), "application/json")


def headers_for(error: SpecledgerError | TurnedAway, status: int) -> dict[str, str]:
    """An outage has no `Retry-After`: its end is unknown, and callers may have a way round it."""
    return {"Retry-After": "1"} if isinstance(error, Overloaded) else _HEADERS.get(status, {})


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
