"""What follows the loss of a store or of a key."""

from collections.abc import Iterator
from operator import attrgetter

from ledger.errors import Code, Refusal
from ledger.model.commands import RecordRestore, RotateKey, SettleFinding
from ledger.model.events import EffectWithheld, Event, FindingSettled, KeyRotated, LedgerRestored
from ledger.model.instants import Instant
from ledger.rules.endings import discard_live
from ledger.state.view import State


def record_restore(state: State, command: RecordRestore, now: Instant) -> Iterator[Event]:
    """Stop all open work: a lost tail may have promoted a rival, or sent or withheld an effect."""
    yield LedgerRestored(command.source)
    yield from discard_live(state.live_tickets(), command.op)
    effects = state.effects.marked(lambda e: e.state != "withheld" and not e.imported)
    for effect in sorted(effects, key=attrgetter("position")):
        yield EffectWithheld(effect.id)


def settle_finding(state: State, command: SettleFinding, now: Instant) -> Iterator[Event]:
    if state.upsets.get(command.receipt) is None:
        raise Refusal(
            Code.NOT_FOUND, f"{command.receipt} is no restore, reset of the clock or late hold"
        )

    yield FindingSettled(command.receipt, command.reason)


def rotate_key(state: State, command: RotateKey, now: Instant) -> Iterator[Event]:
    name = command.verifier_key.partition("+")[0]
    if name != f"specledger/{state.head.ledger_id}":
        raise Refusal(Code.NOT_FOUND, f"the key is for {name}, which is not this log")

    yield KeyRotated(command.verifier_key, command.reason)
