"""The rules: `(state, command, now)` gives events, or raises a refusal. No I/O and no clock.

A rule is a generator. Its guards all come before its first event, which is the command's main
one: the result is made from that event alone. The writer folds each event into the state before
it asks for the next, so later events see the totals that earlier ones left.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ledger.model import commands as c
from ledger.model.events import Event
from ledger.model.instants import Instant
from ledger.rules import (
    breaks,
    candidates,
    direct,
    effects,
    erasure,
    holds,
    observations,
    policy,
    promotion,
    recovery,
    statements,
    undos,
)
from ledger.state.view import State

RULES: dict[type[c.Command], Callable[[State, Any, Instant], Iterator[Event]]] = {
    c.PublishPolicy: policy.publish_policy,
    c.ReportViolation: policy.report_violation,
    c.SetPlan: candidates.set_plan,
    c.SetVersions: candidates.set_versions,
    c.IssueTicket: candidates.issue,
    c.IssueHold: candidates.issue,
    c.Advance: candidates.advance,
    c.Discard: candidates.discard,
    c.Decide: promotion.decide,
    c.Promote: promotion.promote,
    c.StartCall: direct.start_call,
    c.EndCall: direct.end_call,
    c.IssueDirectHold: direct.issue_direct_hold,
    c.TakeHold: direct.take_hold,
    c.RecordPlacement: holds.record_placement,
    c.ReleaseHold: holds.release_hold,
    c.ConfirmRelease: holds.confirm_release,
    c.Expire: holds.expire,
    c.ResetClock: holds.reset_clock,
    c.ClaimEffect: effects.claim_effect,
    c.RecordEffect: effects.record_effect,
    c.ResumeEffect: effects.resume_effect,
    c.RecordPending: effects.record_pending,
    c.ReverseEffect: effects.reverse_effect,
    c.Compensate: undos.compensate,
    c.CompensateBreak: undos.compensate,
    c.ProposeUndos: undos.propose_undos,
    c.ApproveUndos: undos.approve_undos,
    c.RejectUndos: undos.reject_undos,
    c.Erase: erasure.erase,
    c.RecordObservations: observations.record_observations,
    c.RecordTrace: observations.record_trace,
    c.RecordGate: observations.record_gate,
    c.RecordRestore: recovery.record_restore,
    c.SettleFinding: recovery.settle_finding,
    c.RotateKey: recovery.rotate_key,
    c.RecordReconciliation: statements.record_reconciliation,
    c.RecordStatement: statements.record_statement,
    c.VoidReconciliation: statements.void_reconciliation,
    c.EraseStatements: statements.erase_statements,
    c.ReportBreak: breaks.report_break,
    c.CloseBreak: breaks.close_break,
    c.AcceptBreak: breaks.accept_break,
    c.RecordJob: breaks.record_job,
}
