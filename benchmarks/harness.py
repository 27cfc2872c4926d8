"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from pathlib import Path

SPECLEDGER = str(Path(sys.executable).with_name("specledger"))
SEAT_TOOL = {
    "tool": "seat",
    "digest": "seat",
    "class": "BOUNDED_HOLD",
    "traffic": 100,
    "max_ttl_ms": 10**12,
    "evidence": [{"kind": "contract", "ref": "terms"}],
    "hold": {
        "auto_expiry": True,
        "query_by_id": True,
        "idempotent_release": True,
        "limits": {"EUR": {"max_amount": 10**6, "max_outstanding": 10**12}},
    },
}


def measure(*command: str, expected: int = 0) -> tuple[float, float, str]:
    """Seconds, peak megabytes and output of a process, which must exit as expected."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start
    if process.returncode != expected:
        sys.exit(f"{command} failed: {output[-500:]}")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output
