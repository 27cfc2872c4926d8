"""The reference model: what every command goes through. It shares no code with the product."""

from assurance.simulation.ops import OPS
from assurance.simulation.records import Json, Refused, World

CLOCK_LAG_MAX = 5_000_000

_NEED_A_CLOCK = ("issue_ticket", "issue_hold", "promote")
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
        if command["op"] in _NEED_A_CLOCK and self.recorded_at - world.clock > CLOCK_LAG_MAX:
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
        for ticket in self.world.tickets.values():
            if ticket.expires_at <= self.world.now and (ticket.is_live or ticket.is_outstanding):
                if ticket.is_live:
                    ticket.state = "EXPIRED"
                if hold := ticket.hold:
                    hold.state, hold.receipt = "expired", f"{ticket.id}/expired"
                    hold.ask_for_release()
                self.recorded_at = self.world.now
                self._expired_since_command += 1

    def _replay(self, command: Json, first: Json, result: Json) -> Json:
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
