"""Server-sent events of any size."""

from collections.abc import AsyncIterator

from speculation.mcp.lines import Lines

_RETRY_SECONDS_MIN = 0.05


class EventStream:
    """One stream, over as many connections as it takes."""

    def __init__(self) -> None:
        self.last_id: bytes | None = None
        self.retry_seconds = 1.0

    async def read(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Each message's data, on one line."""
        lines = Lines()
        data: list[bytes] = []
        kind, id = b"", self.last_id
        async for chunk in chunks:
            for line in lines.feed(chunk):
                field, _, value = line.partition(b":")
                value = value.removeprefix(b" ")
                if not line:
                    self.last_id = id
                    if any(data) and kind in (b"", b"message"):
                        yield b" ".join(data)
                    data, kind = [], b""
                elif field == b"data":
                    data.append(value)
                elif field == b"event":
                    kind = value
                elif field == b"id":
                    id = value or None
                elif field == b"retry" and value.isdigit():
                    self.retry_seconds = max(float(value) / 1000, _RETRY_SECONDS_MIN)
