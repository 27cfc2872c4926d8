"""A pack's one page of HTML. It has no script, and loads nothing."""

import csv
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import jinja2

from ledger.moments import Period
from ledger.proofs.notes import VerifierKey
from ledger.text import plain
from projections import reports
from projections.audit import Audit
from projections.books import Books
from projections.chart import ENDINGS, holds_over_time

_ROWS_SHOWN = 50
_CELL_LENGTH_MAX = 2**30
_TERMS = ("opening", "issued", *ENDINGS, "closing")


class _Table(NamedTuple):
    name: str
    question: str
    columns: list[str]
    rows: list[list[str]]
    size: int


def render_page(
    books: Books, period: Period, audit: Audit, key: VerifierKey, seed: str, pack: Path
) -> str:
    rolled = list(books.rows("reports/roll-forward"))
    holds = {t: sum(row[t] for row in rolled if row["measure"] == "holds") for t in _TERMS}
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    environment.filters["grouped"] = "{:,}".format
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        period=period,
        books=books,
        key=key,
        seed=seed,
        audit=audit,
        holds=holds,
        rolled=rolled,
        terms=_TERMS,
        endings=ENDINGS,
        chart=holds_over_time(books, period, holds["opening"]),
        tables=[
            _table(pack / f"reports/{name}.csv", question)
            for name, question in reports.questions().items()
            if name != "roll-forward"
        ],
        rows_shown=_ROWS_SHOWN,
    )


def _table(path: Path, question: str) -> _Table:
    csv.field_size_limit(_CELL_LENGTH_MAX)
    with path.open(newline="", encoding="utf-8") as file:
        columns, *rows = islice(reader := csv.reader(file), _ROWS_SHOWN + 1)
        return _Table(path.stem, question, columns, rows, len(rows) + sum(1 for _ in reader))
