"""What a verification can find."""

import sys

import msgspec


class Fault(msgspec.Struct):
    kind: str
    # The first event that cannot be trusted, where that is known.
    position: int | None
    message: str


def first_to_last(faults: list[Fault]) -> list[Fault]:
    return sorted(faults, key=lambda fault: fault.position or sys.maxsize)
