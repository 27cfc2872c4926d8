"""Planning a compensation, and carrying out only a plan that still holds."""

from collections import Counter
from datetime import datetime
from hashlib import sha256

import msgspec

from ledger import Ledger
from ledger.errors import BadInput, Code, Refusal
from ledger.home import Home
from ledger.model.ids import new_id
from ledger.model.results import Result
from ledger.stores.stored_log import StoredLog
from projections.books import Books, open_books
from projections.questions.query import run_query
from reconciliation.sql_files import sql


class Selection(msgspec.Struct):
    effects: list[str] = []
    promotion: str | None = None
    violation: str | None = None
    breaks: list[str] = []
    query: str | None = None
    # For a single effect or break. By default, all that is left.
    amount: int | None = None


class Undo(msgspec.Struct):
    target: str
    is_break: bool
    tool: str
    amount: int | None
    unit: str | None
    left: int
    at: datetime


class Plan(msgspec.Struct):
    plan: str  # A digest of the undos.
    undos: list[Undo]
    totals: dict[str, int]
    without_amount: int
    skipped: dict[str, str]


def make_plan(home: Home, selection: Selection) -> Plan:
    with open_books(StoredLog(home), home) as books:
        books.require_known(violation=selection.violation, promotion=selection.promotion)
        parameters = {
            "effects": selection.effects + _queried(books, selection.query),
            "promotion": selection.promotion,
            "violation": selection.violation,
            "breaks": selection.breaks,
            "has_amount": selection.amount is not None,
        }
        rows = books.execute(sql("plan"), parameters).fetchall()

    undos: list[Undo] = []
    skipped: dict[str, str] = {}
    tickets_with_break = set()
    for target, is_break, ticket, tool, unit, left, at, _, obstacle in rows:
        if obstacle == Code.NOT_FOUND:
            raise Refusal(
                Code.NOT_FOUND, f"there is no {'break' if is_break else 'effect'} {target}"
            )
        if doubt := (obstacle or "").partition(f"{Code.IN_DOUBT}: ")[2]:
            advice = "Check with the downstream, and if the excess is real, give --amount"
            raise Refusal(Code.IN_DOUBT, f"{target} is not refunded, since {doubt}. {advice}.")
        if obstacle is None and is_break and ticket in tickets_with_break:
            obstacle = "another break in this plan is about the same ticket"
        if obstacle is not None:
            skipped[target] = obstacle
            continue
        undos.append(Undo(target, is_break, tool, left if unit else None, unit, left, at))
        tickets_with_break.add(ticket if is_break else None)
    if selection.amount is not None:
        _limit_amount(undos, len(rows), selection.amount)

    totals: Counter[str] = Counter()
    for undo in undos:
        if undo.unit is not None and undo.amount is not None:
            totals[undo.unit] += undo.amount
    digest = sha256(msgspec.json.encode(undos)).hexdigest()[:16]
    without_amount = sum(undo.unit is None for undo in undos)
    return Plan(digest, undos, dict(sorted(totals.items())), without_amount, skipped)


def carry_out(home: Home, selection: Selection, confirmed: str, reason: str) -> list[Result]:
    """Queue the undos, if the selection still gives the plan whose digest was confirmed."""
    plan = make_plan(home, selection)
    if plan.plan != confirmed:
        raise Refusal(
            Code.STALE_PLAN,
            f"the plan is now {plan.plan}, not {confirmed}, so nothing was done: review it again",
        )
    # `expected_left` closes the gap between this check and the commit.
    commands = [
        {
            "op": "compensate_break" if undo.is_break else "compensate",
            "id": new_id("compensate"),
            "key" if undo.is_break else "effect": undo.target,
            "reason": reason,
            "amount": undo.amount,
            "expected_left": undo.left,
        }
        for undo in plan.undos
    ]
    with Ledger.open(home) as ledger:
        results = ledger.apply_many(commands)
    return [{**result, "target": u.target} for u, result in zip(plan.undos, results, strict=True)]


def _queried(books: Books, query: str | None) -> list[str]:
    if query is None:
        return []
    columns, rows = run_query(books, query)
    if "effect" not in columns:
        raise BadInput(f"the query must give a column `effect`, and it gives {', '.join(columns)}")
    index = columns.index("effect")
    return [str(row[index]) for row in rows if row[index] is not None]


def _limit_amount(undos: list[Undo], selected: int, amount: int) -> None:
    if selected != 1:
        raise BadInput(f"--amount is for one effect or break, and {selected} are selected")
    for undo in undos:
        if undo.unit is None and amount == undo.left:
            return  # With no unit, it confirms the number of calls.
        if undo.unit is None or amount > undo.left:
            left = "no amount" if undo.unit is None else f"only {undo.left} {undo.unit} left"
            raise Refusal(Code.OVER_LIMIT, f"{undo.target} has {left}")
        undo.amount = amount
