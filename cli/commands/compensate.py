"""`specledger compensate`."""

import sys
from typing import Annotated, Any

import typer

from ledger.errors import BadInput
from ledger.stores import require_ledger
lazy from reconciliation.compensation import Plan, Selection, carry_out, make_plan

from .. import output
from ..batches import exit_for, gather_ids, print_each
from ..options import IdFile, Json, Reason, home_of
from .effects import Effects


def compensate(
    context: typer.Context,
    reason: Reason,
    effects: Effects = None,
    file: IdFile = None,
    promotion: Annotated[
        str | None, typer.Option(metavar="ID", help="Undo this promotion's effects.")
    ] = None,
    violation: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Undo the effects of the tool that this violation shut."),
    ] = None,
    breaks: Annotated[
        list[str] | None,
        typer.Option("--break", metavar="KEY", help="Undo the excess that this break found."),
    ] = None,
    sql: Annotated[
        str | None, typer.Option(help="Undo the effects in this query's column `effect`.")
    ] = None,
    amount: Annotated[
        int | None,
        typer.Option(
            min=1, max=2**63 - 1, help="Undo only this much of one effect, in minor units."
        ),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Undo this amount once more, for the same reason.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    plan: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Confirm a plan that was shown earlier.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Confirm the plan, whatever it is.")] = False,
    json: Json = False,
) -> None:
    """Undo applied effects. It shows a plan, and queues the undos once that is confirmed.

    Example: specledger compensate --promotion booking --reason "charged in error"
    """
    home = home_of(context)
    require_ledger(home)
    if sum(map(bool, (effects or file, promotion, violation, breaks, sql))) != 1:
        raise BadInput("give one of: effects, --promotion, --violation, --break or --sql")
    ids = gather_ids(effects, file) if effects or file else []
    selection = Selection(
        ids, promotion, violation, breaks or [], sql, amount, None if again else reason
    )
    shown = make_plan(home, selection)
    if not json:
        _print_plan(shown)

    is_wanted = not (dry_run or shown.replayed) and (bool(shown.undos) or plan is not None)
    is_confirmed = is_wanted and (yes or plan is not None or (not json and _ask()))
    results = carry_out(home, selection, plan or shown.plan, reason) if is_confirmed else []
    if json:
        fields = {name: getattr(shown, name) for name in shown.__struct_fields__}
        if earlier := fields.pop("replayed"):
            results = [earlier]
        output.print_json({**fields, "confirmed": is_confirmed, "results": results})
    else:
        _print_results(results)
    if is_wanted and not is_confirmed:
        output.warn(f"Nothing was done. To confirm this plan, add --plan {shown.plan}")
        raise typer.Exit(1)
    exit_for(results)


def _ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and typer.confirm("Queue these undos?")


def _print_results(results: list[dict[str, Any]]) -> None:
    def describe(result: dict[str, Any]) -> str:
        return f"queued as {result['effect']}" if "effect" in result else "proposed, and NOT queued"

    print_each(results, "target", False, describe)
    for proposal in dict.fromkeys(filter(None, (result.get("proposal") for result in results))):
        output.say(f"A second person must run: specledger proposals approve {proposal}")
    if any("effect" in result for result in results):
        output.say("`specledger worker` delivers the undos. After one by hand: `effects confirm`.")


def _print_plan(plan: Plan) -> None:
    if plan.replayed is not None:
        output.say(
            f"This was already done, as {plan.replayed['effect']}, so nothing more is undone. "
            "To undo that amount a second time, add --again."
        )
        return
    for target, why in plan.skipped.items():
        output.say(f"Skipping {target}: {why}.")
    if not plan.undos:
        output.say("There is nothing to undo.")
        return
    rows = (
        [undo.target, undo.tool, undo.amount, undo.unit and undo.left, undo.unit, undo.at]
        for undo in plan.undos
    )
    output.print_table(["undo", "tool", "amount", "left to undo", "unit", "applied"], rows)
    totals = {
        **plan.totals,
        **({"without an amount": plan.without_amount} if plan.without_amount else {}),
    }
    output.say()
    output.say(
        f"Plan {plan.plan}: {output.count(len(plan.undos), 'undo')}. "
        f"In minor units: {output.counts(totals)}."
    )
