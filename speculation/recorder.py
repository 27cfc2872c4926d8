"""One speculation's commands, in order, and in as few commits as they can go."""

import asyncio
import logging
from typing import Any

from ledger import Ledger
from ledger.errors import Code
from ledger.model.ids import new_id
from ledger.model.results import Result
from speculation.running import Background

Command = dict[str, Any]

_PATIENT_TRIES = 2


def command(op: str, **fields: Any) -> Command:
    return {"op": op, "id": new_id(op), **fields}


def advance(ticket: str, to: str, **fields: Any) -> Command:
    """Each of our tickets has a step of its own, and so is generation 1."""
    return command("advance", ticket=ticket, generation=1, to=to, **fields)


class Recorder:
    """Sends a speculation's commands. `is_offline` is set once the ledger fails to answer."""

    def __init__(self, ledger: Ledger | None, patience_seconds: float) -> None:
        self.is_offline = ledger is None
        self._ledger = ledger
        self.patience_seconds = patience_seconds
        self._unsent: list[Command] = []
        self._unanswered: dict[str, Command] = {}
        self._flushes = Background()

    def defer(self, *commands: Command) -> None:
        """Queue the commands, to be sent with the next command that someone waits for."""
        self._unsent += commands

    async def send(self, *commands: Command) -> list[Result] | None:
        """Send the commands, and return None if the ledger does not answer in time.

        They may take effect all the same.
        """
        try:
            results = await asyncio.wait_for(self._submit(commands), self.patience_seconds)
            fault = _fault_in(results)
        except TimeoutError:
            fault = f"it did not answer in {self.patience_seconds:g} s"
        if fault is not None:
            self.go_offline(fault)
        return results[len(results) - len(commands) :] if fault is None else None

    def send_behind(self, *commands: Command) -> None:
        """Send the commands after those that are under way, and do not wait for them."""
        self._submit(commands).add_done_callback(lambda sent: sent.cancelled() or sent.exception())

    def flush_soon(self) -> None:
        """Send what is deferred, unless another command takes it along first."""
        if self._unsent and not self.is_offline:
            self._flushes.start(self._send_deferred())

    async def flush(self) -> None:
        self.flush_soon()
        await self._flushes.finish()

    async def insist(self, *commands: Command) -> list[Result]:
        """Wait as long as the ledger takes, and try again under the same ids."""
        for _ in range(_PATIENT_TRIES):
            results = await self._submit(commands)
            if _fault_in(results) is None:
                break
            self.is_offline = True
        return results[-len(commands) :]

    def take_unrecorded(self, *ops: str) -> list[Command]:
        """Hand over the commands of these ops that are unsent, or have had no answer."""
        taken = [each for each in (*self._unanswered.values(), *self._unsent) if each["op"] in ops]
        self._unsent, self._unanswered = [], {}
        return taken

    def go_offline(self, fault: str) -> None:
        if not self.is_offline:
            logging.getLogger("specledger").warning(
                "not speculating, for want of the ledger: %s", fault
            )
        self.is_offline = True

    async def _send_deferred(self) -> None:
        if self._unsent:
            await self.send()

    def _submit(self, commands: tuple[Command, ...]) -> asyncio.Future[list[Result]]:
        new = {each["id"]: each for each in (*self._unsent, *commands)}
        self._unsent = []
        again = [each for id, each in self._unanswered.items() if self.is_offline and id not in new]
        self._unanswered |= new

        async def apply() -> list[Result]:
            assert self._ledger is not None
            results = await self._ledger.apply_many_async([*again, *new.values()])
            for result in results:
                if result.get("code") != Code.UNAVAILABLE:
                    self._unanswered.pop(result["id"], None)
            return results

        return asyncio.shield(apply())


def _fault_in(results: list[Result]) -> str | None:
    return next((r["message"] for r in results if r.get("code") == Code.UNAVAILABLE), None)
