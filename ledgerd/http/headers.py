"""Reading a request's header, in a fraction of the time that Starlette takes."""

from starlette.requests import Request


def header(request: Request, name: bytes) -> bytes:
    """The first of that name, which is in lower case, or else nothing."""
    headers: list[tuple[bytes, bytes]] = request.scope["headers"]
    for given, value in headers:
        if given == name:
            return value
    return b""
