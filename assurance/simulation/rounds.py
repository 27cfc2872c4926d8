"""A round: some seeds on one scratch ledger, whose projections are then compared once."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime

import msgspec

from assurance.simulation.records import Rows
from assurance.simulation.script import Script, scripts, seed_of
from assurance.simulation.stage import Difference, Stage
from ledger.home import Home
from ledger.stores.stored_log import StoredLog
from projections.audit import audit_books
from projections.books import Books, open_books

# Every so many seeds, the projections are also read as they were before the drain.
_UNDRAINED_EVERY = 100
_COLUMNS = {
    "tickets": "ticket, state, generation, run, branch",
    "holds": "hold, state, amount, unit, downstream, receipt, placed_ref, direct",
    "effects": "effect, state, attempts, tool",
}


class Failure(msgspec.Struct, frozen=True):
    """A failure to replay. `count` is 1, unless it takes several seeds on one ledger to show."""

    what: str
    seed: int
    count: int = 1

    def __str__(self) -> str:
        replay = f"specledger simulate --seed {self.seed} --count {self.count}"
        return f"{' '.join(self.what.split())}. Replay it: {replay}"


def run_round(seeds: range, folder: str | None = None) -> Failure | None:
    if (difference := first_difference(scripts(seeds), folder)) is None:
        return None
    if len(seeds) > 1:
        seed, middle = difference.seed, len(seeds) // 2
        suspects = [seeds[:middle], seeds[middle:]] if seed is None else [range(seed, seed + 1)]
        for suspect in suspects:
            if failure := run_round(suspect, folder):
                return failure
    return Failure(str(difference), seeds.start, len(seeds))


def first_difference(played: Iterable[Script], folder: str | None = None) -> Difference | None:
    rows: Rows = {}
    undrained: list[tuple[int, int, Rows]] = []
    seed = None
    with tempfile.TemporaryDirectory(prefix="specledger-simulation-", dir=folder) as scratch:
        home = Home(scratch, is_staged=True)
        try:
            with closing(Stage(home)) as stage:
                for number, script in enumerate(played):
                    seed = script.seed
                    position = stage.play(script)
                    rows |= script.drained_rows
                    if number % _UNDRAINED_EVERY == 0:
                        undrained.append((seed, position, script.rows))
            seed = None
            check_projections(home, rows, undrained)
        except Difference as difference:
            return difference if seed is None else Difference(str(difference), seed)
        except Exception as error:
            return Difference(f"the ledger raised {error!r}", seed)
    return None


def check_projections(
    home: Home, rows: Rows, undrained: Iterable[tuple[int, int, Rows]] = ()
) -> None:
    with open_books(StoredLog(home), home) as books:
        _check_rows(books, rows, "")
        for seed, position, earlier_rows in undrained:
            with books.showing(position):
                _check_rows(books, earlier_rows, f"{seed}:")
        _check_audit(books, rows)


def _check_rows(books: Books, expected: Rows, prefix: str) -> None:
    found: Rows = {}
    for table, columns in _COLUMNS.items():
        query = f"SELECT {columns} FROM {table} WHERE starts_with({table[:-1]}, ?)"
        for id, *row in books.execute(query, [prefix]).fetchall():
            if (table, id) in found:
                raise Difference(f"the view {table} has {id} twice", seed_of(id))
            found[table, id] = tuple(row)
    for key in expected | found:
        if (row_found := found.get(key)) != expected.get(key):
            table, id = key
            what = f"the view {table} has {id} as {row_found}, and the model {expected.get(key)}"
            raise Difference(what, seed_of(id))


def _check_audit(books: Books, rows: Rows) -> None:
    report = audit_books(books, datetime.now(UTC))
    if not report.ok:
        raise Difference(f"the audit found {report.findings[0].kind}: {report.findings[0].message}")
    found = Counter({"unverified": report.unverified})
    for measure, equation in {"holds": report.holds, **report.amounts}.items():
        found.update({f"{measure} {k}": n for k, n in msgspec.structs.asdict(equation).items()})
    expected: Counter[str] = Counter()
    for state, amount, unit, downstream, *_ in (rows[key] for key in rows if key[0] == "holds"):
        assert isinstance(amount, int)
        expected["unverified"] += downstream == "asked"
        for term in ("issued", state):
            expected.update({f"holds {term}": 1, f"{unit} {term}": amount})
    if found != expected:
        raise Difference(f"the audit counts {dict(+found)}, and the model {dict(+expected)}")
