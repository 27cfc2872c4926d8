"""Why the sandbox could not start on this machine, and what to do about that."""

import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from speculation.sandbox.errors import CannotIsolate

_NEWER_BUBBLEWRAP = (
    "Install bubblewrap 0.11 or later, and put it first on PATH. Ubuntu 24.04 has only 0.9: "
    "`micromamba install -c conda-forge bubblewrap` gives a newer one"
)
_APPARMOR = (
    "AppArmor restricts user namespaces here, as on Ubuntu 24.04. As root, write "
    "`abi <abi/4.0>, profile specledger-bwrap {bwrap} flags=(unconfined) {{ userns, }}` to "
    "/etc/apparmor.d/specledger-bwrap, and load it with `apparmor_parser -r` on that file"
)
_CONTAINER = (
    "In a container, allow user namespaces, mounts and ptrace. For Docker, give `--security-opt` "
    "each of seccomp=unconfined, apparmor=unconfined and systempaths=unconfined"
)
_NAMESPACES = (
    "User namespaces must be allowed: as root, `sysctl user.max_user_namespaces=15000`, and on "
    "Debian `sysctl kernel.unprivileged_userns_clone=1`"
)
_PTRACE = "strace needs ptrace: run under no other tracer, with `kernel.yama.ptrace_scope` below 2"
_OVERLAY = (
    "Overlays need Linux 5.11 or later, and a TMPDIR on a file system like ext4 or XFS. "
    "A container's own root will not do: set TMPDIR to a volume"
)


def program(name: str, package: str) -> str:
    if sys.platform != "linux":
        raise CannotIsolate("the sandbox needs Linux: use a Linux virtual machine or container")
    if (found := shutil.which(name)) is None:
        raise CannotIsolate(f"the sandbox needs `{name}`: install {package}")
    return found


def failure_to_start(complaint: str) -> CannotIsolate:
    reason = complaint.strip()[-500:] or "it gave no reason"
    remedies = ". ".join(_remedies(reason))
    return CannotIsolate(f"nothing was run, since the sandbox did not start ({reason}). {remedies}")


def _remedies(reason: str) -> list[str]:
    restricted = [_APPARMOR.format(bwrap=os.path.realpath(shutil.which("bwrap") or "bwrap"))]
    restricted = restricted if _is_restricted_by_apparmor() else []
    if "Unknown option" in reason:
        return [_NEWER_BUBBLEWRAP, *restricted]
    if re.search("ptrace", reason, re.I):
        return [_PTRACE, _CONTAINER]
    if "overlay" in reason:
        return [_OVERLAY, *restricted]
    return restricted or [_NAMESPACES, _CONTAINER]


def _is_restricted_by_apparmor() -> bool:
    with suppress(OSError):
        return Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").read_text() == "1\n"
    return False
