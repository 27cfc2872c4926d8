"""`HoldTool`: a branch can place a hold, and only a promotion can take it up."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from ledger.delivery.link import Link, guarantees_of
from ledger.downstream import Downstream, Entry
from ledger.errors import BadInput
from ledger.home import Home
from ledger.inputs.moments import Duration
from ledger.settings import load_settings
from speculation.commits import link_to
from speculation.exact import exact_json
from speculation.placing import Placement
from speculation.tools import Tool, Work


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
        home: Home | str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> dict[str, Any]:
        """`limits` gives each unit's `max_amount` and `max_outstanding`.

        The rest of `hold` is what the downstream declares. One that is named is found in `home`.
        """
        declared = guarantees_of(self._downstream)
        if home is not None:
            declared = self._link(home if isinstance(home, Home) else Home(home)).guarantees
        hold = {**declared.for_policy(), "limits": dict(limits or {})}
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
        arguments: Mapping[str, Any] | None,
        on_pending: Callable[[Entry], Any] | None,
    ) -> Work:
        resource, link = self._resource(item), self._link(home)
        if not (isinstance(resource, str) and resource and isinstance(unit, str) and unit):
            raise BadInput(f"{self.name} needs a unit, and an item that is a name or has an `id`")
        if type(amount) is not int or not 0 < amount < 2**63:
            raise BadInput(f"an amount is a whole number of minor units, from 1, not {amount!r}")
        placement = Placement(
            link=link,
            commits_with=self.commits_with,
            resource=resource,
            amount=amount,
            unit=unit,
            arguments=_plain(arguments, "`arguments`", self.name),
            on_pending=on_pending,
        )
        return Work(
            tool=self,
            input=placement.terms(),
            early=lambda grant: placement.place(*grant),
            normally=None,
            intent=_plain(then, "`then`", self.commits_with),
            link=link,
            hold=placement,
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


def _plain(given: Mapping[str, Any] | None, what: str, tool: str) -> dict[str, Any] | None:
    if not (given is None or isinstance(given, Mapping)):
        raise BadInput(f"{what} is a dict of the arguments of {tool}")
    return None if given is None else exact_json(given, what)
