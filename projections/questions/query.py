"""Running a user's SQL: it can read the views, and do nothing else."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from ledger.errors import BadInput
from projections.books import Books
from projections.database import FETCH_ROWS, VIEWS, literal


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


def run_query(books: Books, sql: str) -> Answer:
    """These books are locked down from here on."""
    return answer_to(books, confined(books, sql))


def confined(books: Books, sql: str) -> str:
    """Lock the books down, and give a query that is safe to run there."""
    books.make_views(VIEWS)
    paths = [*books.files, str(result_file(books))]
    patterns = [glob.escape(path) for path in paths]
    books.execute("SET allowed_paths = ?::VARCHAR[]", [paths + patterns])
    books.execute("SET enable_external_access = false; SET lock_configuration = true")
    # Allowed paths can be written to, and COPY can hide in a WITH. query() refuses that.
    return f"FROM query({literal(_parseable(sql))})"


def result_file(books: Books) -> Path:
    return books.scratch / "result"


def answer_to(books: Books, sql: str) -> Answer:
    with blaming_the_query():
        answer = books.execute(sql)
        first = answer.fetchmany(FETCH_ROWS)

    def rows() -> Iterator[tuple[Any, ...]]:
        batch = first
        while batch:
            yield from batch
            with blaming_the_query():
                batch = answer.fetchmany(FETCH_ROWS)

    return Answer([column[0] for column in answer.description], rows())


@contextmanager
def blaming_the_query() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        message = re.split(r"\n\nLINE 1: .*FROM query\(", str(error))[0]
        if isinstance(error, duckdb.PermissionException):
            raise BadInput(f"a query can read only the ledger's views. {message}") from None
        raise BadInput(f"the query must be one SELECT that runs. {message}") from None


def _parseable(sql: str) -> str:
    """DuckDB reserves the word `at`, which is one of our columns: quote it where it is meant so."""
    text = sql.encode()
    starts = [start for start, _ in duckdb.tokenize(sql)]
    pieces = [text[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]
    for index, piece in enumerate(pieces):
        following = b"".join(pieces[index + 1 : index + 2]).strip().lower()
        if piece.strip().lower() == b"at" and following not in (b"time", b"("):
            pieces[index] = b'"at"' + piece[2:]
    return b"".join(pieces).decode()
