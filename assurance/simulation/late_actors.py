"""Those who act after the choice: callers with no speculation, and people who refund in pairs."""

from assurance.simulation.actors import SOME_TIME, Actor, Cast
from assurance.simulation.records import LIVE


def direct_caller(cast: Cast) -> Actor:
    random = cast.random
    about = cast.about(random.choice(cast.runs), revision=1)
    if cast.chance(0.3):
        call = cast.command("start_call", **about, tool="f", input_digest="x", started_at=SOME_TIME)
        yield call
        yield from cast.reporter(call["id"])
        return
    entry = random.choice([*cast.policy[-2:] * 3, *cast.policy])
    issue = cast.command(
        "issue_direct_hold",
        **about,
        branch="a",
        tool=random.choice((entry["tool"], entry["tool"], f"{cast.prefix}other")),
        tool_digest=random.choice((entry["digest"], f"{cast.prefix}unlisted")),
        commits_with=f"{cast.prefix}take",
        input_digest="input",
        sandbox="none",
        ttl_ms=random.choice((2_000, 60_000, 70_000)),
        resource=f"{cast.prefix}stock0",
        amount=random.choice((1, 10, 10, 11)),
        unit=random.choice(("EUR", "EUR", "EUR", "JPY")),
        # A late one with no approval would be a true finding.
        **random.choice([{}, {}, {"approval": "yes"}, {"approval": "yes", "made_at": SOME_TIME}]),
    )
    yield issue
    if (ticket := cast.world.tickets.get(issue["id"])) is None:
        return
    for to in LIVE[1 : random.choice((5, 5, 5, 4))]:
        yield cast.advance(ticket, to)
    for _ in range(random.choice((1, 1, 2))):
        hold = ticket.id if cast.chance(0.9) else random.choice(list(cast.world.tickets))
        yield cast.command("take_hold", hold=hold, lease_ms=random.choice((1, 3_000)))


def refunder(cast: Cast) -> Actor:
    random, world = cast.random, cast.world
    if not (effects := [e for e in world.effects.values() if e.was_applied or cast.errs()]):
        return
    if not world.proposals or cast.chance(0.4):
        undos = [
            {"effect": effect.id} | random.choice(({}, {"amount": 1}))
            for effect in random.choices(effects, k=random.choice((1, 1, 2)))
        ]
        yield cast.command("propose_undos", reason="refund", undos=undos)
        if cast.chance(0.3):
            yield cast.command("compensate", effect=undos[0]["effect"], reason="alone", amount=1)
    for _ in range(random.choice((1, 2))):
        proposal = random.choice([*world.proposals] or [f"{cast.prefix}nothing"])
        if cast.chance(0.85):
            yield cast.command("approve_undos", proposal=proposal)
        else:
            yield cast.command("reject_undos", proposal=proposal, reason="no")
