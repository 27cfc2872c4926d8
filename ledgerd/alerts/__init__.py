"""Telling someone what needs a person.

The sender is slow to import, so these functions import it only where alerts are on.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from ledger.complaints import Complaints
from ledger.errors import SpecledgerError
from ledger.home import Home
from ledger.settings import load_settings
lazy from ledgerd.alerts.sender import Sender


def send_due(home: Home) -> None:
    """Send what is due, unless alerts are off or another process sends them. It only warns."""
    with sending_afterwards(home, threading.Event()):
        pass


@contextmanager
def sending_afterwards(home: Home, stop: threading.Event) -> Iterator[None]:
    """`send_due` after the block. Jobs that run within it leave the sending to us."""
    with ExitStack() as resources:
        sender = None
        with _only_warning():
            if load_settings(home).alerts.is_on:
                sender = resources.enter_context(closing(Sender(home, stop)))
                sender.try_take_turn()
        yield
        with _only_warning():
            if sender is not None and not stop.is_set() and sender.try_take_turn():
                sender.send_due()


def keep_sending(home: Home, stop: threading.Event, complaints: Complaints) -> None:
    """The body of a worker's or a server's loop."""
    with closing(Sender(home, stop)) as sender:
        complaints.note(None)
        sender.keep_sending()


@contextmanager
def _only_warning() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = str(error) if isinstance(error, SpecledgerError) else repr(error)
        logging.getLogger("specledger").warning("alerts were not sent: %s", reason)
