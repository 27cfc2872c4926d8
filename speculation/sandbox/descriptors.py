"""Three Linux calls. Portable builds of Python, such as uv's, leave them out of `os`."""

import ctypes
import os
import signal

_PIDFD_OPEN = 434  # On every architecture. glibc has a function for it only from 2.36.
_PIDFD_SEND_SIGNAL = 424
_CLOSE_ON_EXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


def in_memory(content: bytes) -> int:
    descriptor = _checked(_libc.memfd_create(b"specledger", _CLOSE_ON_EXEC))
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        file.write(content)
    os.lseek(descriptor, 0, os.SEEK_SET)
    return descriptor


def of_process(id: int) -> int:
    """It becomes readable when the process ends."""
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, id, 0))))


def kill_process(descriptor: int) -> None:
    """Unlike an id, a descriptor cannot come to mean another process."""
    _libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, descriptor, signal.SIGKILL, 0, 0)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
