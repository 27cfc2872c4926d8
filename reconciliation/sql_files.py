"""The SQL in `sql/`, and the variables that it reads."""

from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files

import duckdb

from projections.database import literal


def sql(name: str) -> str:
    return files("reconciliation").joinpath(f"sql/{name}.sql").read_text(encoding="utf-8")


def set_terms(
    database: duckdb.DuckDBPyConnection, **values: str | int | datetime | Sequence[str] | None
) -> None:
    """Set variables in one statement. None is a time that is not given."""

    def constant(value: str | int | datetime | Sequence[str] | None) -> str:
        match value:
            case None:
                return "NULL::TIMESTAMPTZ"
            case datetime():
                return f"TIMESTAMPTZ '{value.isoformat()}'"
            case str():
                return literal(value)
            case int():
                return str(value)
        return f"[{', '.join(map(literal, value))}]::VARCHAR[]"

    database.execute(";".join(f"SET VARIABLE {n} = {constant(v)}" for n, v in values.items()))
