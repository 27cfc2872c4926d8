"""The caller's programs and the project's environment, without specledger's own."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

# Settings that change what a tool does, and that are never credentials.
_VARIABLES = re.compile(
    r"LANG(UAGE)?|LC_\w+|TZ|TERM|USER|LOGNAME|SHELL|CI|NO_COLOR|COLUMNS|SOURCE_DATE_EPOCH|"
    r"CC|CXX|(C|CXX|CPP|LD|RUST|MAKE)FLAGS|(LD_LIBRARY|LIBRARY|PKG_CONFIG|CMAKE_PREFIX)_PATH|"
    r"GO(OS|ARCH|WORK|ROOT|PATH|CACHE|MODCACHE|FLAGS|TOOLCHAIN)|CGO_ENABLED|(JAVA|MAVEN|CARGO|RUSTUP)_HOME|"
    r"RUSTUP_TOOLCHAIN|RUST_BACKTRACE|NODE_ENV|(PYENV|RBENV)_(ROOT|VERSION)|CONDA_PREFIX|"
    r"PYTHON(DONTWRITEBYTECODE|HASHSEED|UNBUFFERED|UTF8|WARNINGS)|"
    r"GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL|DATE)"
)
PROJECT_ENVIRONMENTS = (".venv", "venv", ".env", "env")
# Their shims lead to what they have installed, by a setting that is read at each call.
_MANAGERS = {
    ".pyenv": "versions",
    ".rbenv": "versions",
    ".asdf": "installs",
    ".volta": "tools",
    "mise": "installs",
}
# What toolchains have downloaded or built: the variable that moves each, its default, and the part.
_STORES = (
    ("CARGO_HOME", ".cargo", "registry"),
    ("CARGO_HOME", ".cargo", "git"),
    ("RUSTUP_HOME", ".rustup", ""),
    ("GOPATH", "go", "pkg/mod"),
    ("", ".m2", "repository"),
    ("GOCACHE", ".cache/go-build", ""),
)
# Many a project has a `bin` and a `lib` too.
_OF_AN_INSTALLATION = ("include", "share", "libexec", "boot", "go.env", "release", "pyvenv.cfg")
_ALTERNATIVES = Path("/etc/alternatives")
_WRAPPER_BYTES_MAX = 4_096
_PROGRAM_IN_WRAPPER = re.compile(rb"(?:^#! ?|\bexec \"?)(/[\w./+@-]+/bin/[\w.+-]+)")


class Toolchain(NamedTuple):
    environment: dict[str, str]
    read_only: set[Path]
    # Their tools lock and update them, so they take writes, which are thrown away.
    stores: list[Path]


def toolchain_for(workspace: Path, given: Iterable[Path]) -> Toolchain:
    """`given` are folders that the application shows. Their programs come first."""
    environment = {"LANG": "C.UTF-8"}
    environment |= {name: os.environ[name] for name in filter(_VARIABLES.fullmatch, os.environ)}
    path = os.environ.get("PATH", SYSTEM_PATH).split(":")
    path = [folder for folder in path if not _is_ours(Path(folder).parent, workspace)]
    shown = {each for folder in path for each in _shown_for(Path(folder), workspace)}
    shown |= _shown_for(_ALTERNATIVES, workspace) - {_ALTERNATIVES}
    # Our Python is on no path, but a command may name it.
    shown |= set(_python_of(Path(sys.prefix))) | {Path(sys.prefix), Path(sys.base_prefix)}
    if project := _project_environment(workspace):
        path.insert(0, str(project / "bin"))
        environment["VIRTUAL_ENV"] = str(project)
        shown |= set(_python_of(project))
    path[:0] = (str(folder / "bin") for folder in given if (folder / "bin").is_dir())
    environment["PATH"] = ":".join(dict.fromkeys(path))
    if modules := _within(workspace, os.environ.get("PYTHONPATH", "")):
        environment["PYTHONPATH"] = modules
    stores = [
        Path(os.environ.get(variable) or Path.home() / usual, part)
        for variable, usual, part in _STORES
    ]
    return Toolchain(environment, shown, [s for s in stores if s.is_absolute() and s.is_dir()])


def _project_environment(workspace: Path) -> Path | None:
    active = os.environ.get("VIRTUAL_ENV")
    if active and Path(active).is_absolute() and not _is_ours(Path(active), workspace):
        return Path(active)
    found = (workspace / name for name in PROJECT_ENVIRONMENTS)
    return next((folder for folder in found if (folder / "pyvenv.cfg").is_file()), None)


def _is_ours(prefix: Path, workspace: Path) -> bool:
    """Whether it is the virtual environment that runs specledger, and not the project's too."""
    if sys.prefix == sys.base_prefix or os.path.realpath(prefix) != os.path.realpath(sys.prefix):
        return False
    if workspace in Path(os.path.realpath(prefix)).parents:
        return False
    # An editable install says where it came from.
    records = prefix.glob("lib/python*/site-packages/*.dist-info/direct_url.json")
    return not any(f'"{workspace.as_uri()}"' in record.read_text() for record in records)


