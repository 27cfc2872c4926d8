"""The SQL in `sql/`, and the variables that it reads."""

from importlib.resources import files

import duckdb


def sql(name: str) -> str:
    return files("reconciliation").joinpath(f"sql/{name}.sql").read_text(encoding="utf-8")


def set_variables(database: duckdb.DuckDBPyConnection, type: str, **values: object) -> None:
    for name, value in values.items():
        database.execute(f"SET VARIABLE {name} = ?::{type}", [value])
