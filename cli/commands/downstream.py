"""`specledger downstream`."""

from typing import Annotated, Any

import typer
lazy import msgspec

from ledger.errors import BadInput, Unavailable
from ledger.stores import require_ledger
lazy from ledger.delivery.link import Link
lazy from ledger.delivery.probe import Probe
lazy from ledger.inputs.moments import parse_duration
lazy from ledger.settings import load_settings

from .. import output
from ..options import Json, home_of


def check(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A downstream in specledger.toml.")],
    resource: Annotated[str, typer.Option(help="The resource to hold.")] = "specledger-check",
    amount: Annotated[
        int, typer.Option(min=1, max=2**62, help="The amount to hold, in minor units.")
    ] = 1,
    unit: Annotated[str, typer.Option(help="The amount's unit.")] = "EUR",
    ttl: Annotated[str, typer.Option(help="The life of the hold that is left to expire.")] = "2s",
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="What places a hold, such as a test card.")
    ] = None,
    json: Json = False,
) -> None:
    """Test a downstream against the hold contract. It places five real holds, and releases them.

    Example: specledger downstream check inventory --resource seats --unit EUR
    """
    home = home_of(context)
    require_ledger(home)
    try:
        private = msgspec.json.decode(arguments or "null", type=dict[str, Any] | None)
    except msgspec.DecodeError as error:
        raise BadInput(f"--arguments is one JSON object: {error}") from None
    link = Link.configured(name, load_settings(home).downstream(name), home)
    try:
        report = Probe(link, resource, amount, unit, parse_duration(ttl), private).run()
    except Unavailable as error:
        raise Unavailable(f"cannot check downstream {name}: {error}") from None
    if json:
        output.print_json(report)
    else:
        for result in report.checks:
            output.say(f"{result.name}: {'passed' if result.ok else f'FAILED. {result.detail}'}")
        if report.evidence and report.hold:
            output.say()
            output.say("For the tool's entry in the policy:")
            output.say(f'evidence = [{{ kind = "contract", ref = "{report.evidence["ref"]}" }}]')
            for flag, value in report.hold.items():
                output.say(f"hold.{flag} = {str(value).lower()}")
    if not report.ok:
        raise typer.Exit(1)
