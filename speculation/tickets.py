"""One step's ticket, from the policy's permission to PROMOTABLE."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from ledger.errors import BadInput, BrokenLog, Code, Refusal, SpecledgerError, Unavailable
from ledger.inputs.checking import Checker
from ledger.model.events import PublishedTool
from ledger.model.instants import parse_datetime
from ledger.model.results import Result
from ledger.reads import lookups
from ledger.rules.candidates import in_rollout
from ledger.rules.direct import approval_need
from ledger.rules.guards import entry_for
from speculation import known_policy
from speculation.checks import Checks
from speculation.errors import Escaped, Rejected
from speculation.logbook import Logbook, ending
from speculation.recorder import Command, advance, command
from speculation.running import asking_ledger, uninterrupted
from speculation.tools import Grant, Tool, Work
from speculation.tracing import span
from speculation.values import encoded, encoded_in_part, salted_digest

# The gate looks for these texts among the reasons for discards.
BLOCKED_TRY = "its sandbox blocked a try"
UNREPORTED_ESCAPE = "it tried to leave its sandbox, and that could not be reported"

_logger = logging.getLogger("specledger")


class NotSpeculated(Exception):
    """This call must wait for the choice. The exception's text is the reason."""


class Step(msgspec.Struct):
    ticket: str
    work: Work
    input_salt: str
    versions: dict[str, str]
    has_run: bool = False
    is_dropped: bool = False
    # The command to PREPARED waits here until the branch is chosen, so no loser's output is stored.
    prepared: Command | None = None
    finished: float = 0


