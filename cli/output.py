"""Printing. Whatever users wrote reaches the terminal as text, never as a control code."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from itertools import chain, islice
from typing import Any

lazy from rich.cells import cell_len
lazy from rich.console import Console
lazy from rich.progress import Progress

from ledger.model.text import cell_text, plain, to_json

_MEASURED_ROWS = 1_000
_PADDED_WIDTH_MAX = 100


def say(line: str = "") -> None:
    print(plain(line))


def warn(text: str) -> None:
    print(*map(plain, text.split("\n")), sep="\n  ", file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def counts(numbers: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in numbers.items())


def print_json(value: object) -> None:
    print(to_json(value))


def print_json_array(values: Iterable[object]) -> None:
    opening = "["
    for value in values:
        sys.stdout.write(opening + to_json(value))
        opening = ",\n "
    print("[]" if opening == "[" else "]")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Nothing is cut or wrapped, so an id can always be copied."""
    rows = iter(rows)
    measured = list(islice(rows, _MEASURED_ROWS))
    widths = [
        min(_PADDED_WIDTH_MAX, max(cell_len(cell_text(value)) for value in column))
        for column in zip(columns, *measured, strict=True)
    ]
    numeric = [
        any(type(value) in (int, float, Decimal) for value in column)
        for column in zip(columns, *measured, strict=True)
    ]

    def line_of(row: Sequence[Any]) -> str:
        cells = []
        for text, width, is_number in zip(map(cell_text, row), widths, numeric, strict=True):
            length = width if text.isascii() else width + len(text) - cell_len(text)
            cells.append(text.rjust(length) if is_number else text.ljust(length))
        return "  ".join(cells).rstrip()

    for row in chain([columns, ["-" * width for width in widths]], measured, rows):
        sys.stdout.write(f"{line_of(row)}\n")


def print_rows(rows: Iterable[Mapping[str, Any]], table_columns: Sequence[str], json: bool) -> None:
    if json:
        print_json_array(rows)
    else:
        print_table(table_columns, ([row[column] for column in table_columns] for row in rows))


def print_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{name:<{width}}  {cell_text(value)}".rstrip())


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Shown on a terminal, once work has started, and removed when it is done."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=None)

    def show(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total or None)
        if total and done >= total:
            bar.stop()
        else:
            bar.start()

    try:
        yield show
    finally:
        bar.stop()
