"""The main peer: PostgreSQL with holds, events and a budget row, and one statement a command.

It has no tickets, retries or hash chain, so a hold takes it two commands: issue, and settle.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import psycopg
from callers import BATCH, CALLERS, Holds, shares
from harness import timed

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


def one_caller(url: str, holds: Statements) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.cursor()
        for statement, values in chain.from_iterable(holds):
            assert cursor.execute(statement, values, prepare=True).rowcount == 1


def async_callers(url: str, holds: Statements) -> None:
    async def caller(statements: list[tuple[str, tuple]]) -> None:
        async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
            cursor = connection.cursor()
            for statement, values in statements:
                assert (await cursor.execute(statement, values, prepare=True)).rowcount == 1

    async def all_at_once() -> None:
        await asyncio.gather(*map(caller, shares(holds)))

    asyncio.run(all_at_once())


def threads(url: str, holds: Statements) -> None:
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(lambda share: one_caller(url, [share]), shares(holds)))


def batches(url: str, holds: Statements) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET enable_seqscan = off")  # A new table has no statistics.
        for start in range(0, len(holds), BATCH):
            for step, statement in enumerate((ISSUE_MANY, SETTLE_MANY)):
                rows = (hold[step][1] for hold in holds[start : start + BATCH])
                connection.execute(statement, [*map(list, zip(*rows, strict=True))], prepare=True)


def seconds_for(way: Callable[[str, Statements], None], url: str, holds: Holds) -> float:
    statements = []
    for _, issue, *_, last in holds:
        ending = "promoted" if last["op"] == "promote" else "released"
        id = issue["id"]
        statements.append([(ISSUE_ONE, (id, issue["amount"])), (SETTLE_ONE, (id, ending))])
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(TABLES)
        seconds = timed(lambda: way(url, statements))
        final = connection.execute(
            "SELECT current_setting('fsync'), current_setting('synchronous_commit'), outstanding, "
            "(SELECT count(*) FROM events), "
            "(SELECT count(*) FROM holds WHERE state != 'outstanding') FROM budget"
        ).fetchone()
    assert final == ("on", "on", 0, 2 * len(holds), len(holds)), final
    return seconds
