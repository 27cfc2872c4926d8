"""Inside the sandbox: import a user's tool, and call it on one sample as a branch would."""

import asyncio
import importlib.util
import json
import os
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from assurance.qualify.harness import GRACE_SECONDS
from speculation.running import UNPROMOTED
from speculation.tools import DryRunTool, Grant, ReadTool


def main(file: Path, name: str) -> None:
    descriptor, arguments = int(os.environ["QUALIFY_HARNESS_PIPE"]), json.load(sys.stdin)

    def tell(heading: str, text: str = "") -> None:
        os.write(descriptor, f"{heading} {' '.join(text.split())}\n".encode(errors="replace"))

    try:
        tool = getattr(_imported(file), name, None)
        if not isinstance(tool, DryRunTool | ReadTool):
            tell("unfit")
            return
        tell("digest", tool.digest)
        tell("tool", tool.name)
        asyncio.run(_call(tool, arguments))
    except Exception as error:
        tell("raised", f"{type(error).__name__}: {error}"[:300])
        raise
    tell("returned")


def _imported(file: Path) -> object:
    sys.path[:0] = [str(file.parent), str(Path.cwd())]
    specification = importlib.util.spec_from_file_location(file.stem, file)
    assert specification and specification.loader
    module = importlib.util.module_from_spec(specification)
    sys.modules.setdefault(file.stem, module)
    specification.loader.exec_module(module)
    return module


async def _call(tool: DryRunTool | ReadTool, arguments: dict[str, Any]) -> None:
    UNPROMOTED.set(lambda: True)
    work = tool.work(**arguments)
    if work.versions is not None:
        await work.versions()
    await work.early(Grant("qualify", datetime.now(UTC) + timedelta(hours=1)))
    deadline = time.monotonic() + GRACE_SECONDS
    while _has_work_left():
        if time.monotonic() > deadline:
            raise TimeoutError("it left a task, a timer or a thread running")
        await asyncio.sleep(0.01)


def _has_work_left() -> bool:
    """Whether tasks, callbacks or daemon threads are still pending.

    Our exit would drop them, but an agent's process would go on to run them.
    """
    queues = ("_scheduled", "_ready")  # asyncio has no public list of its callbacks.
    callbacks = (c for name in queues for c in getattr(asyncio.get_running_loop(), name, ()))
    return (
        len(asyncio.all_tasks()) > 1
        or any(not callback.cancelled() for callback in callbacks)
        or any(thread.daemon for thread in threading.enumerate())
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
