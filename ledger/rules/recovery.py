"""What follows the loss of a store or of a key."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import RecordRestore, RotateKey, SettleFinding
from ledger.model.events import Event, FindingSettled, KeyRotated, LedgerRestored, Sweep
from ledger.model.instants import Instant
from ledger.rules.waves import sweep
from ledger.state.view import State


def record_restore(state: State, command: RecordRestore, now: Instant) -> Iterator[Event]:
    """Stop all open work: a lost tail may have promoted a rival, or sent or withheld an effect."""
    yield LedgerRestored(command.source)
    yield from sweep(state, command.op, Sweep("discard"), Sweep("withhold_all"))


def settle_finding(state: State, command: SettleFinding, now: Instant) -> Iterator[Event]:
    if state.upsets.get(command.receipt) is None and not state.is_failed_undo(command.receipt):
        raise Refusal(
            Code.NOT_FOUND,
            f"{command.receipt} is no restore, reset of the clock, late hold or failed undo",
        )

    yield FindingSettled(command.receipt, command.reason)


def rotate_key(state: State, command: RotateKey, now: Instant) -> Iterator[Event]:
    name = command.verifier_key.partition("+")[0]
    if name != f"specledger/{state.head.ledger_id}":
        raise Refusal(Code.NOT_FOUND, f"the key is for {name}, which is not this log")

    yield KeyRotated(command.verifier_key, command.reason)
