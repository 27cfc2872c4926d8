"""The trials behind the gate, one at a time. They use scratch ledgers, and no home."""

import random
from typing import Annotated

import typer

from . import output
from .options import Json
from .signals import end_tidily

Seed = Annotated[
    int | None, typer.Option(min=0, max=2**62, help="Replays a run. By default, a new one.")
]


def faults(seed: Seed = None, json: Json = False) -> None:
    """Inject each fault into a scratch ledger, and look for its marks on the world.

    Example: specledger faults --seed 7
    """
    from assurance.faults import run_faults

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


def simulate(
    seed: Seed = None,
    count: Annotated[int, typer.Option(min=1, max=10**9, help="How many seeds.")] = 10_000,
    json: Json = False,
) -> None:
    """Compare a scratch ledger with the reference model, over seeded interleavings.

    Example: specledger simulate --seed 7 --count 1
    """
    from assurance import simulation

    end_tidily()
    seed = random.randrange(10**12) if seed is None else seed
    with output.progress_bar("Simulating") as progress:
        done = simulation.simulate(seed, count, progress)
    failure = None if done.failure is None else str(done.failure)
    if json:
        output.print_json(
            {"ok": failure is None, "seed": seed, "agreed": done.agreed, "failure": failure}
        )
    else:
        output.say(f"{done.agreed:,} of {count:,} agree with the reference, from seed {seed}.")
        if failure is not None:
            output.say(failure)
    raise typer.Exit(0 if failure is None else 1)
