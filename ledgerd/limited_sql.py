"""A caller's SQL, in a process of its own: DuckDB's limit does not cover all that it allocates."""

import os
import resource
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from ledger.complaints import pass_on_warnings
from ledger.errors import BadInput, SpecledgerError, Unavailable
from ledger.home import Home
from ledger.model.text import to_json
lazy from ledger.inputs.moments import Period
lazy from ledger.stores.stored_log import StoredLog
lazy from projections.books import open_books
lazy from projections.cache.location import scratch_folder
lazy from projections.questions import reports
lazy from projections.questions.query import run_query

SECONDS_MAX = 10
MEMORY_MB_MAX = 1_024
ROWS_MAX = 10_000
_OUTPUT_BYTES_MAX = 8 * 2**20
_TOO_LARGE = f"the query does not fit in {MEMORY_MB_MAX:,} MB"


class Rows(msgspec.Struct):
    columns: list[str]
    rows: list[list[Any]]
    # Whether there were more rows than could be returned.
    is_cut: bool


def run_limited(home: Home, sql: str) -> Rows:
    """Run the query within the limits.

    Bring the cache up to date first, since catching up counts towards the time limit.
    """
    # A process that is killed would leave its own folder behind.
    with scratch_folder() as scratch:
        try:
            done = subprocess.run(
                ["nice", sys.executable, "-P", "-m", __name__, os.fspath(home.path)],
                input=sql.encode(errors="replace"),
                capture_output=True,
                timeout=SECONDS_MAX,
                env={**os.environ, "TMPDIR": os.fspath(scratch)},
            )
        except subprocess.TimeoutExpired:
            raise BadInput(f"the query took over {SECONDS_MAX} s") from None
    if done.returncode == 0:
        pass_on_warnings(done.stderr)
        return msgspec.json.decode(done.stdout, type=Rows)
    if done.returncode == Unavailable.exit_status:
        raise Unavailable(done.stdout.decode())
    raise BadInput(done.stdout.decode()[:2_000] or f"the query failed: perhaps {_TOO_LARGE}")


def _answer(home: Home, sql: str) -> str:
    with open_books(StoredLog(home), home) as books:
        books.execute(
            f"SET threads = 2; SET memory_limit = '{MEMORY_MB_MAX // 2}MB'; "
            "SET max_temp_directory_size = '1GB'"
        )
        if sys.platform == "linux":
            used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_DATA, (used + MEMORY_MB_MAX * 2**20,) * 2)
        reports.prepare(books, Period())
        reports.add_tables_for(books, sql)
        columns, rows = run_query(books, sql)
        kept: list[str] = []
        size = 0
        for row in map(to_json, islice(rows, ROWS_MAX + 1)):
            if (size := size + len(row)) > _OUTPUT_BYTES_MAX or len(kept) == ROWS_MAX:
                return _as_json(columns, kept, is_cut=True)
            kept.append(row)
        return _as_json(columns, kept, is_cut=False)


def _as_json(columns: list[str], rows: list[str], *, is_cut: bool) -> str:
    answer = {"columns": columns, "rows": list(map(msgspec.Raw, rows)), "is_cut": is_cut}
    return msgspec.json.encode(answer).decode()


if __name__ == "__main__":
    signal.alarm(SECONDS_MAX + 1)  # A server that was killed cannot end this process.
    try:
        sys.stdout.buffer.write(
            _answer(Home(sys.argv[1]), sys.stdin.buffer.read().decode()).encode()
        )
    except (SpecledgerError, MemoryError) as error:
        # DuckDB's own advice is to change settings, which a caller cannot.
        is_too_large = isinstance(error, MemoryError) or "Out of Memory Error" in str(error)
        sys.stdout.buffer.write(
            (_TOO_LARGE if is_too_large else str(error)).encode(errors="replace")
        )
        sys.exit(getattr(error, "exit_status", BadInput.exit_status))
