"""What a sandboxed command can see, as bubblewrap's arguments."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from ledger.errors import BadInput
from speculation.sandbox.errors import CannotIsolate
from speculation.sandbox.scratch import root_folder

# At the top of a workspace, these paths look empty.
HIDDEN = (
    ".env", ".env.local", ".env.development", ".env.production", ".envrc", ".git-credentials",
    ".netrc", ".npmrc", ".pypirc", ".aws", ".ssh", ".specledger",
)  # fmt: skip

_ISOLATION = (
    "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--die-with-parent",
    "--new-session", "--clearenv", "--hostname", "sandbox",
)  # fmt: skip
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_ETC = ("alternatives", "ld.so.cache", "localtime", "passwd", "group", "nsswitch.conf")
_HOME = "/home/sandbox"
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Exposure(msgspec.Struct, frozen=True, kw_only=True):
    """What a command gets beside its workspace, the system's programs and this Python."""

    read_only: Sequence[str | os.PathLike[str]] = ()
    env: Mapping[str, str] = {}
    # More paths in the workspace that look empty.
    hide: Sequence[str | os.PathLike[str]] = ()


def program(name: str, package: str, path: str | None = None) -> str:
    if sys.platform != "linux":
        raise CannotIsolate("the sandbox needs Linux")
    found = shutil.which(name, path=path)
    if found is None:
        raise CannotIsolate(f"the sandbox needs `{name}`: install {package}")
    return found


def inner_program(name: str, package: str) -> str:
    return program(name, package, _SYSTEM_PATH)


def checked_workspace(path: str | os.PathLike[str]) -> Path:
    workspace = Path(os.path.realpath(path))
    if not os.fspath(path) or not workspace.is_dir():
        raise BadInput(f"the workspace {os.fspath(path)!r} is not a folder")
    for inside, problem in ((root_folder(), "the sandboxes' files"), (Path.home(), "your home")):
        if inside.is_relative_to(workspace):
            raise BadInput(f"the workspace {workspace} holds {problem}: give a project's folder")
    return workspace


def bubblewrap_arguments(
    workspace: Path, scratch: Path, layers: Sequence[Path], exposure: Exposure, tmp_bytes: int
) -> list[str]:
    """`layers` are stacked on the workspace, and the last layer takes the writes."""
    *lower, upper = map(str, (workspace, *layers))
    arguments = [*_ISOLATION, *_system(), "--proc", "/proc", "--dev", "/dev"]
    for folder in ("/tmp", "/dev/shm"):
        arguments += ["--size", str(tmp_bytes), "--tmpfs", folder]
    arguments += ["--ro-bind", str(scratch / "hosts"), "/etc/hosts", "--dir", _HOME]
    shown, sealed = _read_only(workspace, exposure), ["/dev", "/"]
    around = neighbourhood_in_tmp(workspace)
    if around is not None and not any(map(around.is_relative_to, shown)):
        arguments += ["--tmpfs", str(around)]
        sealed.append(str(around))
    for folder in shown:
        # Through an overlay, unlike a bind, a socket in the folder leads nowhere.
        arguments += ["--overlay-src", str(scratch / "empty"), "--overlay-src", folder]
        arguments += ["--ro-overlay", folder]
    for layer in lower:
        arguments += ["--overlay-src", layer]
    arguments += ["--overlay", upper, str(scratch / "work"), str(workspace)]
    for path in hidden_paths(workspace, exposure):
        empty = scratch / ("empty" if path.is_dir() else "blank")
        arguments += ["--ro-bind", str(empty), str(path)]
    for name, value in {**_environment(exposure), **exposure.env}.items():
        arguments += ["--setenv", name, value]
    for folder in sealed:
        arguments += ["--remount-ro", folder]
    return [*arguments, "--chdir", str(workspace)]


def neighbourhood_in_tmp(workspace: Path) -> Path | None:
    """The folder around a workspace that lies in /tmp. It is read-only, as anywhere else."""
    return workspace.parent if Path("/tmp") in workspace.parent.parents else None


def prepare(scratch: Path) -> None:
    for name in ("upper", "work", "empty"):
        (scratch / name).mkdir()
    (scratch / "blank").touch()
    (scratch / "hosts").write_text("127.0.0.1 localhost sandbox\n::1 localhost\n")


def hidden_paths(workspace: Path, exposure: Exposure) -> list[Path]:
    named = {Path(os.path.realpath(workspace / name)) for name in (*HIDDEN, *exposure.hide)}
    inside = {path for path in named if workspace in path.parents and path.exists()}
    # Some projects keep their Python in `.env`.
    inside = {path for path in inside if not (path / "pyvenv.cfg").exists()}
    return sorted(path for path in inside if inside.isdisjoint(path.parents))


def _system() -> Iterator[str]:
    for path in _SYSTEM:
        if Path(path).is_symlink():
            yield from ("--symlink", str(Path(path).readlink()), path)
        else:
            yield from ("--ro-bind-try", path, path)
    for name in _ETC:
        yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")


def _read_only(workspace: Path, exposure: Exposure) -> list[str]:
    given = [Path(os.path.abspath(folder)) for folder in exposure.read_only]  # noqa: PTH100
    for folder in given:
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder, so it cannot be shown read-only")
    python = (Path(prefix) for prefix in (sys.prefix, sys.base_prefix))
    own = (
        p for p in python if not Path.home().is_relative_to(p) and not workspace.is_relative_to(p)
    )
    seen = (workspace, *map(Path, _SYSTEM))
    return sorted({str(p) for p in (*given, *own) if not any(map(p.is_relative_to, seen))})


def _environment(exposure: Exposure) -> dict[str, str]:
    programs = (Path(folder, "bin").absolute() for folder in (sys.prefix, *exposure.read_only))
    return {
        "PATH": ":".join([*map(str, programs), _SYSTEM_PATH]),
        "HOME": _HOME,
        "LANG": "C.UTF-8",
        # Tools' own caches and settings would otherwise count as writes to the home.
        **{f"XDG_{kind}_HOME": f"/tmp/.sandbox/{kind}" for kind in ("CACHE", "CONFIG", "STATE")},
        "npm_config_cache": "/tmp/.sandbox/npm",
        "npm_config_update_notifier": "false",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
