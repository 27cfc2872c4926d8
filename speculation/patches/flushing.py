"""Flushing many files for the price of one."""

import os
from collections.abc import Collection
from pathlib import Path
lazy import ctypes

from ledger.home import flush

# Past this many, it is quicker to flush their whole file system, with whatever else it holds.
_SINGLE_FLUSHES_MAX = 200


def flush_all(paths: Collection[Path]) -> None:
    if len(paths) <= _SINGLE_FLUSHES_MAX:
        for path in paths:
            flush(path)
        return
    for path in {path.lstat().st_dev: path for path in paths}.values():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                raise OSError(code := ctypes.get_errno(), os.strerror(code), str(path))
        finally:
            os.close(descriptor)
