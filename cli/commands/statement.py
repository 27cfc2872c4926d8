"""`specledger statement`."""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
lazy import msgspec

from ledger.errors import BadInput, Code, Refusal
lazy from ledger.settings import load_settings
lazy from projections.database import Database
lazy from reconciliation import fetching
lazy from reconciliation.searching import RememberedRow, rows_about
lazy from reconciliation.statements import loading
lazy from reconciliation.statements.mapping import mapping_of, preset_text

from .. import output
from ..options import Json, SourceName, home_of

_PRESETS = "stripe, adyen, camt053 or paypal"


def show(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A statement, or - for CSV input.")],
    preset: Annotated[str | None, typer.Option(metavar="NAME", help=f"{_PRESETS}.")] = None,
    source: SourceName = None,
    json: Json = False,
) -> None:
    """Print a statement's rows as they are read. Amounts are minor units, and money in is positive.

    Example: specledger statement show march.csv --preset stripe
    """
    if preset is not None and source is not None:
        raise BadInput("give --preset or --source, but not both")
    stated = {}
    if source is not None:
        stated = load_settings(home_of(context)).downstream(source).statement
    elif preset is not None:
        preset_text(preset)  # So that a wrong name is not blamed on the settings.
        stated = {"preset": preset}
    mapping = mapping_of(source or "NAME", stated)
    with (
        tempfile.TemporaryDirectory("-specledger") as folder,
        closing(Database(Path(folder))) as empty,
    ):
        statement = fetching.from_file(file, mapping, empty.scratch)
        try:
            rows = loading.rows_as_read(
                empty.database, statement.path, statement.mapping, empty.scratch
            )
        except BadInput as error:
            where = f"[downstreams.{source or 'NAME'}.statement]"
            hint = f" Settings go in {where}, for --source." if "`" in str(error) else ""
            raise BadInput(f"{file}: {str(error).rstrip('.')}.{hint}") from None
        columns = loading.ReadRow.__struct_fields__
        output.print_rows(map(msgspec.structs.asdict, rows), columns, json)


def rows(
    context: typer.Context,
    id: Annotated[str, typer.Argument(help="A hold, effect, break or provider's reference.")],
    json: Json = False,
) -> None:
    """List a payment's rows in the journals' files, with the provider's references.

    Example: specledger statement rows psp/duplicate/order-17
    """
    if not (found := rows_about(home_of(context), id)):
        raise Refusal(Code.NOT_FOUND, f"no remembered row is about {id}")
    output.print_rows(map(msgspec.structs.asdict, found), RememberedRow.__struct_fields__, json)


def preset(name: Annotated[str, typer.Argument(metavar="NAME", help=f"{_PRESETS}.")]) -> None:
    """Print a preset's mapping, to paste under [downstreams.NAME.statement].

    Example: specledger statement preset adyen
    """
    print(preset_text(name), end="")