class Issuer:
    """What all the steps of one speculation share."""

    def __init__(self, logbook: Logbook, ttl_ms: int, checks: Checks) -> None:
        self.logbook, self.recorder, self.plan = logbook, logbook.recorder, logbook.plan
        self.ttl_ms, self.checks = ttl_ms, checks
        self.policy: Mapping[str, PublishedTool] = {}
        self.is_policy_current = self.is_control = False
        self.may_deliver = True

    async def read_outlook(self) -> lookups.Outlook | None:
        """Take in the policy in force. If the ledger does not answer, go by the last one known."""
        if (ledger := self.logbook.ledger) is None:
            return None
        run, principal = self.plan["run"], self.plan["principal"]
        patience_seconds = self.recorder.patience_seconds
        try:
            read = asking_ledger(partial(known_policy.outlook, ledger, run))
            outlook = await asyncio.wait_for(read, patience_seconds)
        except (Unavailable, BrokenLog, TimeoutError) as error:
            self.recorder.go_offline(str(error) or "it did not answer")
            self.policy, self.is_policy_current = known_policy.recall(ledger.home), False
            with suppress(SpecledgerError, TimeoutError):
                direct = asking_ledger(partial(known_policy.read_past_the_lock, ledger.home))
                self.policy = await asyncio.wait_for(direct, patience_seconds)
                self.is_policy_current = True
            return None
        if outlook.principal not in (None, principal):
            message = f"run {run} acts for {outlook.principal}, not for {principal}"
            raise Refusal(Code.WRONG_PRINCIPAL, message)
        self.policy, self.is_policy_current = outlook.policy.tools_by_digest, True
        self.may_deliver = outlook.may_deliver
        return outlook

    def leave_for(self, tool: Tool) -> PublishedTool:
        """Return the tool's policy entry, or raise NotSpeculated.

        The ledger has the last word: this check only spares it refusals that are certain.
        """
        entry = self.policy.get(tool.digest)
        if self.is_policy_current:
            tool.last_entry = entry or tool.last_entry
        if self.is_control:
            raise NotSpeculated("control")
        if self.recorder.is_offline:
            raise NotSpeculated(Code.UNAVAILABLE.value)
        if entry is None or entry.tool_class == "FORBIDDEN":
            raise NotSpeculated(Code.FORBIDDEN_TOOL.value)
        if entry.tool_class not in tool.classes:
            raise NotSpeculated(Code.WRONG_CLASS.value)
        if not in_rollout(self.plan["run"], entry):
            raise NotSpeculated(Code.NOT_IN_ROLLOUT.value)
        if tool.kind == "dry_run" and not self.may_deliver:
            raise NotSpeculated("not_an_executor")  # Nobody else could call its `commit`.
        return entry

    def life_ms(self, tool: Tool, entry: PublishedTool) -> int:
        return min(self.ttl_ms, entry.max_ttl_ms, tool.fresh_ms or self.ttl_ms)

    def require_no_approval(self, work: Work) -> None:
        """Refuse work that may run normally only with an approval."""
        tool, hold = work.tool, work.hold
        seen = entry_for(self.policy, tool.name, tool.digest)
        if self.is_policy_current:
            tool.last_entry = seen
        amount, unit = (hold.amount, hold.unit) if hold else (0, None)
        # With the ledger down, nobody knows which of the two is the later.
        for entry in (seen, tool.last_entry):
            if why := approval_need(entry, amount, unit):
                raise Refusal(Code.APPROVAL_REQUIRED, f"{why}: it needs an approval")

    async def run(self, work: Work, branch: str, steps: list[Step]) -> Any:
        """Run the work early, and add its step to `steps`. The ticket stays RUNNING."""
        await work.tool.refresh()
        entry = self.leave_for(work.tool)
        if work.hold is not None and not work.hold.link.guarantees.bound_a_hold:
            raise NotSpeculated(Code.INSUFFICIENT_EVIDENCE.value)
        ttl_ms = self.life_ms(work.tool, entry)
        digest, salt = salted_digest(encoded(work.input, f"the input of {work.tool.name}"))
        bound = await read_versions(work)
        issue = command(
            "issue_ticket" if work.hold is None else "issue_hold",
            **self.plan,
            **(work.hold.terms() if work.hold else {}),
            branch=branch,
            # With the revision in its name, every step's ticket is generation 1.
            step=f"{self.plan['revision']}.{len(steps) + 1}",
            tool_digest=entry.digest,
            input_digest=digest,
            base_versions=bound,
            sandbox="bubblewrap" if work.tool.kind == "workspace" else "in-process",
            ttl_ms=ttl_ms,
        )
        steps.append(step := Step(issue["id"], work, salt, bound))
        deadline = time.monotonic() + ttl_ms / 1000
        with span("call", run=self.plan["run"], tool=work.tool.name, ticket=step.ticket) as traced:
            self.logbook.link_trace()
            try:
                grant = await self._start(issue, step)
                step.has_run = True
                output = await self._call(work, grant, deadline)
                await self._finish(step, output)
            except BaseException as error:
                self.drop(step, _reason(error))
                if isinstance(error, Escaped) and error.got_out and work.reports_escape:
                    await self._report_escape(step, error)
                raise
            traced.note(outcome="returned")
        return output

    async def promote(
        self, branch: str, steps: list[Step], approval: str | None, *, insist: bool
    ) -> Result | None:
        """The promotion's result, or the refusal. None if the ledger did not answer in time."""
        tickets = [step.ticket for step in steps]
        with span("promotion", run=self.plan["run"], branch=branch) as traced:
            decide = command("decide", **self.plan, branch=branch, approval=approval)
            promote = command(
                "promote",
                **self.plan,
                decision=decide["id"],
                tickets=dict.fromkeys(tickets, 1),
                base_versions=await _versions_now(steps),
            )
            for step in steps:
                self._offer(step)
            results = await (self.recorder.insist if insist else self.recorder.send)(
                decide, promote
            )
            result = None if results is None else results[1] if results[0]["ok"] else results[0]
            outcome = Code.UNAVAILABLE.value if result is None else result.get("code", "promoted")
            traced.note(receipt=promote["id"], tickets=tickets, outcome=str(outcome))
        return result

    def _offer(self, step: Step) -> None:
        if (prepared := step.prepared) is not None:
            if prepared.get("fresh_ms"):
                age_ms = round((time.monotonic() - step.finished) * 1000)
                prepared["fresh_ms"] = max(prepared["fresh_ms"] - age_ms, 1)
            self.recorder.defer(
                prepared, advance(step.ticket, "VALIDATED"), advance(step.ticket, "PROMOTABLE")
            )
        step.prepared = None

    def drop(self, step: Step, reason: str) -> None:
        if not step.is_dropped:
            self.recorder.defer(command("discard", ticket=step.ticket, reason=reason))
        step.is_dropped = True

    async def _report_escape(self, step: Step, escape: Escaped) -> None:
        """Report an escape to the permanent log, without an address or path that may be secret."""
        tool = step.work.tool
        kinds = " and ".join(
            sorted({attempt.kind for attempt in escape.outcome.egress if attempt.got_out})
        )
        detail = f"ticket {step.ticket} got out of its sandbox: {kinds}"
        report = command("report_violation", tool_digest=tool.digest, kind="egress", detail=detail)
        [result] = await uninterrupted(self.recorder.insist(report))
        if not result["ok"]:
            _logger.warning("%s was not shut: %s", tool.name, result["message"])
            self.recorder.defer(command("discard", ticket=step.ticket, reason=UNREPORTED_ESCAPE))

    async def _start(self, issue: Command, step: Step) -> Grant:
        try:
            results = await self.recorder.send(issue, advance(step.ticket, "RUNNING"))
        except asyncio.CancelledError as error:  # The commands take effect all the same.
            self.recorder.defer(ending(step.ticket, error))
            raise
        if results is None:
            if step.work.hold is not None:
                with self.logbook.slip() as slip:
                    await uninterrupted(self.logbook.withdraw(slip, step.ticket))
            raise NotSpeculated(Code.UNAVAILABLE.value)
        issued, running = results
        step.is_dropped = not issued["ok"]  # There is nothing to discard.
        if issued.get("code") in (Code.INVALID, Code.FORBIDDEN):
            raise BadInput(f"{step.work.tool.name} cannot have a ticket: {issued['message']}")
        if not running["ok"]:
            raise NotSpeculated(issued.get("code") or running["code"])

        async def record_ref(ref: str) -> None:
            await self.recorder.send(command("record_placement", hold=step.ticket, ref=ref))

        return Grant(step.ticket, parse_datetime(issued["expires_at"]), record_ref)

    async def _call(self, work: Work, grant: Grant, deadline: float) -> Any:
        try:
            output = await _within(work, grant, deadline)
        except BaseException as error:
            self.recorder.defer(ending(grant.id, error))
            raise
        self.recorder.defer(ending(grant.id, None))
        return output

    async def _finish(self, step: Step, output: object) -> None:
        work = step.work
        if not work.is_checked:
            digest = salted_digest(encoded_in_part(output))[0]
            step.prepared = advance(step.ticket, "PREPARED", result_digest=digest)
            return
        value = await self.checks.validate(
            work.tool.name, output, work.tool.returns, screen=work.is_screened
        )
        result = {"value": value, "provenance": {"input_salt": step.input_salt}}
        prepared = advance(step.ticket, "PREPARED", intent=work.intent)
        stored = {**prepared, "result": result, "fresh_ms": work.tool.fresh_ms}
        # The result may be too large or too deep to store.
        if not work.is_stored or _fault_of(stored):
            stored = {**prepared, "result_digest": salted_digest(encoded(value, "it"))[0]}
            if fault := _fault_of(stored):
                raise Rejected("size", f"the intent of {work.tool.name} cannot be stored: {fault}")
        step.prepared, step.finished = stored, time.monotonic()


