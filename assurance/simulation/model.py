"""The reference model: what every command goes through. It shares no code with the product."""

from assurance.simulation.ops import OPS
from assurance.simulation.records import Json, Refused, World

CLOCK_LAG_MAX = 5_000_000

_NEED_A_CLOCK = ("issue_ticket", "issue_hold", "issue_direct_hold", "promote")
_LOST = ("DISCARDED", "EXPIRED")
_DEFAULTS = {"step": "main", "again": False}


class Model:
    """Set `world.clock` and `world.authorizer`, then apply well-formed commands."""

    def __init__(self, policy_generation: int = 0) -> None:
        self.world = World(policy_generation)
        self.recorded_at = 0
        self._expired_since_command = 0
        self._receipts: dict[str, tuple[Json, Json]] = {}

    def apply(self, command: Json) -> Json:
        world, id = self.world, command["id"]
        if id in self._receipts:
            return self._replay(command, *self._receipts[id])
        needs_clock = command["op"] in _NEED_A_CLOCK and "made_at" not in command
        if needs_clock and self.recorded_at - world.clock > CLOCK_LAG_MAX:
            return _refusal(id, "clock_behind")
        world.now = max(world.clock, self.recorded_at)
        self._expire()
        try:
            result = {"id": id, "ok": True, **(OPS[command["op"]](world, command) or {})}
        except Refused as refused:
            result = _refusal(id, refused.args[0])
        if command["op"] == "expire":
            result["expired"] = self._expired_since_command
        if result.get("code") != "unavailable":
            self.recorded_at, self._expired_since_command = world.now, 0
            self._receipts[id] = command, result
        return result

    def _expire(self) -> None:
        now = self.world.now
        for ticket in self.world.tickets.values():
            hold, times = ticket.hold, set()
            if ticket.is_live and ticket.expires_at <= now:
                ticket.state = "EXPIRED"
                times.add(ticket.expires_at)
            if hold and ticket.is_outstanding and hold.held_until <= now:
                hold.state, hold.receipt = "expired", f"{ticket.id}/expired"
                times.add(hold.held_until)
            if times:
                if hold:
                    hold.ask_for_release()
                self.recorded_at = now
                self._expired_since_command += len(times)

    def _replay(self, command: Json, first: Json, result: Json) -> Json:
        if "arguments" in first and "arguments" in command:
            is_gone = not result["ok"] or self.world.tickets[first["id"]].state in _LOST
            command = command | ({"arguments": first["arguments"]} if is_gone else {})
        if "intent" in first and "intent" in command:
            # A refusal keeps no body, and a ticket that loses has its body deleted.
            is_gone = not result["ok"] or self.world.tickets[first["ticket"]].state in _LOST
            if is_gone:
                command = command | {"intent": first["intent"]}
        if _DEFAULTS | command != _DEFAULTS | first:
            return _refusal(command["id"], "id_conflict")
        return result | {"replayed": True}


def _refusal(id: str, code: str) -> Json:
    return {"id": id, "ok": False, "code": code}
