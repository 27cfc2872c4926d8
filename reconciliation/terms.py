"""What a reconciliation is told: a source's settings, and the terms of one run."""

from datetime import datetime, timedelta

import msgspec

from ledger.inputs.moments import parse_duration
from ledger.settings import DownstreamSettings, Settings
from reconciliation.statements.mapping import StatementMapping, mapping_of

DEFAULT_SOURCE = "statement"
_USUAL_LAG = "1d"


class Source(msgspec.Struct, frozen=True):
    name: str
    # None for a plain statement, which answers for every tool.
    downstream: DownstreamSettings | None
    mapping: StatementMapping
    # The tools of all the downstreams.
    bound_tools: list[str]

    @classmethod
    def named(cls, name: str | None, settings: Settings) -> Source:
        downstream = None if name is None else settings.downstream(name)
        name = name or DEFAULT_SOURCE
        mapping = mapping_of(name, downstream.statement if downstream else {})
        bound = [tool for each in settings.downstreams.values() for tool in each.tools]
        return cls(name, downstream, mapping, bound)

    @property
    def has_short_ids(self) -> bool:
        return self.downstream is not None and self.downstream.short_ids

    def lag(self, grace: timedelta) -> timedelta:
        """Files that are given one by one, with their windows, get only the grace period."""
        stated = (self.downstream and self.downstream.lag) or self.mapping.lag
        if stated is None and self.mapping.files is None:
            return grace
        return max(parse_duration(stated or _USUAL_LAG), grace)


class Terms(msgspec.Struct, frozen=True):
    """What is recorded of a run, so that it can be repeated."""

    source: str
    taken_at: datetime
    grace: timedelta
    since: datetime | None = None
    until: datetime | None = None
    zone: str = "UTC"
    complete: bool = False
    # The tools that the source answers for. Empty means all.
    tools: list[str] = []
    # Set for a journal.
    lag: timedelta | None = None
    # Whether the downstream itself is asked for its list.
    live: bool = False

    @property
    def cutoff(self) -> datetime:
        """What changed here after this is in flight."""
        return min(self.until or self.taken_at, self.taken_at) - self.grace

    @property
    def waits(self) -> bool:
        """Whether rows that agree only in part are given until the lag has passed."""
        return self.lag is not None and self.lag > self.grace