async def read_versions(work: Work) -> dict[str, str]:
    found = {} if work.versions is None else await work.versions()
    if not isinstance(found, Mapping):
        raise BadInput(f"the versions of {work.tool.name} must be a dict, by resource")
    return {resource: str(version) for resource, version in found.items()}


async def _versions_now(steps: list[Step]) -> dict[str, str]:
    read = await asyncio.gather(*(read_versions(step.work) for step in steps if step.work.versions))
    return {resource: version for versions in read for resource, version in versions.items()}


async def _within(work: Work, grant: Grant, deadline: float) -> Any:
    try:
        async with asyncio.timeout(deadline - time.monotonic()) as life:
            return await work.early(grant)
    except TimeoutError:
        if life.expired():
            raise Refusal(Code.EXPIRED, f"{work.tool.name} outlasted ticket {grant.id}") from None
        raise


def _fault_of(command: Command) -> str | None:
    return Checker(imported=False).check(command).get("message")


def _reason(error: BaseException) -> str:
    """The reason for a discard. It is in the log for ever, so it never quotes the error."""
    if isinstance(error, Rejected):
        return f"its output failed the {error.check} check"
    if isinstance(error, Escaped) and not error.got_out:
        kinds = sorted({attempt.kind for attempt in error.outcome.egress})
        return f"{BLOCKED_TRY}: {' and '.join(kinds)}"
    if isinstance(error, asyncio.CancelledError):
        return "it was stopped"
    return f"it raised {type(error).__name__}"
