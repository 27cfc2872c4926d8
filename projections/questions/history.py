"""The log as a list that can be filtered and paged."""

from collections.abc import Sequence

import msgspec

from ledger.errors import BadInput, Code, Refusal
from ledger.log import catalog
from projections import columns
from projections.books import Books
from projections.database import literal
from projections.questions.excerpt import among


class Filter(msgspec.Struct, kw_only=True):
    run: str | None = None
    principal: str | None = None
    actor: str | None = None
    tool: str | None = None
    types: Sequence[str] = ()


class Page(msgspec.Struct):
    sql: str
    # What to give as `after` for the next page, if there is one.
    next_after: int | None


def page_of(books: Books, wanted: Filter, after: int, limit: int | None) -> Page:
    """The first events that match after that position, within the books' period."""
    condition = " AND ".join([f"position > {max(after, books.opening):d}", *_conditions(wanted)])
    matching = f"SELECT position FROM event_subjects WHERE {condition} ORDER BY position"
    found = books.execute(f"{matching} LIMIT {1 if limit is None else limit + 1:d}")
    positions = [position for (position,) in found.fetchall()]
    if not positions:
        _require_known(books, wanted)
        return Page("FROM history WHERE false", None)
    if limit is None:
        return Page(f"FROM history WHERE {condition} ORDER BY position", None)
    shown = positions[:limit]
    sql = f"FROM history WHERE {among(shown)} ORDER BY position"
    return Page(sql, shown[-1] if len(positions) > limit else None)


def _conditions(wanted: Filter) -> list[str]:
    names = {"principal": wanted.principal, "actor": wanted.actor}
    conditions = [f"{column} = {literal(v)}" for column, v in names.items() if v is not None]
    if wanted.run is not None:
        conditions.append(f"is_of_run(run, {literal(wanted.run)})")
    if wanted.tool is not None:
        tool = literal(wanted.tool)
        conditions.append(
            f"tool IN (SELECT {tool} UNION "
            f"SELECT tool FROM policy_tools WHERE {tool} IN (tool, commits_with, digest))"
        )
    if wanted.types:
        schemas = (name for text in wanted.types for name in _schema_names(text))
        conditions.append(f"type IN ({', '.join(map(literal, schemas))})")
    return conditions


def _schema_names(text: str) -> list[str]:
    """A type stands for all of its versions, and a schema's name for that one."""
    spellings = {
        name: (
            name.lower(),
            catalog.type_of(name).lower(),
            columns.table_name(catalog.type_of(name)),
        )
        for name in catalog.names()
    }
    if names := [name for name, spelled in spellings.items() if text.lower() in spelled]:
        return names
    raise BadInput(f"there is no event type {text!r}. There are: {', '.join(catalog.names())}")


def _require_known(books: Books, wanted: Filter) -> None:
    books.show_up_to(books.end)
    books.require_known(run=wanted.run, principal=wanted.principal, tool=wanted.tool)
    if wanted.actor is not None:
        acted = f"FROM log.headers WHERE actor = {literal(wanted.actor)} LIMIT 1"
        if not books.execute(acted).fetchall():
            raise Refusal(Code.NOT_FOUND, f"there is no actor {wanted.actor}")
