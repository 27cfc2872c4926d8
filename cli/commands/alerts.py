"""`specledger alerts`."""

import threading
from contextlib import closing

import typer

lazy from ledgerd.alerts.sender import Sender
lazy from ledgerd.alerts.trial import send_trial

from .. import output
from ..options import Json, home_of
from ..signals import end_tidily


def send(context: typer.Context, json: Json = False) -> None:
    """Send the alerts that are due. It is for cron: a worker or a server sends them by itself.

    Example: specledger alerts send
    """
    end_tidily()
    with closing(Sender(home_of(context), threading.Event())) as sender:
        has_turn = sender.try_take_turn()
        sent = sender.send_due() if has_turn else 0
    if json:
        output.print_json({"sent": sent, "left_to_another": not has_turn})
    elif has_turn:
        output.say(f"Sent {output.count(sent, 'message')}.")
    else:
        output.say("Another process, such as a worker, is sending this home's alerts.")


def test(context: typer.Context, json: Json = False) -> None:
    """Send a test message to each receiver.

    Example: specledger alerts test
    """
    end_tidily()
    errors = send_trial(home_of(context))
    if json:
        output.print_json(
            [{"receiver": name, "ok": not e, "error": e and str(e)} for name, e in errors.items()]
        )
    else:
        for name, error in errors.items():
            output.say(f"{name}: {f'NOT sent: {error}' if error else 'sent'}")
    raise typer.Exit(max(error.exit_status if error else 0 for error in errors.values()))
