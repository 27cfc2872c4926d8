"""A command as a server hands it over for a selector that has these principals."""

import asyncio

from ledger.model.access import Caller, Role
from ledger.model.parsing import parse


def apply_as(ledger, command, *principals):
    request = parse(command, imported=False)
    request.caller = Caller("a selector", Role.SELECTOR, frozenset(principals))
    return asyncio.run(ledger.submit_async([request]))[0]
