"""Rows as a table, JSON, CSV or Parquet, on standard output or in a file."""

import shutil
import sys
from contextlib import redirect_stdout
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from ledger.errors import BadInput
lazy from projections.books import Books
lazy from projections.questions.query import answer_to, result_file
lazy from projections.questions.tables import write_table

from . import output
from .options import home_of
from .signals import on_signal


class Format(StrEnum):
    TABLE = auto()
    JSON = auto()
    CSV = auto()
    PARQUET = auto()


FormatOption = Annotated[
    Format | None,
    typer.Option(help="The output format. By default a table, or the --output file's extension."),
]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")
]


class Destination:
    def __init__(
        self, context: typer.Context, format: Format | None, json: bool, file: Path | None
    ) -> None:
        if json and format not in (None, Format.JSON):
            raise BadInput(f"give --json or --format {format}, not both")
        self._file = None if file == Path("-") else file
        if self._file is not None and home_of(context).owns(self._file):
            raise BadInput(f"{file} is one of the ledger's own files: write somewhere else")
        by_suffix = {".txt": Format.TABLE, **{f".{each}": each for each in Format}}
        implied = by_suffix.get(self._file.suffix.lower()) if self._file else Format.TABLE
        chosen = Format.JSON if json else format or implied
        if chosen is None:
            raise BadInput(f"give --format, since {file} does not end in .csv, .json or .parquet")
        if chosen is Format.PARQUET and self._file is None and sys.stdout.isatty():
            raise BadInput("Parquet is not for a terminal: give --output FILE")
        self.format = chosen

    def remark(self, line: str) -> None:
        """Beside the rows, and never among those that a program will read."""
        is_read_by_a_person = self.format is Format.TABLE and self._file is None
        (output.say if is_read_by_a_person else output.warn)(line)

    def write(self, books: Books, sql: str) -> None:
        with on_signal(books.database.interrupt):
            if self.format in (Format.CSV, Format.PARQUET):
                self._deliver(write_table(books, sql, as_csv=self.format is Format.CSV))
            elif self._file is None:
                self._print(books, sql)
            else:
                with result_file(books).open("w", encoding="utf-8") as file, redirect_stdout(file):
                    self._print(books, sql)
                self._deliver(result_file(books))

    def _print(self, books: Books, sql: str) -> None:
        columns, rows = answer_to(books, sql)
        if self.format is Format.JSON:
            output.print_json_array(dict(zip(columns, row, strict=True)) for row in rows)
        else:
            output.print_table(columns, rows)

    def _deliver(self, finished: Path) -> None:
        """Only once the query has ended, so that a failure does not spoil an earlier file."""
        with finished.open("rb") as content:
            if self._file is None:
                sys.stdout.flush()
                shutil.copyfileobj(content, sys.stdout.buffer)
                return
            try:
                target = self._file.open("wb")
            except OSError as error:
                raise BadInput(f"cannot write {self._file}: {error.strerror}") from None
            with target:
                shutil.copyfileobj(content, target)
