"""What a command wanted that the machine has and the sandbox lacks. Its answer may then differ."""

import os
import re
import shutil
from collections.abc import Iterator

from speculation.sandbox.layout import Layout
from speculation.sandbox.places import Places, is_under
from speculation.sandbox.trace import Trace

# Programs look here for optional settings all the time, so a miss counts only if they complain.
_SETTINGS = ("/etc", "/sys", "/run", "/var/run", "/var/lib", "/var/cache", "/proc", "/dev", "/tmp")
_COMPLAINT = re.compile(r"^.*(?:No such file|not found|ENOENT|can't cd).*$", re.M)
_WORD = re.compile(r"[^\s'\"`:,()\u2018\u2019]+")
_UNKNOWN_PROGRAM = re.compile(r"([\w.+-]+): (?:command )?not found")
_COMPLAINTS_MAX = 100


def absences(trace: Trace, errors: str, layout: Layout, places: Places) -> Iterator[str]:
    home = str(layout.home)

    def is_lacking(path: str) -> bool:
        if not os.path.exists(path := places.followed(path, to_its_end=True)):  # noqa: PTH110
            return False
        real = os.path.realpath(path)
        return not (places.is_shown(real) or places.top.startswith(real.rstrip("/") + "/"))

    def is_setting(path: str) -> bool:
        if places.is_shown(path):  # It is a link, then.
            path = os.path.realpath(places.followed(path, to_its_end=True))
        if (around := layout.neighbourhood) and is_under(path, str(around)):
            return False
        return path.startswith(f"{home}/.") or any(is_under(path, each) for each in _SETTINGS)

    yield from (path for path in trace.missed if not is_setting(path) and is_lacking(path))
    # The trace has no `stat`, which is how most tools look for a file.
    complaints = "\n".join(_COMPLAINT.findall(errors)[:_COMPLAINTS_MAX])
    for word in dict.fromkeys(_WORD.findall(complaints)):
        path = os.path.normpath(os.path.join(places.workspace, word))  # noqa: PTH118
        if is_lacking(path):
            yield path
    for name in _UNKNOWN_PROGRAM.findall(complaints):
        if (found := shutil.which(name)) and not shutil.which(name, path=layout.path):
            yield found
    for folder in trace.listed_elsewhere:
        is_above = places.top.startswith(f"{folder}/")
        is_above &= folder == home or not places.is_private(folder)
        if is_above and any(is_lacking(f"{folder}/{name}") for name in _some_names_in(folder)):
            yield folder


def _some_names_in(folder: str) -> list[str]:
    try:
        names = os.listdir(folder)  # noqa: PTH208 (only names are needed)
        return [name for name in names if not name.startswith(".")][:100]
    except OSError:
        return []
