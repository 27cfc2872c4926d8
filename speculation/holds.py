"""`HoldTool`: a branch can place a hold, and only a promotion can take it up."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from ledger.delivery.link import Link
from ledger.downstream import DIRECT_PREFIX, Call, Downstream, Entry, Hold, Refused
from ledger.errors import BadInput
from ledger.home import Home
from ledger.inputs.moments import Duration
from ledger.model.ids import new_id
from ledger.settings import load_settings
from speculation.commits import link_to
from speculation.running import in_thread
from speculation.tools import Grant, Tool, Work
from speculation.values import as_json


class HoldTool(Tool):
    """A tool that places holds with a downstream.

    `downstream` is an object, or the name of a downstream in the home's settings. `resource` gives
    the name of what an item holds. That name is in the log for ever.
    """

    kind = "hold"
    classes = ("BOUNDED_HOLD",)

    def __init__(
        self,
        name: str,
        downstream: Downstream | str,
        *,
        commits_with: str | None = None,
        resource: Callable[[Any], str] = lambda item: getattr(item, "id", item),
        descriptor: object = None,
        timeout: Duration = timedelta(seconds=10),
    ) -> None:
        self.commits_with = commits_with or name
        super().__init__(name, {"commits_with": self.commits_with, "terms": descriptor})
        self._resource, self._downstream, self._timeout = resource, downstream, timeout
        self._links: dict[object, Link] = {}

    def policy(
        self,
        evidence: Mapping[str, str] | Sequence[Mapping[str, str]],
        *,
        limits: Mapping[str, Mapping[str, int]] | None = None,
        **fields: Any,
    ) -> dict[str, Any]:
        """`limits` gives each unit's `max_amount` and `max_outstanding`."""
        flags = dict.fromkeys(("auto_expiry", "query_by_id", "idempotent_release"), True)
        hold = {**flags, "limits": dict(limits or {})}
        return super().policy(
            evidence, **{"commits_with": self.commits_with, "hold": hold, **fields}
        )

    def hold_work(
        self,
        home: Home | None,
        item: object,
        amount: int,
        unit: str,
        then: Mapping[str, Any] | None,
        ttl_ms: int,
    ) -> Work:
        resource, link = self._resource(item), self._link(home)
        if not (isinstance(resource, str) and resource and isinstance(unit, str) and unit):
            raise BadInput(f"{self.name} needs a unit, and an item that is a name or has an `id`")
        if type(amount) is not int or not 0 < amount < 2**63:
            raise BadInput(f"an amount is a whole number of minor units, from 1, not {amount!r}")
        if not (then is None or isinstance(then, Mapping)):
            raise BadInput(f"`then` is a dict of the arguments of {self.commits_with}")
        intent = None if then is None else as_json(dict(then), "`then`")

        def place(grant: Grant) -> Entry:
            entry = link.place(Hold(grant.id, resource, amount, unit, grant.expires_at))
            if entry.state != "held":
                raise Refused(f"{link.name} says that the hold is {entry.state}")
            return entry

        def take() -> Entry | None:
            id = new_id(DIRECT_PREFIX.removesuffix("-"))
            place(Grant(id, datetime.now(UTC) + timedelta(milliseconds=ttl_ms)))
            call = Call(f"{id}-taken", self.commits_with, intent, id, amount=amount, unit=unit)
            try:
                return link.send(call, lambda: True)
            except Refused:
                link.release(id)
                raise

        hold = {"resource": resource, "amount": amount, "unit": unit}
        return Work(
            tool=self,
            input=hold,
            early=lambda grant: in_thread(place, grant),
            normally=lambda: in_thread(take),
            intent=intent,
            link=link,
            hold=hold,
        )

    def _link(self, home: Home | None) -> Link:
        name = self._downstream
        key = home.path if home is not None and isinstance(name, str) else None
        if key not in self._links:
            if not isinstance(name, str):
                self._links[key] = link_to(self.name, name, self._timeout)
            elif home is None:
                raise BadInput(
                    f"the downstream {name} is in a home's settings, and there is no ledger"
                )
            else:
                self._links[key] = Link.configured(name, load_settings(home).downstream(name), home)
        return self._links[key]
