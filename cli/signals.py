"""Stopping long work."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_signal(interrupt: Callable[[], object]) -> Iterator[None]:
    """Call `interrupt` from another thread, so that the call returns and Python sees the signal."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)

    def watch() -> None:
        while os.read(reading, 1):
            interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    signal.set_wakeup_fd(writing)
    try:
        yield
    finally:
        signal.set_wakeup_fd(-1)
        os.close(writing)
        watcher.join()
        os.close(reading)


def end_tidily() -> None:
    """Make SIGTERM unwind as Ctrl-C does, so that scratch folders and workers go too."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
