"""A test message, which changes nothing that the sender remembers."""

import threading

import msgspec

from ledger.errors import SpecledgerError
from ledger.home import Home
from ledger.reads import inspection, questions
from ledgerd.alerts import receivers
from ledgerd.alerts.message import trial_message
from ledgerd.alerts.sender import settings_to_send


def send_trial(home: Home) -> dict[receivers.Name, SpecledgerError | None]:
    """Return each receiver's error, or None where it took the message."""
    settings = settings_to_send(home)
    message = trial_message(inspection.inspect(home, questions.ledger_id), str(home.path))
    outcomes: dict[receivers.Name, SpecledgerError | None] = {}
    for name in receivers.names_in(settings):
        try:
            receiver = receivers.receiver(name, settings, home, threading.Event())
            receiver.send(message.id, msgspec.json.encode(message))
            outcomes[name] = None
        except SpecledgerError as error:
            outcomes[name] = error
    return outcomes
