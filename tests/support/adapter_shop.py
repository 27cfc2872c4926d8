"""A shop for the adapters' tests. The user names themselves, and their record names an order."""

import asyncio
import threading
from collections import defaultdict
from itertools import count

from scenario import rows
from speculation import speculating
from speculation.adapters import hosted

EVIDENCE = {"test": "it only reads"}
OPEN_TICKETS = "SELECT count(*) FROM tickets WHERE state NOT IN ('PROMOTED', 'DISCARDED')"
_numbers = count(100)


def new_user():
    return f"user_{next(_numbers)}"


def order_of(user):
    return f"#W{user.removeprefix('user_')}7"


def reads_of(user):
    """A script has the model's calls, one a turn."""
    return [("get_user", {"user_id": user}), ("get_order", {"order_id": order_of(user)})]


class Shop:
    def __init__(self, ledger):
        self.ledger = ledger
        # Each is (tool, argument).
        self.guessed, self.called = [], []
        self.cancelled = set()
        # The tools whose guess the model waits for, in place of thinking.
        self.awaited = ()
        self._started = defaultdict(threading.Event)

    def get_user(self, user):
        self._note("get_user", user)
        return {"orders": [order_of(user)]}

    def get_order(self, order):
        status = "cancelled" if order in self.cancelled else "open"
        self._note("get_order", order)
        return {"status": status}

    def cancel(self, order):
        self.cancelled.add(order)
        self._note("cancel", order)
        return "done"

    def think(self, tool, arguments):
        if tool in self.awaited:
            self.wait_for_guess(tool, *arguments.values())

    async def athink(self, tool, arguments):
        await asyncio.to_thread(self.think, tool, arguments)

    def wait_for_guess(self, tool, argument):
        assert self._started[tool, argument].wait(10), f"{tool} was not guessed"

    def forget_guesses(self):
        self.guessed.clear()
        self._started.clear()

    def train(self, converse, tools):
        """Learn in shadow, and then allow the tools."""
        for _ in range(5):
            converse(new_user())
        assert not self.guessed
        self.ledger.publish_policy([tool.policy(EVIDENCE) for tool in tools])
        self.called.clear()
        self.awaited = ("get_user", "get_order")

    def rows(self, query):
        hosted.close_all()  # A conversation's session outlasts its run.
        return rows(self.ledger.home.path, query)

    def _note(self, tool, argument):
        (self.guessed if speculating() else self.called).append((tool, argument))
        if speculating():
            self._started[tool, argument].set()
