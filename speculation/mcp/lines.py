"""Lines of any length, from bytes that arrive in pieces."""


class Lines:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that this data completes, without their endings."""
        self._pieces.append(data)
        if b"\n" not in data:
            return []
        *lines, rest = b"".join(self._pieces).split(b"\n")
        self._pieces = [rest]
        return [line.removesuffix(b"\r") for line in lines]