def _within(workspace: Path, folders: str) -> str:
    return ":".join(f for f in folders.split(":") if (workspace / f).is_relative_to(workspace))


def _python_of(environment: Path) -> Iterator[Path]:
    """Where a virtual environment's interpreter lives.

    A project's files are not trusted to name a folder, so it must hold a standard library.
    """
    programs = list(_hops(environment / "bin/python"))
    with suppress(OSError, UnicodeError):
        settings = (environment / "pyvenv.cfg").read_text()
        programs += (
            Path(home, "python") for home in re.findall(r"^home *= *(/.*)", settings, re.M)
        )
    for prefix in (program.parent.parent for program in programs):
        if any(prefix.glob("lib/py*/os.py")):
            yield from (prefix, prefix.resolve())


def _shown_for(programs: Path, workspace: Path) -> frozenset[Path]:
    """The folders that the programs in this one need."""
    # A project's own files could lead anywhere.
    if programs.is_absolute() and not programs.is_relative_to(workspace):
        with suppress(OSError):
            return _needed_by(programs, programs.stat().st_mtime_ns)
    return frozenset()


@lru_cache(maxsize=256)
def _needed_by(programs: Path, _changed_at: int) -> frozenset[Path]:
    if str(programs.resolve()) in ("/usr/bin", "/usr/sbin", "/bin", "/sbin"):
        return frozenset()  # They lead elsewhere only through the alternatives.
    for manager in programs.parents:
        if installs := _MANAGERS.get(manager.name):
            links = (each.resolve() for each in manager.glob(f"{installs}/*") if each.is_symlink())
            return frozenset([manager, *links])
    folders = {programs, programs.resolve()}
    for program in programs.iterdir():
        if programs == _ALTERNATIVES and _leads_into_system(program):
            continue
        folders.update(each.parent for named in _named_by(program) for each in _hops(named))
    return frozenset(each for folder in folders for each in _installation_of(folder))


def _leads_into_system(link: Path) -> bool:
    """A quick look, since there are hundreds."""
    with suppress(OSError):
        return os.readlink(link).startswith(SYSTEM)  # noqa: PTH115 (speed)
    return True


def _named_by(program: Path) -> list[Path]:
    """The program, and any that it wraps."""
    with suppress(OSError):
        if program.is_file() and program.stat().st_size <= _WRAPPER_BYTES_MAX:
            wrapped = _PROGRAM_IN_WRAPPER.findall(program.read_bytes())
            return [program, *(Path(os.fsdecode(each)) for each in wrapped)]
    return [program]


def _hops(path: Path) -> Iterator[Path]:
    """The path, and each that its links lead through."""
    for _ in range(8):
        yield path
        if not os.path.islink(path):  # noqa: PTH114 (that one can raise)
            break
        path = Path(os.path.normpath(path.parent / path.readlink()))
    yield Path(os.path.realpath(path))


def _installation_of(programs: Path) -> Iterator[Path]:
    """A folder of programs, or all that was installed with it. A project has secrets."""
    prefix = programs.parent
    if any(map(programs.is_relative_to, SYSTEM)) or programs.is_relative_to(_ALTERNATIVES.parent):
        return
    if prefix.name == ".local":
        yield from (programs, prefix / "lib")
    elif Path.home().is_relative_to(prefix) or os.path.lexists(prefix / ".git"):
        yield programs
    elif programs.name == "bin" and os.path.isdir(prefix / "lib"):  # noqa: PTH112 (it can raise)
        is_whole = any(os.path.lexists(prefix / name) for name in _OF_AN_INSTALLATION)
        yield from [prefix] if is_whole else [programs, prefix / "lib"]
        yield from _python_of(prefix)
    else:
        yield programs
