"""The routes through which a client's tool sessions share what they learn."""

import msgspec

from ledger.model.habits import Counts, HabitCounts, Stamp
from ledgerd.service import Service


class NoTerms(msgspec.Struct, forbid_unknown_fields=True):
    """So that a body that seems to name some habits does not delete them all."""


def habits(service: Service, since: Stamp = 0) -> HabitCounts:
    """What tool sessions have learned: the counts that changed after a stamp."""
    return service.ledger.habits.read(since)


def add_habits(service: Service, counts: Counts) -> None:
    service.ledger.habits.add(counts)


def forget_habits(service: Service, _: NoTerms) -> None:
    service.ledger.habits.forget()
