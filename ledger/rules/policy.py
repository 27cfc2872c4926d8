"""Which tools may be speculated, and the kill switch."""

from collections.abc import Iterator
from hashlib import sha256

import msgspec

from ledger.errors import Code, Refusal
from ledger.model import commands
from ledger.model.events import (
    Event,
    Evidence,
    HoldTerms,
    Limit,
    PolicyKept,
    PublishedTool,
    SpeculationPolicy,
    Sweep,
    ViolationReported,
    quantity_list,
)
from ledger.model.instants import Instant
from ledger.rules.waves import sweep
from ledger.state.view import State

# The ref that `qualify` prints is this prefix, a digest, `/` and a hash. That evidence counts for
# no other digest.
QUALIFIED = "specledger-qualify/"


def publish_policy(state: State, command: commands.PublishPolicy, now: Instant) -> Iterator[Event]:
    policy = state.policy
    if command.expected_generation not in (None, policy.generation):
        raise Refusal(
            Code.STALE_PLAN,
            f"generation {policy.generation} is in force, not {command.expected_generation}",
        )
    tools = sorted(map(published, command.tools), key=lambda tool: tool.tool)
    allowed = [tool for tool in tools if tool.tool_class != "FORBIDDEN"]
    for tool in allowed:
        _check_evidence(tool)
    for tool in allowed:
        _check_not_shut(state, tool)

    if policy.generation and tools == list(policy.tools_by_digest.values()):
        yield PolicyKept(policy.generation)
        return
    yield _next_generation(state, tools, violation=None)
    yield from sweep(state, command.op, Sweep("discard"))


def report_violation(
    state: State, command: commands.ReportViolation, now: Instant
) -> Iterator[Event]:
    digest = command.tool_digest
    alias = state.aliases.get(digest)
    if alias is None:
        raise Refusal(Code.NOT_FOUND, f"no policy has ever listed the digest {digest}")

    policy = state.policy
    entries = policy.tools_by_digest.values()
    was_shut = (
        all(tool.tool_class == "FORBIDDEN" for tool in entries)
        if command.forbid_all
        else all(state.shut_by(alias=alias, digest=digest))
    )
    generation = policy.generation if was_shut else policy.generation + 1
    yield ViolationReported(alias, digest, command.kind, command.detail, generation)
    others = entries if command.forbid_all and not was_shut else ()
    aliases, digests = {alias, *(t.tool for t in others)}, {digest, *(t.digest for t in others)}
    withholding = Sweep("withhold_tools", tools=sorted(aliases), tool_digests=sorted(digests))
    if was_shut:
        yield from sweep(state, command.op, withholding)
        return
    tools = [
        msgspec.structs.replace(tool, tool_class="FORBIDDEN")
        if command.forbid_all or tool.tool == alias or tool.digest == digest
        else tool
        for tool in entries
    ]
    yield _next_generation(state, tools, violation=command.id)
    yield from sweep(state, command.op, withholding, Sweep("discard"))


def _check_evidence(tool: PublishedTool) -> None:
    kinds = {
        evidence.kind
        for evidence in tool.evidence
        if not evidence.ref.startswith(QUALIFIED)
        or evidence.ref.rpartition("/")[0] == QUALIFIED + tool.digest
    }
    terms = tool.hold
    if not kinds & {"interception", "test", "contract"}:
        lack = "evidence of kind interception, test or contract"
    elif tool.tool_class == "DRY_RUN_VERIFIED" and "interception" not in kinds:
        lack = "evidence of kind interception"
    elif tool.tool_class == "BOUNDED_HOLD" and "contract" not in kinds:
        lack = "evidence of kind contract"
    elif tool.tool_class == "BOUNDED_HOLD" and not (
        terms
        and (terms.auto_expiry or terms.provider_ttl_ms)
        and terms.query_by_id
        and terms.idempotent_release
    ):
        lack = "a hold with query_by_id, idempotent_release, and auto_expiry or provider_ttl_ms"
    else:
        return
    raise Refusal(Code.INSUFFICIENT_EVIDENCE, f"to be {tool.tool_class}, {tool.tool} needs {lack}")


def _check_not_shut(state: State, tool: PublishedTool) -> None:
    for report in state.shut_by(alias=tool.tool, digest=tool.digest):
        if report is not None and report not in tool.reinstate:
            raise Refusal(
                Code.TOOL_SHUT_DOWN,
                f"violation {report} shut {tool.tool} ({tool.digest}): "
                "name that report in its reinstate, with traffic 0, or list it as FORBIDDEN",
            )


def _next_generation(
    state: State, tools: list[PublishedTool], violation: str | None
) -> SpeculationPolicy:
    digest = sha256(msgspec.json.encode(tools, order="sorted")).hexdigest()
    return SpeculationPolicy(state.policy.generation + 1, f"sha256:{digest}", violation, tools)


def published(tool: commands.PolicyEntry) -> PublishedTool:
    terms = None
    if (hold := tool.hold) is not None:
        limits = [
            Limit(unit, limit.max_amount, limit.max_outstanding)
            for unit, limit in sorted(hold.limits.items())
        ]
        terms = HoldTerms(
            hold.auto_expiry,
            hold.query_by_id,
            hold.idempotent_release,
            limits,
            hold.provider_ttl_ms,
        )
    return PublishedTool(
        tool=tool.tool,
        digest=tool.digest,
        tool_class=tool.tool_class,
        traffic=tool.traffic,
        max_ttl_ms=tool.max_ttl_ms,
        evidence=[Evidence(evidence.kind, evidence.ref) for evidence in tool.evidence],
        hold=terms,
        commits_with=tool.commits_with or tool.tool,
        needs_approval=tool.needs_approval,
        reinstate=tool.reinstate,
        second_person_above=quantity_list(tool.second_person_above),
    )
