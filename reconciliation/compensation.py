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
from ledger.reads import lookups
from ledger.stores.stored_log import StoredLog
from projections.books import Books, open_books
from projections.questions.query import run_query
from reconciliation.sql_files import sql

# So that a proposal stays within the size of a command.
_UNDOS_PER_PROPOSAL = 500


class Selection(msgspec.Struct):
    effects: list[str] = []
    promotion: str | None = None
    violation: str | None = None
    breaks: list[str] = []
    query: str | None = None
    # For a single effect or break. By default, all that is left.
    amount: int | None = None
    # If an undo of that amount has this reason, it is this one again, and nothing more is undone.
    once_for: str | None = None


class Undo(msgspec.Struct):
    target: str
    is_break: bool
    ticket: str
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
    # The result of the earlier command that this one repeats.
    replayed: Result | None = None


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
        if (earlier := _earlier(books, selection, [row[0] for row in rows])) is not None:
            return Plan(_digest([]), [], {}, 0, {}, {**earlier, "ok": True, "replayed": True})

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
        undos.append(Undo(target, is_break, ticket, tool, left if unit else None, unit, left, at))
        tickets_with_break.add(ticket if is_break else None)
    if selection.amount is not None:
        _limit_amount(undos, len(rows), selection.amount)

    totals: Counter[str] = Counter()
    for undo in undos:
        if undo.unit is not None and undo.amount is not None:
            totals[undo.unit] += undo.amount
    without_amount = sum(undo.unit is None for undo in undos)
    return Plan(_digest(undos), undos, dict(sorted(totals.items())), without_amount, skipped)


def carry_out(home: Home, selection: Selection, confirmed: str, reason: str) -> list[Result]:
    """Queue the undos, if the selection still gives the plan whose digest was confirmed.

    If any needs a second person, the whole plan is proposed, and each result has its `proposal`.
    """
    plan = make_plan(home, selection)
    if plan.plan != confirmed:
        raise Refusal(
            Code.STALE_PLAN,
            f"the plan is now {plan.plan}, not {confirmed}, so nothing was done: review it again",
        )
    # `expected_left` closes the gap between this check and the commit.
    orders: list[dict[str, object]] = [
        {"key" if u.is_break else "effect": u.target, "amount": u.amount, "expected_left": u.left}
        for u in plan.undos
    ]
    with Ledger.open(home) as ledger:
        if _needs_second_person(ledger, plan.undos):
            results = _propose(ledger, orders, reason)
        else:
            ops = ("compensate_break" if undo.is_break else "compensate" for undo in plan.undos)
            results = ledger.apply_many(
                {"op": op, "id": new_id("compensate"), "reason": reason, **order}
                for op, order in zip(ops, orders, strict=True)
            )
    return [{**result, "target": u.target} for u, result in zip(plan.undos, results, strict=True)]


def _needs_second_person(ledger: Ledger, undos: list[Undo]) -> bool:
    tools = ledger.look_up(lookups.policy).tools_by_digest.values()
    return any(tool.second_person_above for tool in tools) and any(
        ledger.look_up(lookups.needs_second_person, ticket=u.ticket, amount=u.amount, unit=u.unit)
        for u in undos
    )


def _propose(ledger: Ledger, orders: list[dict[str, object]], reason: str) -> list[Result]:
    """The id comes from the plan, so proposing it again is a replay until it has been decided."""
    targets = [order.get("key", order.get("effect")) for order in orders]
    with open_books(StoredLog(ledger.home), ledger.home) as books:
        query = "SELECT count(*) FROM proposals WHERE state != 'open' AND list_contains(?, target)"
        [(decided,)] = books.execute(query, [targets]).fetchall()
    results = []
    for start in range(0, len(orders), _UNDOS_PER_PROPOSAL):
        undos = orders[start : start + _UNDOS_PER_PROPOSAL]
        id = f"proposal-{_digest([undos, reason, decided])}"
        result = ledger.apply({"op": "propose_undos", "id": id, "reason": reason, "undos": undos})
        results += [{**result, "proposal": id} if result["ok"] else result] * len(undos)
    return results


def _earlier(books: Books, selection: Selection, targets: list[str]) -> Result | None:
    if selection.amount is None or selection.once_for is None or len(targets) != 1:
        return None
    terms = {"targets": targets, "amount": selection.amount, "reason": selection.once_for}
    return next(books.select(sql("earlier_undos"), terms), None)


def _digest(plan: object) -> str:
    return sha256(msgspec.json.encode(plan)).hexdigest()[:16]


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
