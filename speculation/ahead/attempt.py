"""One guess at the next instruction, and the work done for it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

import msgspec

from ledger import Ledger
from ledger.errors import BadInput, Code, Refusal
from ledger.inputs.moments import Duration, milliseconds
from ledger.model.commands import Observation
from ledger.rules.candidates import in_rollout
from speculation.ahead.actions import Actions, Boundary, NoWorkspace, Stopped
from speculation.ahead.messages import cleaned, is_final, is_same_instruction
from speculation.ahead.prediction import Conversation, Predictor
from speculation.ahead.shapes import Message
from speculation.branch import Branch
from speculation.checks import Checks
from speculation.errors import NotApplied, Rejected
from speculation.files import Files
from speculation.running import in_thread, uninterrupted
from speculation.sandbox.box import Sandbox
from speculation.session import Speculation
from speculation.tools import READ_CLASSES, Work
from speculation.workspace import Workspace

AgentStep = Callable[[Actions, list[Message]], Awaitable[object]]


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    ledger: Ledger
    principal: str
    workspace: Workspace | None
    step: AgentStep
    predictor: Predictor | None
    may_edit: Callable[[str], bool]
    max_turns: int
    max_messages: int
    ttl: Duration
    checks: Checks | None


class Accepted(msgspec.Struct, frozen=True):
    # The messages that follow the user's instruction.
    messages: list[Message]
    boundary: Boundary
    receipt: str | None
    effects: list[str]
    # A sentence for each thing that the work did and the patch leaves out, such as a commit.
    not_kept: list[str] = []

    @property
    def is_complete(self) -> bool:
        """Whether the work finished. If not, the application carries on from `messages`."""
        return self.boundary.kind == "complete"


class Attempt:
    def __init__(
        self,
        terms: Terms,
        run: str,
        conversation: Conversation,
        guess: str | None,
        parent: Attempt | None = None,
    ) -> None:
        self.run, self.conversation, self.guess = run, conversation, guess
        self.boundary: Boundary | None = None
        self.messages: list[Message] = []
        self.not_kept: list[str] = []
        self.sandbox: Sandbox | None = None
        # Set once this attempt has its own copy of its parent's files.
        self.is_detached = asyncio.Event()
        self._terms, self._is_pipelined = terms, parent is not None
        self._resources = AsyncExitStack()
        self._speculation: Speculation | None = None
        self._started_at = datetime.now(UTC)
        self._ttl = timedelta(milliseconds=milliseconds(terms.ttl))
        self._silence: str | None = None
        self._guess_tokens = 0
        self._has_begun = False
        self._unknown_shape: BadInput | None = None
        self._notes: dict[str, Any] = {"outcome": "aborted"}
        self.task = asyncio.create_task(self._work(parent))

    @property
    def can_be_built_on(self) -> bool:
        """Whether the work is complete, and what its messages say was done will be so."""
        return self.boundary is not None and self.boundary.kind == "complete" and not self.not_kept

    def next_conversation(self) -> Conversation:
        assert self.guess is not None
        said = [*self.conversation.continued_with(self.guess), *self.messages]
        return msgspec.structs.replace(self.conversation, messages=said)

    async def answer(self, instruction: str, approval: str | None) -> Accepted | None:
        """Score the guess, and on a hit, promote the work."""
        if self.guess is None:
            return None
        is_hit = is_same_instruction(instruction, self.guess)
        self._notes = {"outcome": "hit" if is_hit else "miss", "accepted_at": datetime.now(UTC)}
        if self._terms.predictor is not None:
            self._terms.predictor.score(self.guess, is_hit)
        if not is_hit:
            return None
        await self.task
        if self._speculation is None or not self._has_begun:
            return None
        outcome = await self._promote(self._speculation, approval)
        if isinstance(outcome, Accepted):
            return outcome
        self._notes |= {"outcome": "miss", "reason": outcome}
        if self._unknown_shape is not None:
            raise self._unknown_shape
        return None

    async def _promote(self, speculation: Speculation, approval: str | None) -> Accepted | str:
        """Promote the work, or return the reason for a failure that left nothing done."""
        if self.boundary is None:
            return "error"
        # Work that called no tool may have no ticket to expire.
        age = datetime.now(UTC) - self._started_at
        if self._terms.workspace is None and age > self._ttl:
            return Code.EXPIRED.value
        try:
            receipt = await speculation.promote("ahead", approval=approval)
        except Refusal as refusal:
            if refusal.code is Code.UNAVAILABLE:
                raise  # It may have been promoted, so the work must not simply be done again.
            return refusal.code.value
        except Rejected:
            return "rejected"
        except NotApplied as fault:
            steps = speculation.branches[0].live_steps()
            if fault.state != "failed" or sum(step.work.link is not None for step in steps) > 1:
                raise
            return "not_applied"
        return Accepted(self.messages, self.boundary, receipt.id, receipt.effects, self.not_kept)

    def patched_versions(self) -> dict[str, str | None]:
        assert self._speculation is not None and self._terms.workspace is not None
        patch = self._speculation.branches[0].sandbox(self._terms.workspace).patch
        return {} if patch is None else patch.versions()

    async def close(self) -> None:
        self.task.cancel()
        await asyncio.wait([self.task])
        notes = {**self._notes, "kind": "run_ahead", "pipelined": self._is_pipelined}
        if self._speculation is not None:
            self._speculation.notes = {
                **notes,
                "boundary": self.boundary.kind if self.boundary else None,
                **(
                    {"mode": "speculated", "reason": notes.get("reason")}
                    if self._has_begun
                    else {"mode": "shadow"}
                ),
            }
        else:
            self._observe_unrun(notes)
        await self._resources.aclose()

    def _observe_unrun(self, notes: dict[str, Any]) -> None:
        mode: Literal["silent", "shadow"] = "silent" if self.guess is None else "shadow"
        if self.guess is None:
            notes |= {"outcome": "none", "reason": self._silence or "too_slow"}
        notes |= {"tokens": self._guess_tokens, "wasted_tokens": self._guess_tokens}
        notes |= {"started_at": self._started_at, "ended_at": datetime.now(UTC)}
        self._terms.ledger.observe(Observation(run=self.run, mode=mode, **notes))

    async def _work(self, parent: Attempt | None) -> None:
        terms = self._terms
        try:
            if parent is not None:
                await uninterrupted(in_thread(self._build_on, parent))
            self.is_detached.set()
            if self.guess is None:
                assert terms.predictor is not None
                self.guess, self._silence, self._guess_tokens = await terms.predictor.predict(
                    self.conversation
                )
            if self.guess is not None and not (terms.predictor and terms.predictor.shadow):
                await self._run_ahead()
        except Exception as error:
            logging.getLogger("specledger").warning("running ahead failed: %r", error)
            self._silence, self.boundary = "error", None
        finally:
            self.is_detached.set()

    def _build_on(self, parent: Attempt) -> None:
        if self._terms.workspace is None:
            return
        self.sandbox = self._terms.workspace.open_sandbox(self._terms.ledger.home.path)
        self._resources.push_async_callback(in_thread, self.sandbox.close)
        if parent.sandbox is not None:
            self.sandbox.build_on(parent.sandbox)

    async def _run_ahead(self) -> None:
        terms = self._terms
        speculation = Speculation(
            terms.ledger,
            run=self.run,
            principal=terms.principal,
            ttl=terms.ttl,
            checks=terms.checks,
        )
        await self._resources.enter_async_context(speculation)
        branch = speculation.branch("ahead", self._in_branch)
        branch.spend(tokens=self._guess_tokens)
        self._speculation = speculation
        await branch.ready()
        if branch.error is not None and (branch.steps or self._has_begun):
            raise branch.error

    async def _in_branch(self, branch: Branch) -> None:
        branch.may_wait = False
        if self._terms.workspace is not None:
            await self._in_workspace(branch, self._terms.workspace)
        elif _may_read_early(branch, self.run):
            async with asyncio.timeout(self._ttl.total_seconds()):
                self.boundary = await self._take_turns(branch, None)

    async def _in_workspace(self, branch: Branch, workspace: Workspace) -> None:
        """Run the model's turns under a ticket of their own, whose result is the boundary."""
        files = branch.sandbox(workspace)
        files.sandbox = self.sandbox

        async def take_turns(_: object = None) -> dict[str, str]:
            return (await self._take_turns(branch, files))._asdict()

        boundary = await branch.perform(
            Work(
                tool=workspace,
                input=self.guess,
                early=take_turns,
                normally=take_turns,
                is_screened=False,
                is_counted=False,
            )
        )
        self.not_kept = await files.not_kept()
        self.sandbox, self.boundary = files.sandbox, Boundary(**boundary)

    async def _take_turns(self, branch: Branch, files: Files | None) -> Boundary:
        assert self.guess is not None
        terms, self._has_begun = self._terms, True
        messages = self.conversation.continued_with(self.guess)
        actions = Actions(branch, files, terms.may_edit, messages)
        start, turns = len(messages), 0
        while actions.boundary is None:
            with suppress(Stopped, NoWorkspace):
                try:
                    await terms.step(actions, messages)
                except BaseExceptionGroup:  # From the step's own task group.
                    if actions.boundary is None:
                        raise
            turns += 1
            if self._has_finished(messages[start:]):
                actions.stop_at("complete", "")
            elif turns >= terms.max_turns:
                actions.stop_at("limit", f"{turns} turns")
            elif len(messages) - start >= terms.max_messages:
                actions.stop_at("limit", f"{len(messages) - start} messages")
        await actions.undo_untold()
        self.messages = cleaned(messages[start:], [at - start for at in actions.edits])
        return actions.boundary

    def _has_finished(self, messages: list[Message]) -> bool:
        try:
            return is_final(messages)
        except BadInput as error:
            self._unknown_shape = error
            raise


def _may_read_early(branch: Branch, run: str) -> bool:
    """With no workspace, any read that the policy lets this run make early permits the turns."""
    issuer = branch.issuer
    return not issuer.recorder.is_offline and any(
        entry.tool_class in READ_CLASSES and in_rollout(run, entry)
        for entry in issuer.policy.values()
    )
