"""The reference model's ops on effects and undos. They refuse before they change."""

from collections.abc import Callable

from assurance.simulation.records import Effect, Json, Proposal, World, found, refuse_if


def claim_effect(world: World, command: Json) -> Json:
    effect = found(world.effects, command["effect"])
    refuse_if(effect.has_ended, "effect_closed")
    refuse_if(effect.state == "withheld", "withheld")
    refuse_if(world.now < effect.lease_end or (effect.hold and effect.hold.is_direct), "claimed")
    refuse_if(any(not other.was_applied for other in effect.earlier), "out_of_order")
    effect.state, effect.lease_end = "unknown", world.now + command["lease_ms"] * 1_000
    effect.attempts += 1
    return {"attempt": effect.attempts}


def record_effect(world: World, command: Json) -> None:
    effect, outcome = found(world.effects, command["effect"]), command["outcome"]
    amount = effect.amount
    if effect.hold and outcome == "applied":
        amount = command.get("amount", effect.hold.amount)
        refuse_if(amount > effect.hold.amount, "over_limit")
    if effect.has_ended:
        refuse_if((outcome, amount) != (effect.state, effect.amount), "effect_closed")
    elif outcome == "applied":
        effect.state, effect.amount, effect.was_applied = outcome, amount, True
        if effect.hold:
            effect.hold.downstream = "clear"
    else:
        refuse_if(effect.attempts and command.get("attempt") != effect.attempts, "claimed")
        _fail(world, effect)


def record_pending(world: World, command: Json) -> None:
    effect = found(world.effects, command["effect"])
    refuse_if(effect.has_ended, "effect_closed")
    refuse_if(effect.attempts == 0, "bad_transition")
    effect.was_accepted = True


def reverse_effect(world: World, command: Json) -> None:
    effect = found(world.effects, command["effect"])
    refuse_if(not effect.was_applied, "not_applied")
    if effect.state == "applied":
        _fail(world, effect)


def _fail(world: World, effect: Effect) -> None:
    for other in world.effects.values():
        follows = effect in other.earlier or other in effect.undos
        if other is effect or (follows and not (other.has_ended or other.attempts)):
            other.state = "failed"
            if other.hold:
                other.hold.ask_for_release()


def resume_effect(world: World, command: Json) -> None:
    effect = found(world.effects, command["effect"])
    refuse_if(effect.state != "withheld", "not_withheld")
    effect.state = "unknown" if effect.attempts else "pending"


def compensate(world: World, command: Json) -> Json:
    effect, amount, _ = _planned(world, command)
    counted = (u for u in effect.undos if u.was_applied or u.was_accepted or u.state != "failed")
    undone = amount + sum(undo.amount for undo in counted)
    unit = effect.hold.unit if effect.hold else None
    for tool in world.tools.values():
        is_its_own = any(tool[name] == effect.ticket.tool[name] for name in ("tool", "digest"))
        if is_its_own and (alone := tool.get("second_person_above")):
            refuse_if(undone > alone.get(unit, 0), "approval_required")
    return {"effect": _queue_undo(world, effect, amount)}


def propose_undos(world: World, command: Json) -> None:
    undos = [_planned(world, undo) for undo in command["undos"]]
    refuse_if(len({effect for effect, _, _ in undos}) < len(undos), "over_limit")
    world.proposals[command["id"]] = Proposal(world.actor, undos)


def approve_undos(world: World, command: Json) -> Json:
    proposal = found(world.proposals, command["proposal"])
    refuse_if(not proposal.is_open, "proposal_closed")
    for effect, _, left in proposal.undos:
        refuse_if(_planned(world, {"effect": effect.id})[2] != left, "stale_plan")
    refuse_if(proposal.actor == world.actor, "approval_required")
    proposal.is_open = False
    return {"effects": [_queue_undo(world, effect, amount) for effect, amount, _ in proposal.undos]}


def reject_undos(world: World, command: Json) -> None:
    proposal = found(world.proposals, command["proposal"])
    refuse_if(not proposal.is_open, "proposal_closed")
    proposal.is_open = False


def _planned(world: World, order: Json) -> tuple[Effect, int, int]:
    effect = found(world.effects, order["effect"])
    refuse_if(effect.is_undo, "not_found")
    refuse_if(effect.state != "applied", "not_applied")
    refuse_if(effect.left == 0, "already_compensated")
    amount = order.get("amount", effect.left)
    refuse_if(amount > effect.left or ("amount" in order and not effect.hold), "over_limit")
    return effect, amount, effect.left


def _queue_undo(world: World, effect: Effect, amount: int) -> str:
    id = f"{effect.id}/undo/{len(effect.undos) + 1}"
    world.effects[id] = Effect(id, effect.ticket, is_undo=True, amount=amount)
    effect.undos.append(world.effects[id])
    return id


OUTBOX_OPS: tuple[Callable[[World, Json], Json | None], ...] = (
    *(claim_effect, record_effect, record_pending, reverse_effect, resume_effect),
    *(compensate, propose_undos, approve_undos, reject_undos),
)
