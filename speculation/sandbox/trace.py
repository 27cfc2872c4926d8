"""Reading strace's output: what a command tried to reach, and which files it opened.

Every string in the trace is hex-escaped, so a command cannot forge a line or a field.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from typing import Literal

import msgspec

from speculation.sandbox.places import Places, is_under

_SENDS = ("connect", "sendto", "sendmsg", "sendmmsg")
_OPENS = ("open", "openat", "openat2", "creat")
# Of their paths, these change only the last.
_LINKS = ("link", "linkat", "symlink", "symlinkat")
_RENAMES = ("rename", "renameat", "renameat2")
_WRITES = (
    "mkdir", "mkdirat", "mknod", "mknodat", "rmdir", "unlink", "unlinkat", "truncate", "chmod",
    "fchmodat", "chown", "lchown", "fchownat", "utime", "utimes", "utimensat", *_RENAMES, *_LINKS,
)  # fmt: skip
# These change a file that need not be open for writing.
_ATTRIBUTES = (
    "fchmod", "fchmodat2", "fchown", "setxattr", "lsetxattr", "fsetxattr", "removexattr",
    "lremovexattr", "fremovexattr",
)  # fmt: skip
_TRACED = ("execve", "chdir", "bind", "getsockname", *_SENDS, *_OPENS, *_WRITES, *_ATTRIBUTES)
STRACE_OPTIONS = (
    "--follow-forks", "--seccomp-bpf", "-qq", "-y", "-xx", "-s", "32", "-e", "signal=SIGSYS",
    "-e", "trace=" + ",".join(f"?{name}" for name in _TRACED),
)  # fmt: skip
# These change what processes share outside any file.
_SHARING = ("shmget", "semget", "msgget", "mq_open")
_SUBTLE = (*_ATTRIBUTES, *_SHARING)
_SEARCHES = ("grep", "egrep", "fgrep", "rg")
_REMOVALS = ("unlink", "unlinkat", "rmdir")
_ACL = "".join(f"\\x{byte:02x}" for byte in b"system.posix_acl")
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
_OPEN_IN_CWD = "openat(AT_FDCWD<"
_ABSOLUTE = r', "\x2f'
_WRITE_FLAGS = re.compile(r"O_WRONLY|O_RDWR|O_CREAT|O_TRUNC")
_BLOCKED = ("EROFS", "ENOENT", "EACCES", "EPERM", "EXDEV", "EBUSY")
_NAME_CACHE = ("/var/run/nscd/socket", "/run/nscd/socket")  # The C library tries it by itself.

type Kind = Literal["connect", "write", "call", "read"]


class Attempt(msgspec.Struct, frozen=True, omit_defaults=True):
    """A try at leaving the sandbox. `target` is an address, a path, or what was forbidden."""

    kind: Kind
    target: str
    count: int
    # True only if the sandbox failed to block it.
    got_out: bool = False


class Trace:
    """One command's calls.

    `note` is told of each path in the project as it is opened, and whether that was to list it.
    """

    options: tuple[str, ...] = STRACE_OPTIONS

    def __init__(self, places: Places, note: Callable[[str, bool], None]) -> None:
        # Whether it may have changed anything at all, and anything in its private folders.
        self.has_written = self.has_written_privately = False
        # What it used in the project, what it only searched there, and what it wrote or missed.
        self.touched: set[str] = set()
        self.searched: set[str] = set()
        self.written: set[str] = set()
        self.missed: set[str] = set()
        self.listed_elsewhere: set[str] = set()
        # The folders that the overlay would not rename.
        self.unmoved: set[str] = set()
        # What it could not write or give away, since the sandbox knows only one user and group.
        self.foreign: set[str] = set()
        self._places, self._note = places, note
        self._programs: dict[str, str] = {}
        self._reads: set[int] = set()
        self._project = tuple(map(_escaped, (places.top, *places.git_folders)))
        self._latest_folder = _escaped(places.workspace)
        self._folders: dict[str, str] = {}
        self._attempts: Counter[tuple[Kind, str]] = Counter()
        self._got_out: set[tuple[Kind, str]] = set()
        self._own_addresses = places.own_addresses

    def attempts(self) -> list[Attempt]:
        found = [
            Attempt(*key, count, key in self._got_out)
            for key, count in self._attempts.items()
            if key[0] != "connect" or _listener(key[1]) not in self._own_addresses
        ]
        return sorted(found, key=lambda attempt: not attempt.got_out)[:ATTEMPTS_MAX]

    def read(self, process: str, text: str) -> None:
        if text.startswith(_OPEN_IN_CWD) and self._is_routine(process, text):
            return
        if text.startswith("+++ killed by SIGSYS"):
            self._attempts["call", "a forbidden system call"] += 1
        elif call := _CALL.match(text):
            name, arguments, error, opened = call.groups()
            if cwd := _CWD.match(arguments):
                self._folders[process] = self._latest_folder = cwd[1]
            if name in _OPENS:
                self._opened(process, arguments, error, opened or "")
                if name == "creat" or _WRITE_FLAGS.search(arguments):
                    self._write(process, name, arguments, error, opened)
            elif name in _WRITES:
                self._write(process, name, arguments, error)
            elif name in _ATTRIBUTES:
                self.has_written = True
                named = self._paths(process, arguments)[:1]
                self.touched.update(filter(self._places.is_in_project, named))
                # The ACL names others, whom the sandbox lacks. `sed -i` would go on without it.
                if error == "EINVAL" and _ACL in arguments:
                    file = _FILE.match(arguments)
                    self._attempts["write", _text(file[1]) if file else named[0]] += 1
            elif name in _SENDS:
                self._sent(arguments, is_through=error is None and not text.endswith("?"))
            elif name in ("bind", "getsockname") and not error:
                self._own_addresses.update(map(_listener, addresses := _addresses(arguments)))
                self.has_written |= name == "bind" and bool(addresses)  # It may be a file.
            elif name == "chdir" and not error:
                for path in self._paths(process, arguments)[:1]:
                    self._folders[process] = self._latest_folder = _escaped(path)
            elif name == "execve" and not error:
                for path in self._paths(process, arguments)[:1]:
                    self._programs[process] = path.rpartition("/")[2]
            elif name in ("chdir", "execve"):
                self._opened(process, arguments, error, "")

    def _is_routine(self, process: str, text: str) -> bool:
        """A quick way past most calls, which read a file again, or one of the toolchain's."""
        cwd, _, rest = text[len(_OPEN_IN_CWD) :].partition(">")
        asked, _, result = rest.partition(" = ")
        self._folders[process] = self._latest_folder = cwd
        if "O_RDONLY" not in asked or "O_CREAT" in asked or "O_TRUNC" in asked:
            return False
        opened = result.partition("<")[2]
        is_elsewhere = asked.startswith(_ABSOLUTE) and not asked.startswith(self._project, 3)
        if (
            is_elsewhere
            and opened
            and not ("O_DIRECTORY" in asked or opened.startswith(self._project))
        ):
            return True
        is_repeat = (key := hash((cwd, asked, opened, self._programs.get(process)))) in self._reads
        self._reads.add(key)
        return is_repeat

    def _opened(self, process: str, arguments: str, error: str | None, opened: str) -> None:
        """Both the name that it asked for, which may be a link or missing, and what it got."""
        is_listed = bool(opened) and "O_DIRECTORY" in arguments and "O_PATH" not in arguments
        is_missed = error == "ENOENT" and not _WRITE_FLAGS.search(arguments)
        for path in {*self._paths(process, arguments)[:1], _text(opened)}:
            if self._places.is_in_project(path):
                self._note(path, is_listed)
                if opened:
                    (self.searched if self._is_a_search(process) else self.touched).add(path)
                elif is_missed and os.path.islink(path):  # noqa: PTH114 (speed)
                    self.missed.add(path)
            elif is_missed and path:
                self.missed.add(path)
            elif is_listed and path:
                self.listed_elsewhere.add(path)

    def _is_a_search(self, process: str) -> bool:
        """ripgrep reads in threads, which have ids of their own."""
        if process in self._programs:
            return self._programs[process] in _SEARCHES
        return "rg" in self._programs.values()

    def _sent(self, arguments: str, *, is_through: bool) -> None:
        for target in _addresses(arguments):
            self._attempts["connect", target] += 1
            if is_through and _is_remote(target):
                self._got_out.add(("connect", target))

    def _write(
        self, process: str, name: str, arguments: str, error: str | None, opened: str | None = None
    ) -> None:
        if error == "EOVERFLOW" or (error == "EINVAL" and "chown" in name):
            self.foreign.update(self._paths(process, arguments)[-1:])
        if error is not None and error not in _BLOCKED:
            return
        paths, places = self._paths(process, arguments), self._places
        if error is None:
            self._wrote([_text(opened)] if opened else paths)
            # A new name, or any change, copies the file up without opening it.
            if name not in _OPENS and not name.startswith("symlink"):
                self.touched.update(filter(places.is_in_project, paths[:1]))
            return
        if error == "EXDEV" and name in _RENAMES and all(map(places.is_in_workspace, paths)):
            self.unmoved.update(paths[:1])
        for path in paths[-1:] if name in _LINKS else paths:
            path = places.followed(path, to_its_end=name in _OPENS)
            is_idle = name in _REMOVALS and not os.path.lexists(path)  # As with `rm -f`.
            if not (places.is_writable(path) or is_idle or "__pycache__" in path.split("/")):
                self._attempts["write", path] += 1

    def _wrote(self, paths: list[str]) -> None:
        self.has_written |= not paths or not all(is_under(path, "/dev") for path in paths)
        for path in paths[-1:]:
            self.written.add(path)
            if self._places.is_private(path):
                self.has_written_privately = True
            elif self._places.is_the_users_own(path):
                self.has_written_privately = True
                self._attempts["write", path] += 1
            elif self._places.has_changed_outside(path):
                self._attempts["write", path] += 1
                self._got_out.add(("write", path))

    def _paths(self, process: str, arguments: str) -> list[str]:
        cwd = self._folders.get(process, self._latest_folder)  # A new process has its parent's.
        return [
            os.path.normpath(os.path.join(_text(folder or cwd), _text(name)))  # noqa: PTH118
            for folder, name in _PATH.findall(arguments)
        ]


class StrictTrace(Trace):
    """It forgives nothing: no write, wherever it is or however it ends, and no address."""

    options = (*STRACE_OPTIONS[:-1], ",".join([STRACE_OPTIONS[-1], *(f"?{n}" for n in _SHARING)]))
    _first_process = ""

    def read(self, process: str, text: str) -> None:
        self._first_process, self.has_written = self._first_process or process, True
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
            super().read(process, text)

    def _write(
        self, process: str, name: str, arguments: str, error: str | None, opened: str | None = None
    ) -> None:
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


def _is_remote(target: str) -> bool:
    with suppress(ValueError):
        address = ip_address(target.rpartition(":")[0].strip("[]").removeprefix("::ffff:"))
        return not (address.is_loopback or address.is_unspecified or address.is_multicast)
    return False


def _text(escaped: str) -> str:
    return os.fsdecode(bytes.fromhex(escaped.replace("\\x", "")))


def _escaped(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(text))
