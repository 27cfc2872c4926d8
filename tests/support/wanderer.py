"""A seeded walk through every op, which mostly makes sense and sometimes does not."""

import random

from scenario import (
    TOOLS,
    advance,
    claim,
    command,
    compensate,
    confirm,
    decide,
    discard,
    hold,
    plan,
    policy,
    promote,
    record,
    release,
    resume,
    ticket,
    versions,
    violation,
    wait,
)

STATES = ["RUNNING", "PREPARED", "VALIDATED", "PROMOTABLE"]


def wander(scene, seed, rounds):
    """Apply commands to the scene. Return (time, command, result) for each."""
    rng = random.Random(seed)
    trail, tickets, effects, reports = [], ["none"], ["none"], []
    revisions = {}

    def do(command):
        result = scene.ledger.apply(command)
        trail.append((scene.clock.now, command, result))
        if "effect" in result or "effects" in result:
            effects.extend(result.get("effects", [result.get("effect")]))
        return result

    def disturb():
        some_ticket, some_effect = rng.choice(tickets[-4:]), rng.choice(effects[-4:])
        match rng.randrange(60):
            case 0:
                scene.given(wait(seconds=rng.choice([1, 5, -1])))
            case 1:
                do(versions(file=rng.choice("12")))
            case 2:
                do(rng.choice([discard, release, confirm])(some_ticket))
            case 3:
                do(rng.choice([release(some_ticket, again=True), confirm(rng.choice(tickets))]))
            case 4 | 5:
                do(claim(some_effect))
            case 6 | 7 | 8:
                outcome = rng.choice(["applied", "applied", "failed"])
                do(record(some_effect, outcome, attempt=1, amount=rng.choice([None, 5])))
            case 9 | 10:
                do(compensate(some_effect, amount=rng.choice([None, 2])))
            case 11:
                do(rng.choice([resume(some_effect), command("expire")]))
            case 12 if rng.random() < 0.3:
                reports.append(do(violation("seat"))["id"])
                do(policy(*({**tool, "reinstate": reports[-1:]} for tool in TOOLS)))
            case 13 if rng.random() < 0.1:
                do(command("reset_clock", reason="drill"))
            case 14:
                do(rng.choice(trail)[1])

    for round in range(rounds):
        run = f"run-{rng.randrange(4)}"
        revisions[run] = revisions.get(run, 0) + 1
        where = {"run": run, "revision": revisions[run]}
        do(plan(**where))
        do(plan(**where))
        chosen = {}
        for n in range(rng.randrange(1, 5)):
            id, branch, step = f"t{round}-{n}", rng.choice("aab"), rng.choice("xy")
            bound = {"file": "1"} if rng.random() < 0.2 else None
            terms = {"branch": branch, "step": step, "base_versions": bound, **where}
            issue = rng.choice([ticket, hold])(id, ttl_ms=rng.choice([3_000, 9_000]), **terms)
            generation = do(issue).get("generation", 1)
            tickets.append(id)
            if branch == "a":
                chosen[step] = id, generation
            for state in STATES:
                disturb()
                intent = {"n": n} if state == "PREPARED" and rng.random() < 0.7 else None
                do(advance(id, state, generation, intent=intent))
        do(decide(f"d{round}", **where))
        disturb()
        named = dict(chosen.values())
        do(promote(decision=f"d{round}", tickets=named, base_versions={"file": "1"}, **where))
        scene.given(wait(seconds=1))
    return trail
