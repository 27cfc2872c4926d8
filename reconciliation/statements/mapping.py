"""How a source's files are read: `[downstreams.NAME.statement]` in the settings."""

from typing import Annotated, Any, Literal

import msgspec

from ledger.errors import BadInput
from ledger.inputs.moments import parse_duration
from ledger.settings import time_zone

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_Scale = Annotated[int, msgspec.Meta(ge=0, le=18)]


class StatementColumns(msgspec.Struct, forbid_unknown_fields=True):
    """Each is a header, or several whose cells are joined."""

    id: str | list[str] = "id"
    state: str | list[str] = "state"
    amount: str | list[str] = "amount"
    unit: str | list[str] = "unit"
    time: str | list[str] = []


class StateWords(msgspec.Struct, forbid_unknown_fields=True):
    held: list[str] = msgspec.field(default_factory=lambda: ["held"])
    applied: list[str] = msgspec.field(default_factory=lambda: ["applied"])
    released: list[str] = msgspec.field(default_factory=lambda: ["released"])
    ignored: list[str] = []


class StatementMapping(msgspec.Struct, forbid_unknown_fields=True):
    columns: StatementColumns = msgspec.field(default_factory=StatementColumns)
    states: StateWords = msgspec.field(default_factory=StateWords)
    state: Literal["held", "applied", "released"] | None = None
    unit: str | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    scale: _Scale = 0
    scales: dict[str, _Scale] = {}
    negate: bool = False
    date_format: str | None = None
    zone: str | None = None
    skip_rows_without_id: bool = False
    # By default, a statement whose rows have times is a journal.
    journal: bool | None = None
    # A glob, from the home.
    files: str | None = None
    lag: str | None = None
    closed_days: list[Weekday] = []
    # Rows of these kinds are not the ledger's business unless they name one of its payments.
    skip_unmatched: list[Literal["charge", "refund", "chargeback"]] = []

    def __post_init__(self) -> None:
        if self.decimal is None and (self.scale or self.scales):
            raise ValueError('a scale needs `decimal`, which is "." or ","')
        if self.is_journal and not self.columns.time:
            raise ValueError("a journal needs `columns.time`")
        if self.files is not None and not self.is_journal:
            raise ValueError("`files` is for a journal, which needs `columns.time` or a `preset`")
        if self.lag is not None:
            parse_duration(self.lag)
        if self.zone is not None:
            time_zone(self.zone)
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(f"there is no encoding {self.encoding!r}") from None
        lists = msgspec.structs.astuple(self.states)
        words = [word for given in lists for word in {word.strip().lower() for word in given}]
        if repeated := [word for word in words if words.count(word) > 1]:
            raise ValueError(f"the state word {repeated[0]!r} has two meanings in `states`")

    @property
    def is_journal(self) -> bool:
        return bool(self.columns.time) if self.journal is None else self.journal


def mapping_of(source: str, stated: dict[str, Any]) -> StatementMapping:
    try:
        return msgspec.convert(stated, StatementMapping)
    except msgspec.ValidationError as error:
        raise BadInput(
            f"[downstreams.{source}.statement]: {str(error).replace('`$.', '`')}"
        ) from None
