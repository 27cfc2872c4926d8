"""The main peer: PostgreSQL with holds, events and a budget row, and one statement a command.

It has no tickets, retries or hash chain, so a hold takes it two commands: issue, and settle.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain

import psycopg
from callers import BATCH, CALLERS, Holds, shares
from harness import in_processes, timed

TABLES = """
DROP TABLE IF EXISTS budget, holds, events;
CREATE TABLE budget (resource text PRIMARY KEY, outstanding bigint NOT NULL,
                     CHECK (outstanding BETWEEN 0 AND 1000000000000));
CREATE TABLE holds (id text PRIMARY KEY, resource text, amount bigint, state text);
CREATE TABLE events (position bigserial PRIMARY KEY, at timestamptz DEFAULT now(), hold text,
                     type text, amount bigint);
INSERT INTO budget VALUES ('seats', 0)
"""
ISSUE = """
WITH made AS (INSERT INTO holds {} RETURNING id, amount),
     bound AS (UPDATE budget SET outstanding = outstanding + (SELECT sum(amount) FROM made)
               WHERE resource = 'seats')
INSERT INTO events (hold, type, amount) SELECT id, 'issued', amount FROM made
"""
SETTLE = """
WITH ended AS (UPDATE holds SET state = ending FROM {} AS given (hold, ending)
               WHERE id = hold AND state = 'outstanding' RETURNING id, state, amount),
     bound AS (UPDATE budget SET outstanding = outstanding - (SELECT sum(amount) FROM ended)
               WHERE resource = 'seats')
INSERT INTO events (hold, type, amount) SELECT id, state, amount FROM ended
"""
ISSUE_ONE = ISSUE.format("VALUES (%s, 'seats', %s, 'outstanding')")
SETTLE_ONE = SETTLE.format("(VALUES (%s::text, %s::text))")
ISSUE_MANY = ISSUE.format(
    "SELECT id, 'seats', n, 'outstanding' FROM unnest(%b::text[], %b::bigint[]) AS given (id, n)"
)
SETTLE_MANY = SETTLE.format("unnest(%b::text[], %b::text[])")

Statements = list[list[tuple[str, tuple]]]


# Each of these gives its seconds, without the time to connect.


def one_caller(url: str, holds: Statements) -> float:
    with psycopg.connect(url, autocommit=True) as connection:
        return timed(lambda: _send(connection, chain.from_iterable(holds)))


def async_callers(url: str, holds: Statements) -> float:
    async def caller(connection: psycopg.AsyncConnection, statements: list) -> None:
        async with connection:
            cursor = connection.cursor()
            for statement, values in statements:
                assert (await cursor.execute(statement, values, prepare=True)).rowcount == 1

    async def all_at_once() -> float:
        connect = psycopg.AsyncConnection.connect
        connections = [await connect(url, autocommit=True) for _ in range(CALLERS)]
        start = time.perf_counter()
        await asyncio.gather(*map(caller, connections, shares(holds), strict=True))
        return time.perf_counter() - start

    return asyncio.run(all_at_once())


def threads(url: str, holds: Statements) -> float:
    with ExitStack() as opened, ThreadPoolExecutor(CALLERS) as pool:
        connections = [
            opened.enter_context(psycopg.connect(url, autocommit=True)) for _ in range(CALLERS)
        ]
        return timed(lambda: list(pool.map(_send, connections, shares(holds))))


def processes(url: str, holds: Statements) -> float:
    return in_processes(lambda: psycopg.connect(url, autocommit=True), _send, shares(holds))


def batches(url: str, holds: Statements) -> float:
    def send() -> None:
        for start in range(0, len(holds), BATCH):
            for step, statement in enumerate((ISSUE_MANY, SETTLE_MANY)):
                rows = (hold[step][1] for hold in holds[start : start + BATCH])
                connection.execute(statement, [*map(list, zip(*rows, strict=True))], prepare=True)

    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET enable_seqscan = off")  # A new table has no statistics.
        return timed(send)


def _send(connection: psycopg.Connection, statements: Iterable[tuple[str, tuple]]) -> None:
    cursor = connection.cursor()
    for statement, values in statements:
        assert cursor.execute(statement, values, prepare=True).rowcount == 1


def seconds_for(way: Callable[[str, Statements], float], url: str, holds: Holds) -> float:
    statements = []
    for _, issue, *_, last in holds:
        ending = "promoted" if last["op"] == "promote" else "released"
        id = issue["id"]
        statements.append([(ISSUE_ONE, (id, issue["amount"])), (SETTLE_ONE, (id, ending))])
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(TABLES)
        seconds = way(url, statements)
        final = connection.execute(
            "SELECT current_setting('fsync'), current_setting('synchronous_commit'), outstanding, "
            "(SELECT count(*) FROM events), "
            "(SELECT count(*) FROM holds WHERE state != 'outstanding') FROM budget"
        ).fetchone()
    assert final == ("on", "on", 0, 2 * len(holds), len(holds)), final
    return seconds
