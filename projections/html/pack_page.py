"""A pack's one page of HTML. It has no script, and loads nothing."""

from typing import NamedTuple

from ledger.inputs.moments import Period
from ledger.model.text import cell_text
from ledger.proofs.notes import VerifierKey
from projections.audit import Audit
from projections.books import Books
from projections.html.chart import ENDINGS, holds_over_time
from projections.html.rendering import templates
from projections.questions import reports
from projections.questions.query import answer_to

_ROWS_SHOWN = 50
_TERMS = ("opening", "issued", *ENDINGS, "closing")


class _Table(NamedTuple):
    name: str
    question: str
    columns: list[str]
    rows: list[list[str]]
    size: int


def render_page(books: Books, period: Period, audit: Audit, key: VerifierKey, seed: str) -> str:
    """Each report is in a table of the books, named `report <name>`."""
    rolled = list(books.select('FROM "report roll-forward"'))
    holds = {t: sum(row[t] for row in rolled if row["measure"] == "holds") for t in _TERMS}
    template = templates().get_template("pack.html")
    return template.render(
        period=period,
        books=books,
        key=key,
        seed=seed,
        audit=audit,
        holds=holds,
        rolled=rolled,
        terms=_TERMS,
        chart=holds_over_time(books, period, holds["opening"]),
        tables=[
            _table(books, name, question)
            for name, question in reports.questions().items()
            if name != "roll-forward"
        ],
        rows_shown=_ROWS_SHOWN,
    )


def _table(books: Books, name: str, question: str) -> _Table:
    [(size,)] = books.execute(f'SELECT count(*) FROM "report {name}"').fetchall()
    columns, rows = answer_to(books, f'FROM "report {name}" LIMIT {_ROWS_SHOWN}')
    return _Table(name, question, columns, [list(map(cell_text, row)) for row in rows], size)
