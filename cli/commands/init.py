"""`specledger init`."""

import typer

from ledger.home import create_private
from ledger.stores import reader_of
lazy from ledger import Ledger, settings

from .. import output
from ..options import Json, home_of


def init(context: typer.Context, json: Json = False) -> None:
    """Create a ledger, with a settings file. One that exists is left as it is.

    Example: specledger --home books init
    """
    home = home_of(context)
    reader = reader_of(home)
    created = not reader.exists()
    with Ledger.open(home):
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        create_private(home.settings, settings.TEMPLATE)
    if json:
        output.print_json({"home": str(home.path), "created": created})
    else:
        place = reader.name if settings.load_settings(home).store else home.path
        output.say(f"{'Created a ledger' if created else 'There is already a ledger'} in {place}")
