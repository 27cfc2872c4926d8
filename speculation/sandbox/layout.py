"""What a sandboxed command can see, as bubblewrap's arguments."""

import os
import re
import socket
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from ledger.errors import BadInput
from speculation.sandbox import repository
from speculation.sandbox.mask import Mask
from speculation.sandbox.scratch import remove_tree, root_folder
from speculation.sandbox.secret_files import NAMES, secrets_in
from speculation.sandbox.toolchain import PROJECT_ENVIRONMENTS, SYSTEM, toolchain_for

_ISOLATION = (
    "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent",
    "--new-session", "--clearenv",
)  # fmt: skip
# None of these holds a secret. The files are copied, which is quicker than a mount for each.
_ETC_FILES = (
    "passwd", "group", "nsswitch.conf", "os-release", "debian_version", "timezone", "mime.types",
    "services", "protocols", "ssl/openssl.cnf",
)  # fmt: skip
_ETC_MOUNTS = (
    "ld.so.cache", "alternatives", "ssl/certs", "fonts", "python3*", "java*", "maven/m2.conf",
    "maven/logging", "perl",
)  # fmt: skip
_OF_A_WORKTREE = re.compile(r"index|(logs/)?[A-Z_]+")
_STANDARD = {"/", "/home", "/opt", "/tmp", "/var", "/etc", "/srv", "/mnt"}


class Exposure(msgspec.Struct, frozen=True, kw_only=True):
    """What a command gets beside its workspace and the caller's toolchain."""

    read_only: Sequence[str | os.PathLike[str]] = ()
    env: Mapping[str, str] = {}
    # More paths in the workspace that look empty.
    hide: Sequence[str | os.PathLike[str]] = ()


def checked_workspace(path: str | os.PathLike[str]) -> Path:
    workspace = Path(os.path.realpath(path))
    if not os.fspath(path) or not workspace.is_dir():
        raise BadInput(f"the workspace {os.fspath(path)!r} is not a folder")
    if problem := _too_wide(workspace):
        raise BadInput(f"the workspace {workspace} holds {problem}: give a project's folder")
    return workspace


class _Grounds(NamedTuple):
    secrets: list[Path]
    others: list[object]


