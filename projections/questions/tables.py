"""Writing a query's rows as CSV or Parquet."""

from pathlib import Path

from projections.books import Books
from projections.database import literal
from projections.questions.query import blaming_the_query, result_file

_PLAIN_TYPES = ("INT", "FLOAT", "DOUBLE", "DECIMAL", "BOOLEAN")
# Spreadsheets run a cell that starts with one of these, even after spaces or in full width.
_FORMULA = r"^([\s\p{Z}\x{FEFF}]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|\t)"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x{9f}\x{202a}-\x{202e}\x{2066}-\x{2069}]"


def write_table(books: Books, sql: str, *, as_csv: bool) -> Path:
    """The file lasts until the next call, or until the books close."""
    path = result_file(books)
    with blaming_the_query():
        described = books.execute(f"DESCRIBE ({sql}\n)").fetchall()
        cell = _csv_cell if as_csv else _parquet_cell
        cells = (
            f"{cell(f'#{number}', kind)} AS {_quoted(_header(books, name) if as_csv else name)}"
            for number, (name, kind, *_) in enumerate(described, 1)
        )
        books.execute(
            f"COPY (SELECT {', '.join(cells)} FROM ({sql}\n)) TO {literal(str(path))} "
            f"(FORMAT {'csv' if as_csv else 'parquet'}, USE_TMP_FILE false)"
        )
    return path


def _parquet_cell(column: str, kind: str) -> str:
    # DuckDB would write a sum as a float, and round it.
    if "HUGEINT" not in kind:
        return column
    return f"{column}::{kind.replace('UHUGEINT', 'HUGEINT').replace('HUGEINT', 'DECIMAL(38, 0)')}"


def _csv_cell(column: str, kind: str) -> str:
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION", "TUPLE")):
        return _as_text(f"to_json({column})::VARCHAR")
    if kind == "TIMESTAMP WITH TIME ZONE":
        return f"strftime({column}::TIMESTAMP, '%Y-%m-%dT%H:%M:%S.%fZ')"
    if kind.split("(")[0].endswith(_PLAIN_TYPES) or kind.endswith("INTEGER"):
        return column
    return _as_text(f"{column}::VARCHAR")


def _as_text(text: str) -> str:
    unix = f"replace({text}, chr(13) || chr(10), chr(10))"
    printable = f"regexp_replace({unix}, '{_CONTROL}', chr(65533), 'g')"
    return rf"regexp_replace({printable}, '{_FORMULA}', '''\1')"


def _header(books: Books, name: str) -> str:
    """A PIVOT makes headers of users' text."""
    if name.isidentifier():
        return name
    return str(books.execute(f"SELECT {_as_text(literal(name))}").fetchall()[0][0])


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
