"""A seccomp filter for the ways out that namespaces leave open, or that a trace cannot see."""

import platform
import struct
from typing import NamedTuple

from speculation.sandbox.errors import CannotIsolate


class _Machine(NamedTuple):
    audit_arch: int
    socket: int
    keyring_calls: tuple[int, ...]


_MACHINES = {
    "x86_64": _Machine(0xC000003E, 41, (248, 249, 250)),
    "aarch64": _Machine(0xC00000B7, 198, (217, 218, 219)),
}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000
# Unix, IPv4, IPv6 and netlink end at the network namespace. Vsock reaches the hypervisor.
_CONFINED_FAMILIES = (1, 2, 10, 16)
_VSOCK = 40

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16
_KILL, _ALLOW = 0x80000000, 0x7FFF0000
_NO_SUCH_CALL, _NO_SUCH_FAMILY = 0x50000 | 38, 0x50000 | 97


def seccomp_filter() -> bytes:
    machine = _MACHINES.get(platform.machine())
    if machine is None:
        raise CannotIsolate(f"the sandbox knows x86_64 and aarch64, not {platform.machine()}")
    return b"".join(
        [
            _instruction(_LOAD, _ARCH),
            _return_unless(machine.audit_arch, _KILL),
            _instruction(_LOAD, _NUMBER),
            _return_if(_X32_CALLS, _KILL, _IF_AT_LEAST),
            *(_return_if(n, _NO_SUCH_CALL) for n in (*machine.keyring_calls, _IO_URING_SETUP)),
            _return_unless(machine.socket, _ALLOW),
            _instruction(_LOAD, _FIRST_ARGUMENT),
            *(_return_if(family, _ALLOW) for family in _CONFINED_FAMILIES),
            _return_if(_VSOCK, _KILL),  # A kill shows in the trace, and an error would not.
            _instruction(_RETURN, _NO_SUCH_FAMILY),
        ]
    )


def _return_if(value: int, verdict: int, test: int = _IF_EQUAL) -> bytes:
    return _instruction(test, value, skip_if_false=1) + _instruction(_RETURN, verdict)


def _return_unless(value: int, verdict: int) -> bytes:
    return _instruction(_IF_EQUAL, value, skip_if_true=1) + _instruction(_RETURN, verdict)


def _instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)
