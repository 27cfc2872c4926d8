"""The reference model's ops, each as its specification reads. They refuse before they change."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from hashlib import sha256

from assurance.simulation.outbox_ops import OUTBOX_OPS
from assurance.simulation.records import (
    LIVE,
    Effect,
    Hold,
    Json,
    Run,
    Ticket,
    World,
    found,
    refuse_if,
)

HOLD_FLAGS = ("auto_expiry", "query_by_id", "idempotent_release")


def moment(microseconds: int) -> datetime:
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)


def rollout_share(run: str, digest: str) -> int:
    return int.from_bytes(sha256(f"{run}\n{digest}".encode()).digest()[:8], "big") % 100


def publish_policy(world: World, command: Json) -> Json:
    allowed = [tool for tool in command["tools"] if tool["class"] != "FORBIDDEN"]
    refuse_if(not all(map(_has_evidence, allowed)), "insufficient_evidence")
    named = [(tool, (key, tool[key])) for tool in allowed for key in ("tool", "digest")]
    for tool, name in named:
        report = world.shut.get(name)
        refuse_if(report and report not in tool.get("reinstate", ()), "tool_shut_down")
    tools = {tool["digest"]: tool for tool in command["tools"]}
    if tools != world.tools:
        for _, name in named:
            world.shut.pop(name, None)
        world.aliases |= {digest: tool["tool"] for digest, tool in tools.items()}
        _start_generation(world, tools)
    return {"generation": world.policy_generation}


def _has_evidence(tool: Json) -> bool:
    kinds = {evidence["kind"] for evidence in tool["evidence"]}
    if tool["class"] == "DRY_RUN_VERIFIED":
        return "interception" in kinds
    if tool["class"] == "BOUNDED_HOLD":
        terms = tool.get("hold", {})
        terms = terms | {"auto_expiry": terms.get("auto_expiry") or "provider_ttl_ms" in terms}
        return "contract" in kinds and all(terms.get(flag) for flag in HOLD_FLAGS)
    return bool(kinds & {"interception", "test", "contract"})


def _start_generation(world: World, tools: dict[str, Json]) -> None:
    world.tools = tools
    world.policy_generation += 1
    world.discard_live()


def report_violation(world: World, command: Json) -> Json:
    digest = command["tool_digest"]
    alias = found(world.aliases, digest)

    def is_hit(tool: Json) -> bool:
        return bool(tool["digest"] == digest or tool["tool"] == alias)

    for effect in world.effects.values():
        if is_hit(effect.ticket.tool) and not (effect.is_undo or effect.has_ended):
            effect.state = "withheld"
    names = [("digest", digest), ("tool", alias)]
    if not all(name in world.shut for name in names):
        forbidden = {d: t | {"class": "FORBIDDEN"} for d, t in world.tools.items() if is_hit(t)}
        _start_generation(world, world.tools | forbidden)
    world.shut |= dict.fromkeys(names, str(command["id"]))
    return {"generation": world.policy_generation}


def set_plan(world: World, command: Json) -> None:
    if run := world.runs.get(command["run"]):
        refuse_if(command["principal"] != run.principal, "wrong_principal")
        refuse_if(command["revision"] < run.revision, "stale_revision")
    if run is None or command["revision"] > run.revision:
        world.runs[command["run"]] = Run(command["principal"], command["revision"])
        world.discard_live(command["run"])


def set_versions(world: World, command: Json) -> None:
    world.versions |= command["versions"]
    for ticket in world.tickets.values():
        ticket.has_base_moved |= _differ(ticket.base_versions, command["versions"])


def issue_ticket(world: World, command: Json) -> Json:
    _open_run(world, command)
    tool = world.tools.get(command["tool_digest"], {"class": "FORBIDDEN"})
    refuse_if(tool["class"] == "FORBIDDEN", "forbidden_tool")
    is_hold = command["op"] == "issue_hold"
    refuse_if(is_hold != (tool["class"] == "BOUNDED_HOLD"), "wrong_class")
    refuse_if(rollout_share(command["run"], tool["digest"]) >= tool["traffic"], "not_in_rollout")
    refuse_if(command["ttl_ms"] > tool["max_ttl_ms"], "ttl_too_long")
    base_versions = command.get("base_versions", {})
    refuse_if(_differ(base_versions, world.versions), "base_changed")
    hold = _new_hold(world, command, tool) if is_hold else None
    if hold:
        limit = tool["hold"]["limits"].get(hold.unit)
        refuse_if(limit is None or hold.amount > limit["max_amount"], "over_limit")
        total = world.outstanding(hold.resource, hold.unit) + hold.amount
        refuse_if(total > limit["max_outstanding"], "over_limit")

    run, branch, step = place = command["run"], command["branch"], command.get("step", "main")
    older = [t for t in world.tickets.values() if (t.run, t.branch, t.step) == place]
    for ticket in older:
        ticket.discard()
        ticket.is_replaced = True
    ticket = world.tickets[command["id"]] = Ticket(
        id=command["id"],
        number=len(world.tickets) + 1,
        run=run,
        revision=command["revision"],
        branch=branch,
        step=step,
        generation=len(older) + 1,
        tool=tool,
        base_versions=base_versions,
        budget=command.get("budget", {}),
        expires_at=world.now + command["ttl_ms"] * 1_000,
        hold=hold,
    )
    return {"generation": ticket.generation, "expires_at": moment(ticket.expires_at).isoformat()}


def _new_hold(world: World, command: Json, tool: Json) -> Hold:
    kept_ms = max(tool.get("hold", {}).get("provider_ttl_ms", 0), command.get("provider_ttl_ms", 0))
    held_until = world.now + (command["ttl_ms"] + kept_ms) * 1_000
    return Hold(command["resource"], command["amount"], command["unit"], held_until)


def issue_direct_hold(world: World, command: Json) -> Json:
    by_alias = {tool["tool"]: tool for tool in world.tools.values()}
    entry = world.tools.get(command["tool_digest"]) or by_alias.get(command["tool"], {})
    command = command | {"ttl_ms": min(command["ttl_ms"], entry.get("max_ttl_ms", 3_600_000))}
    if entry.get("digest") == command["tool_digest"]:
        command["commits_with"] = entry.get("commits_with", entry["tool"])
    hold = _new_hold(world, command, entry)
    run = world.runs.get(command["run"], Run(command["principal"], command["revision"]))
    if "made_at" not in command:
        refuse_if(run.principal != command["principal"], "wrong_principal")
        most = entry.get("hold", {}).get("limits", {}).get(hold.unit, {}).get("max_amount", 0)
        is_risky = entry.get("needs_approval") or (entry and hold.amount > most)
        refuse_if(is_risky and "approval" not in command, "approval_required")
    else:
        world.upsets.add(command["id"])
    world.runs[command["run"]], hold.is_direct = run, True
    tool = {"class": "BOUNDED_HOLD", "digest": command["tool_digest"]}
    ticket = world.tickets[command["id"]] = Ticket(
        id=command["id"],
        number=len(world.tickets) + 1,
        run=command["run"],
        revision=command["revision"],
        branch=command["branch"],
        step=command["id"],
        generation=1,
        tool=tool | {name: command[name] for name in ("tool", "commits_with")},
        base_versions={},
        budget={},
        expires_at=world.now + command["ttl_ms"] * 1_000,
        hold=hold,
    )
    return {"generation": 1, "expires_at": moment(ticket.expires_at).isoformat()}


def take_hold(world: World, command: Json) -> Json:
    ticket = found({t.id: t for t in world.tickets.values() if t.is_direct}, command["hold"])
    _require_current({ticket: 1})
    refuse_if(ticket.state != "PROMOTABLE", "not_promotable")
    assert ticket.hold is not None
    ticket.state, ticket.hold.state, ticket.hold.receipt = "PROMOTED", "promoted", command["id"]
    id, lease_end = f"{command['id']}/{ticket.id}", world.now + command["lease_ms"] * 1_000
    world.effects[id] = Effect(id, ticket, state="unknown", attempts=1, lease_end=lease_end)
    return {"effect": id}


def record_placement(world: World, command: Json) -> None:
    hold = found({t.id: t.hold for t in world.tickets.values() if t.hold}, command["hold"])
    refuse_if(hold.ref not in (None, command["ref"]), "already_recorded")
    hold.ref = command["ref"]


def start_call(world: World, command: Json) -> None:
    world.calls.add(command["id"])


def end_call(world: World, command: Json) -> None:
    refuse_if(command["call"] not in world.calls | world.tickets.keys(), "not_found")
    refuse_if(command["call"] in world.ended_calls, "already_recorded")
    world.ended_calls.add(command["call"])


def advance(world: World, command: Json) -> None:
    ticket = found(world.tickets, command["ticket"])
    _require_current({ticket: command["generation"]})
    refuse_if(LIVE.index(command["to"]) != LIVE.index(ticket.state) + 1, "bad_transition")
    refuse_if("intent" in command and ticket.tool["class"] == "PURE_READ", "intent_not_allowed")
    for name, spent in command.get("spent", {}).items():
        refuse_if(spent > ticket.budget.get(name, spent), "over_budget")
    ticket.state = command["to"]
    ticket.has_intent |= "intent" in command


def discard(world: World, command: Json) -> None:
    ticket = found(world.tickets, command["ticket"])
    refuse_if(ticket.state == "PROMOTED", "already_promoted")
    ticket.discard()
    ticket.is_dropped = True


def decide(world: World, command: Json) -> None:
    run = _open_run(world, command)
    run.decision, run.tickets_before_decision = command, len(world.tickets)


def promote(world: World, command: Json) -> Json:
    named = {found(world.tickets, id): number for id, number in command["tickets"].items()}
    run = _open_run(world, command)
    decision = run.decision or {}
    refuse_if(decision.get("id") != command["decision"], "stale_decision")
    refuse_if(any(t.number > run.tickets_before_decision for t in named), "stale_decision")
    place = (command["run"], run.revision, decision["branch"])
    refuse_if(any((t.run, t.revision, t.branch) != place for t in named), "not_selected")
    refuse_if(any(t.is_direct for t in named), "not_selected")
    _require_current(named)
    refuse_if(any(t.state != "PROMOTABLE" for t in named), "not_promotable")
    steps = world.steps(command["run"], decision["branch"]).values()
    refuse_if(any(t not in named and not t.is_dropped for t in steps), "incomplete_branch")
    read = command.get("base_versions", {}).items()
    for ticket in named:
        refuse_if(ticket.has_base_moved or ticket.base_versions.items() - read, "base_changed")
    needs_approval = any(t.tool.get("needs_approval") for t in named)
    refuse_if(needs_approval and "approval" not in decision, "approval_required")
    refuse_if(world.authorizer == "no", "unauthorized")
    refuse_if(world.authorizer == "down", "unavailable")

    run.is_promoted = True
    effects: list[Effect] = []
    for ticket in (t for t in steps if t in named):
        ticket.state = "PROMOTED"
        if ticket.hold:
            ticket.hold.state, ticket.hold.receipt = "promoted", command["id"]
        if ticket.hold or ticket.has_intent:
            effects.append(Effect(f"{command['id']}/{ticket.id}", ticket, earlier=effects[:]))
    world.effects |= {effect.id: effect for effect in effects}
    world.discard_live(command["run"])
    return {"effects": [effect.id for effect in effects]}


def release_hold(world: World, command: Json) -> Json:
    hold = _discard_for_release(world, command["receipt"])
    if command.get("again"):
        hold.downstream = "asked"
    return {"state": hold.state, "downstream": hold.downstream}


def confirm_release(world: World, command: Json) -> Json:
    hold = _discard_for_release(world, command["hold"])
    hold.downstream = "clear"
    if hold.state == "outstanding":
        hold.state, hold.receipt = "released", command["id"]
    return {"state": hold.state, "receipt": hold.receipt}


def _discard_for_release(world: World, id: str) -> Hold:
    hold = found({t.id: t.hold for t in world.tickets.values() if t.hold}, id)
    if hold.state == "promoted":
        refuse_if(world.effects[f"{hold.receipt}/{id}"].state != "failed", "already_promoted")
    world.tickets[id].discard()
    return hold


def expire(world: World, command: Json) -> None:
    pass


def reset_clock(world: World, command: Json) -> None:
    world.discard_live()
    for effect in world.effects.values():
        effect.lease_end = 0
    world.now = world.clock
    world.upsets.add(command["id"])


def settle_finding(world: World, command: Json) -> None:
    refuse_if(command["receipt"] not in world.upsets, "not_found")


def _differ(bound: dict[str, str], reported: dict[str, str]) -> bool:
    return any(reported.get(name, version) != version for name, version in bound.items())


def _open_run(world: World, command: Json) -> Run:
    run = found(world.runs, command["run"])
    refuse_if(command["principal"] != run.principal, "wrong_principal")
    refuse_if(command["revision"] != run.revision, "stale_revision")
    refuse_if(run.is_promoted, "already_promoted")
    return run


def _require_current(named: dict[Ticket, int]) -> None:
    refuse_if(any(t.is_replaced or t.generation != n for t, n in named.items()), "stale_generation")
    refuse_if(any(t.state == "EXPIRED" for t in named), "expired")
    refuse_if(not all(t.is_live for t in named), "ticket_closed")


OPS: dict[str, Callable[[World, Json], Json | None]] = {
    op.__name__: op
    for op in (
        *(publish_policy, report_violation, set_plan, set_versions, issue_ticket, advance, discard),
        *(decide, promote, release_hold, confirm_release, expire, reset_clock, settle_finding),
        *(issue_direct_hold, take_hold, record_placement, start_call, end_call),
        *OUTBOX_OPS,
    )
} | {"issue_hold": issue_ticket}
