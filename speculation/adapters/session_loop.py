"""The one event loop that runs every adapter's sessions.

A sync agent has no loop, and an async agent's may stop before its session has closed.
"""

import asyncio
import os
import threading
from functools import cache

_starting = threading.Lock()


def session_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop_of(os.getpid())


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@cache
def _loop_of(process: int) -> asyncio.AbstractEventLoop:
    """A forked process has none of its parent's threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="specledger sessions", daemon=True).start()
    return loop