class Layout:
    def __init__(self, workspace: Path, scratch: Path, exposure: Exposure) -> None:
        self.workspace, self._scratch, self._exposure = workspace, scratch, exposure
        # What commands write to the workspace, and to git's folders that lie outside it.
        self.written = scratch / "written"
        self.upper = self.written / "workspace"
        self.inherited = scratch / "inherited"
        self.mask = Mask(scratch / "mask")
        # Secrets that only their content gave away.
        self.discovered: set[Path] = set()
        found = repository.repository_of(workspace)
        found = None if found is None or _too_wide(found.top) else found
        # Git answers for the whole repository, so the rest of it is there to be read.
        self._repository = found
        self.top = found.top if found else workspace
        self.git_folders = _outermost(
            folder for folder in (found[1:] if found else ()) if workspace not in folder.parents
        )
        # Each private folder, by where it is mounted.
        home = Path.home() if Path.home() != Path("/") else Path("/home/sandbox")
        own = (Path("/tmp"), Path("/var/tmp"), home)
        self.private = {place: scratch / f"private-{n}" for n, place in enumerate(own)}
        self.home = home
        self.stores: list[Path] = []
        self.shown: list[Path] = []
        self.path = ""
        self._grounds = _Grounds([], [])
        self._prepare()

    @property
    def neighbourhood(self) -> Path | None:
        """The folder around the project, if it would be private. It is read-only, as elsewhere."""
        around = self.top.parent
        is_private = any(place in around.parents for place in self.private)
        return around if is_private and around not in self.private else None

    def upper_of(self, git_folder: Path) -> Path:
        return self.written / f"git-{self.git_folders.index(git_folder)}"

    def name_in_git(self, path: Path) -> str:
        """What a plain clone would call a file in one of `git_folders`."""
        assert self._repository is not None
        _, own, common = self._repository
        return f".git/{path.relative_to(own if own in path.parents else common)}"

    def sides(self, name: str) -> tuple[Path, Path]:
        if not (self._repository and self.git_folders and name.startswith(".git/")):
            return self.workspace / name, self.upper / name
        _, own, common = self._repository
        inner = name.removeprefix(".git/")
        path = (own if _OF_A_WORKTREE.fullmatch(inner) else common) / inner
        folder = next(filter(path.is_relative_to, self.git_folders), self.workspace)
        upper = self.upper if folder == self.workspace else self.upper_of(folder)
        return path, upper / path.relative_to(folder)

    def to_hide(self) -> list[Path]:
        """The paths that the application has named, and that the machine now has."""
        named = (Path(os.path.realpath(self.workspace / name)) for name in self._exposure.hide)
        return [
            path for path in named if os.path.lexists(path) and not self.top.is_relative_to(path)
        ]

    def is_current(self) -> bool:
        """Whether `arguments` would give what it last gave."""
        return self._grounds == self._present_grounds()

    def arguments(self) -> list[str]:
        """Look at the machine afresh. No command may be running."""
        given = [Path(os.path.abspath(each)) for each in self._exposure.read_only]  # noqa: PTH100
        for folder in given:
            if not folder.is_dir():
                raise BadInput(f"{folder} is not a folder, so it cannot be shown read-only")
        self._grounds = self._present_grounds()
        tools = toolchain_for(self.workspace, given)
        self.stores = list(filter(self._is_apart, tools.stores))
        found = _outermost(filter(self._is_apart, tools.read_only))
        self.shown = _outermost(f for f in (*given, *found) if not self._is_seen(f))
        beside = (tool / name for tool in found for name in NAMES.intersection(_names_in(tool)))
        trees = [self.top, *self.git_folders, *self.shown]
        self.mask.hide([*self._grounds.secrets, *beside, *self.discovered], trees)
        mounts = self._mounts()
        self._clear_the_way(mounts)
        arguments = [*_ISOLATION, *_system(self._scratch / "etc"), "--proc", "/proc"]
        arguments += ["--dev", "/dev", "--tmpfs", "/dev/shm"]
        for place in sorted(mounts):
            arguments += [*mounts[place], str(place)]
        environment = tools.environment | _private_environment(self.home) | dict(self._exposure.env)
        if self.top != self.workspace:  # The workspace is a mount of its own.
            environment["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"
        self.path = environment["PATH"]
        for name, value in environment.items():
            arguments += ["--setenv", name, value]
        sealed = [place for place, how in mounts.items() if how == ["--tmpfs"]]
        for place in (Path("/dev"), *sealed):
            arguments += ["--remount-ro", str(place)]
        return [*arguments, "--chdir", str(self.workspace)]

    def empty_private_folders(self) -> None:
        for folder in self.private.values():
            if folder.exists():
                remove_tree(folder)
            folder.mkdir()
        repository.write_settings(self.private[self.home], self.workspace)

    def _present_grounds(self) -> _Grounds:
        secrets = [*secrets_in(self.top), *self.to_hide()]
        found = repository.repository_of(self.workspace)
        # The mask may hold a copy of the index.
        index = [found.git_folder / "index"] if found and secrets else []
        environments = (self.workspace / name / "pyvenv.cfg" for name in PROJECT_ENVIRONMENTS)
        stamps = list(map(_stamp_of, (*index, *environments)))
        place = self.workspace.stat()
        return _Grounds(secrets, [dict(os.environ), found, stamps, place.st_ino, place.st_mode])

    def _prepare(self) -> None:
        self.upper.mkdir(parents=True)
        for folder in (self._scratch / "empty", *map(self.upper_of, self.git_folders)):
            folder.mkdir()
        _write_etc(self._scratch / "etc")
        self.empty_private_folders()

    def _mounts(self) -> dict[Path, list[str]]:
        """Each mount's options, by its place."""
        mounts = {place: ["--bind", str(folder)] for place, folder in self.private.items()}
        if self.neighbourhood is not None:
            mounts[self.neighbourhood] = ["--tmpfs"]
        # Through an overlay, unlike a bind, a socket in the folder leads nowhere.
        for tree in (*self.shown, self.top):
            empty = ["--overlay-src", str(self._scratch / "empty")]
            mounts[tree] = [*empty, *self._lower(tree), "--ro-overlay"]
        for store in self.stores:
            mounts[store] = [*self._lower(store), "--tmp-overlay"]
        uppers = {self.workspace: self.upper} | {f: self.upper_of(f) for f in self.git_folders}
        for tree, upper in uppers.items():
            (work := self._scratch / f"work-{upper.name}").mkdir(exist_ok=True)
            mounts[tree] = [*self._lower(tree), "--overlay", str(upper), str(work)]
        return mounts

    def _lower(self, tree: Path) -> list[str]:
        is_built_on = tree == self.workspace and self.inherited.exists()
        layers = (tree, self.mask.layer_for(tree), self.inherited if is_built_on else None)
        return [word for layer in layers if layer for word in ("--overlay-src", str(layer))]

    def _clear_the_way(self, mounts: Iterable[Path]) -> None:
        """bubblewrap would follow a link that a command had left where a mount's folder goes."""
        for place in mounts:
            for private, folder in self.private.items():
                for name in place.relative_to(private).parts if private in place.parents else ():
                    folder /= name
                    with suppress(FileNotFoundError):
                        if not stat.S_ISDIR(folder.lstat().st_mode):
                            folder.unlink()

    def _is_apart(self, folder: Path) -> bool:
        """Whether it can be shown without showing a project or a home."""
        is_wide = _too_wide(folder) or self.top.is_relative_to(folder) or str(folder) in _STANDARD
        return not (is_wide or self._is_seen(folder)) and os.path.isdir(folder)  # noqa: PTH112

    def _is_seen(self, folder: Path) -> bool:
        return any(map(folder.is_relative_to, (str(self.top), *SYSTEM)))


def _too_wide(folder: Path) -> str | None:
    held = {root_folder(): "the sandboxes' files", Path.home(): "your home"}
    return next((what for path, what in held.items() if path.is_relative_to(folder)), None)


def _outermost(folders: Iterable[Path]) -> list[Path]:
    every = set(folders)
    return sorted(folder for folder in every if every.isdisjoint(folder.parents))


def _stamp_of(path: Path) -> int | None:
    try:
        return path.stat().st_ctime_ns
    except OSError:
        return None


def _names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (only names are needed)
    except OSError:
        return []


def _system(etc: Path) -> Iterator[str]:
    for path in SYSTEM:
        if Path(path).is_symlink():
            yield from ("--symlink", str(Path(path).readlink()), path)
        else:
            yield from ("--ro-bind-try", path, path)
    yield from ("--ro-bind", str(etc), "/etc")
    for path in (*map(str, _etc_mounts()), "/sys/devices/system/cpu"):
        yield from ("--ro-bind-try", path, path)


@cache
def _etc_mounts() -> list[Path]:
    return [path for pattern in _ETC_MOUNTS for path in Path("/etc").glob(pattern)]


def _write_etc(etc: Path) -> None:
    for folder in ("ssl", "maven"):
        (etc / folder).mkdir(parents=True)
    for name in _ETC_FILES:
        with suppress(OSError):
            (etc / name).write_bytes(Path("/etc", name).read_bytes())
    for path in _etc_mounts():
        own = etc / path.relative_to("/etc")
        own.mkdir() if path.is_dir() else own.touch()
    with suppress(OSError):
        (etc / "localtime").symlink_to(Path("/etc/localtime").resolve())
    (etc / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n")


def _private_environment(home: Path) -> dict[str, str]:
    # Otherwise npm and Go would call home by themselves.
    return {"HOME": str(home), "npm_config_update_notifier": "false", "GOTELEMETRY": "off"}
