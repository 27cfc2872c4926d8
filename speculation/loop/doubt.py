"""Telling a write that was given up on, and may still land, from one that was refused."""

import re

# Each library has its own errors, so they are known by their names.
_SIGNS = re.compile(
    r"Cancel|Timeout|Deadline|Connect|Transport|Network|Unavailable|Gateway|Server|HTTP|Status|"
    r"OSError|Operational"
)


def leaves_doubt(error: BaseException) -> bool:
    seen: list[BaseException] = []
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (each := waiting.pop()) is not None and not any(each is other for other in seen):
            seen.append(each)
            waiting += (each.__cause__, each.__context__)
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return any(_SIGNS.search(kind.__name__) for each in seen for kind in type(each).__mro__)
