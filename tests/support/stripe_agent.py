"""An agent that pays by card until it is killed: `python stripe_agent.py HOME SEED`."""

import asyncio
import random
import sys
from contextlib import suppress
from itertools import count

from ledger import Ledger, SpecledgerError
from speculation import HoldTool, speculate

MAX_AMOUNT = 50_000
card = HoldTool("card", "stripe")


async def pay(branch, dice):
    amount = dice.randint(100, MAX_AMOUNT * 11 // 10)
    await branch.hold(
        card,
        "cards",
        amount=amount,
        unit="EUR",
        arguments={
            "payment_method": dice.choice(["pm_card_visa"] * 30 + ["pm_card_chargeCustomerFail"])
        },
        then=dice.choice([None, None, {"amount_to_capture": amount // 2}]),
    )


async def shop(ledger, name):
    dice = random.Random(name)
    for number in count():
        with suppress(SpecledgerError):
            async with speculate(
                ledger, run=f"{name}-{number}", principal="user", ttl="8s"
            ) as spec:
                for option in ("a", "b"):
                    spec.branch(option, pay, dice)
                await spec.promote(dice.choice(await spec.ready()), approval="a person")


async def main(home, seed):
    with Ledger.open(home) as ledger:
        await asyncio.gather(*(shop(ledger, f"{seed}-{n}") for n in range(12)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
