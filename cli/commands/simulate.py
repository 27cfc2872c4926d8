"""`specledger simulate`."""

import random
from typing import Annotated

import typer

lazy from assurance import simulation

from .. import output
from ..options import Json, TrialSeed
from ..signals import end_tidily


def simulate(
    seed: TrialSeed = None,
    count: Annotated[int, typer.Option(min=1, max=10**9, help="How many seeds to play.")] = 10_000,
    json: Json = False,
) -> None:
    """Compare a scratch ledger with the reference model, over seeded interleavings.

    Example: specledger simulate --seed 7 --count 1
    """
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
