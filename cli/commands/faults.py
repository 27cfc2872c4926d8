"""`specledger faults`."""

import random

import typer

lazy from assurance.faults import run_faults

from .. import output
from ..options import Json, TrialSeed
from ..signals import end_tidily


def faults(seed: TrialSeed = None, json: Json = False) -> None:
    """Inject each fault into a scratch ledger, and look for its marks on the world.

    Example: specledger faults --seed 7
    """
    end_tidily()
    seed = random.randrange(10**12) if seed is None else seed
    outcomes = run_faults(seed)
    is_ok = all(outcome.ok for outcome in outcomes)
    if json:
        output.print_json({"ok": is_ok, "seed": seed, "faults": outcomes})
    else:
        for each in outcomes:
            output.say(f"{'ok  ' if each.ok else 'FAIL'}  {each.name:21}  {each.evidence}")
        output.say(f"The seed was {seed}.")
    raise typer.Exit(0 if is_ok else 1)
