"""Reading strace's output: what a command tried to reach, and which files it opened.

Every string in the trace is hex-escaped, so a command cannot forge a line or a field.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path, PurePosixPath
from typing import Literal

import msgspec

from speculation.sandbox.layout import neighbourhood_in_tmp

_SENDS = ("connect", "sendto", "sendmsg", "sendmmsg")
_OPENS = ("open", "openat", "openat2", "creat")
# Of their paths, these change only the last.
_LINKS = ("link", "linkat", "symlink", "symlinkat")
_WRITES = (
    "mkdir", "mkdirat", "mknod", "mknodat", "rmdir", "unlink", "unlinkat", "rename", "renameat",
    "renameat2", "truncate", "chmod", "fchmodat", "chown", "lchown", "fchownat", "utime", "utimes",
    "utimensat", *_LINKS,
)  # fmt: skip
_TRACED = ("execve", "chdir", "bind", "getsockname", *_SENDS, *_OPENS, *_WRITES)
STRACE_OPTIONS = (
    "--follow-forks", "--seccomp-bpf", "-qq", "-y", "-xx", "-s", "32", "-e", "signal=SIGSYS",
    "-e", "trace=" + ",".join(f"?{name}" for name in _TRACED),
)  # fmt: skip
# These change a file that is not open for writing, or what processes share outside any file.
_SUBTLE = (
    "fchmod", "fchown", "setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr",
    "fremovexattr", "shmget", "semget", "msgget", "mq_open",
)  # fmt: skip
_STREAMS = ("/dev/null", "/dev/zero", "/dev/tty", "/dev/stdout", "/dev/stderr")

ATTEMPTS_MAX = 1_000

_HEX = r"(?:\\x[0-9a-f]{2})*"
_CALL = re.compile(rf"(\w+)\((.*)\) += (?:-1 (\w+)|\d+(?:<({_HEX}))?|\?)")
_PATH = re.compile(rf'(?:<({_HEX})>(?:\(deleted\))?, )?"({_HEX})"')
_FILE = re.compile(rf"\d+<({_HEX})>")
# A pointer where the address should be: the process has kept strace out of its memory.
_UNREADABLE = re.compile(r", 0x[0-9a-f]+, [\w|]+(?:, [\w|]+)?$")
_CWD = re.compile(rf"AT_FDCWD<({_HEX})>")
_ADDRESS = re.compile(
    rf'port=htons\((\d+)\)[^"}}]*"({_HEX})"|sun_path=(@?)"({_HEX})"',
)
_WRITE_FLAGS = re.compile(r"O_WRONLY|O_RDWR|O_CREAT|O_TRUNC")
_BLOCKED = ("EROFS", "ENOENT", "EACCES", "EPERM", "EXDEV", "EBUSY")
_NAME_CACHE = ("/var/run/nscd/socket", "/run/nscd/socket")  # The C library tries it by itself.

type Kind = Literal["connect", "write", "call"]


class Attempt(msgspec.Struct, frozen=True):
    """A try at leaving the sandbox. `target` is an address, a path, or what was forbidden."""

    kind: Kind
    target: str
    count: int = 1


class Trace:
    """`follow` gives the path that a name in the workspace leads to, through any links.

    `note` is told of each path there as it is opened, and whether that was to list it.
    """

    options: tuple[str, ...] = STRACE_OPTIONS

    def __init__(
        self, workspace: str, follow: Callable[[str], str], note: Callable[[str, bool], None]
    ) -> None:
        self._note = note
        self._workspace = workspace
        self._neighbourhood = str(neighbourhood_in_tmp(Path(workspace)) or workspace)
        self._inside = _escaped(workspace + "/")
        self._latest_folder = self._inside
        self._follow = follow
        self._programs_started = 0
        self._unread = b""
        self._unfinished: dict[str, str] = {}
        self._folders: dict[str, str] = {}
        self._attempts: Counter[tuple[Kind, str]] = Counter()
        self._own_addresses: set[str] = set()

    @property
    def has_started(self) -> bool:
        return self._programs_started > 1

    def feed(self, chunk: bytes) -> None:
        whole, _, self._unread = (self._unread + chunk).rpartition(b"\n")
        for line in whole.decode(errors="replace").splitlines():
            process, _, text = line.partition(" ")
            text = text.lstrip()
            if text.endswith("<unfinished ...>"):
                self._unfinished[process] = text.removesuffix(" <unfinished ...>")
            elif text.startswith("<..."):
                self._read(process, self._unfinished.pop(process, "") + text.partition(">")[2])
            else:
                self._read(process, text)

    def attempts(self) -> list[Attempt]:
        for process, text in self._unfinished.items():
            self._read(process, f"{text}) = ?")
        self._unfinished.clear()
        return [
            Attempt(kind, target, count)
            for (kind, target), count in self._attempts.items()
            if kind != "connect" or _listener(target) not in self._own_addresses
        ][:ATTEMPTS_MAX]

    def _read(self, process: str, text: str) -> None:
        if not self.has_started:  # What bubblewrap does is not the command's doing.
            self._programs_started += text.startswith("execve(") and text.endswith("= 0")
        elif text.startswith("+++ killed by SIGSYS"):
            self._attempts["call", "a forbidden system call"] += 1
        elif call := _CALL.match(text):
            name, arguments, error, opened = call.groups()
            if cwd := _CWD.match(arguments):
                self._folders[process] = self._latest_folder = cwd[1]
            if name in _OPENS:
                self._opened(process, arguments, opened or "")
                if name == "creat" or _WRITE_FLAGS.search(arguments):
                    self._write(process, name, arguments, error)
            elif name in _WRITES:
                self._write(process, name, arguments, error)
            elif name in _SENDS:
                self._attempts.update(("connect", target) for target in _addresses(arguments))
            elif name in ("bind", "getsockname") and not error:
                self._own_addresses.update(map(_listener, _addresses(arguments)))
            elif name == "chdir" and not error:
                folder = _escaped(self._paths(process, arguments)[0])
                self._folders[process] = self._latest_folder = folder

    def _opened(self, process: str, arguments: str, opened: str) -> None:
        """Both the name that it asked for, which may be a link or missing, and what it got."""
        if self._inside[:-4] in arguments + opened:
            for path in {*self._paths(process, arguments)[:1], _text(opened)}:
                if _is_under(path, self._workspace):
                    is_listed = bool(opened) and "O_DIRECTORY" in arguments
                    self._note(path[len(self._workspace) + 1 :], is_listed)

    def _write(self, process: str, name: str, arguments: str, error: str | None) -> None:
        if error is not None and error not in _BLOCKED:
            return
        paths = self._paths(process, arguments)
        for path in paths[-1:] if name in _LINKS else paths:
            if error is not None and _is_under(path, self._workspace):
                folder, _, last = path.rpartition("/")
                is_followed = name in _OPENS or path == self._workspace
                path = self._follow(path) if is_followed else f"{self._follow(folder)}/{last}"
            if self._is_attempt(path, error) and "__pycache__" not in path.split("/"):
                self._attempts["write", path] += 1

    def _is_attempt(self, path: str, error: str | None) -> bool:
        if error in ("EROFS", "EBUSY"):
            return True
        is_own = _is_under(path, "/tmp") and not _is_under(path, self._neighbourhood)
        is_own |= _is_under(path, self._workspace) or _is_under(path, "/dev")
        return error is not None and not is_own

    def _paths(self, process: str, arguments: str) -> list[str]:
        cwd = self._folders.get(process, self._latest_folder)  # A new process has its parent's.
        return [
            os.path.normpath(PurePosixPath(_text(folder or cwd), _text(name)))
            for folder, name in _PATH.findall(arguments)
        ]


class StrictTrace(Trace):
    """It forgives nothing: no write, wherever it is or however it ends, and no address."""

    options = (*STRACE_OPTIONS[:-1], ",".join([STRACE_OPTIONS[-1], *(f"?{n}" for n in _SUBTLE)]))
    _first_process = ""

    def _read(self, process: str, text: str) -> None:
        if not self.has_started:
            self._first_process = process
            super()._read(process, text)
            return
        call = _CALL.match(text)
        name, arguments, _, opened = call.groups() if call else ("", "", None, None)
        if name in _SUBTLE or (name in _SENDS and _UNREADABLE.search(arguments)):
            file = _FILE.match(arguments)
            paths = [_text(file[1])] if file else self._paths(process, arguments)
            kind: Kind = "connect" if name in _SENDS else "write"
            self._attempts[kind, paths[0] if paths and kind == "write" else f"({name})"] += 1
        elif name in _OPENS and (name == "creat" or _WRITE_FLAGS.search(arguments)):
            # What it got, since the name that it asked for may be a link.
            got = _text(opened or "")
            path = got if got.startswith("/") else [*self._paths(process, arguments), "(open)"][0]
            if path not in _STREAMS:
                self._attempts["write", path] += 1
        elif name == "sendto" and process == self._first_process and self._attempts:
            pass  # A server in the first process, which answers a datagram that was counted.
        elif name not in ("bind", "getsockname"):
            super()._read(process, text)

    def _write(self, process: str, name: str, arguments: str, error: str | None) -> None:
        file = _FILE.match(arguments)
        paths = self._paths(process, arguments) or [_text(file[1]) if file else f"({name})"]
        self._attempts.update(("write", path) for path in paths[-1 if name in _LINKS else 0 :])


def _addresses(arguments: str) -> list[str]:
    targets = [
        (f"[{text}]:{port}" if ":" in (text := _text(host)) else f"{text}:{port}")
        if port
        else abstract + _text(path)
        for port, host, abstract, path in _ADDRESS.findall(arguments)
    ]
    return [target for target in targets if target not in _NAME_CACHE]


def _listener(target: str) -> str:
    """All of loopback is one host."""
    host, _, port = target.rpartition(":")
    with suppress(ValueError):
        address = ip_address(host.strip("[]").removeprefix("::ffff:"))
        if (address.is_loopback or address.is_unspecified) and port != "0":
            return f"loopback:{port}"
    return target


def _is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def _text(escaped: str) -> str:
    return os.fsdecode(bytes.fromhex(escaped.replace("\\x", "")))


def _escaped(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(text))
