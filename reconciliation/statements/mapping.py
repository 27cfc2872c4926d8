"""How a source's files are read: `[downstreams.NAME.statement]` in the settings."""

import re
import tomllib
from importlib.resources import files
from typing import Annotated, Any, Literal

import msgspec

from ledger.errors import BadInput
from ledger.inputs.moments import parse_duration
from ledger.settings import time_zone

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_Scale = Annotated[int, msgspec.Meta(ge=0, le=18)]
_Offset = Annotated[str, msgspec.Meta(pattern=r"^[+-](0[0-9]|1[0-4]):[0-5][0-9]$")]

PRESETS = ("adyen", "camt053", "paypal", "stripe")


class StatementColumns(msgspec.Struct, forbid_unknown_fields=True):
    """Each is a header, or several."""

    id: str | list[str] = "id"
    state: str | list[str] = "state"
    amount: str | list[str] = "amount"
    unit: str | list[str] = "unit"
    time: str | list[str] = []
    zone: str | list[str] = []
    kind: str | list[str] = []
    direction: str | list[str] = []
    ref: str | list[str] = []
    row_id: str | list[str] = []
    # For a fee, a payout or another such row whose `amount` is blank.
    other_amount: str | list[str] = []
    other_unit: str | list[str] = []
    # For a payment that was converted: what the customer paid.
    original_amount: str | list[str] = []
    original_unit: str | list[str] = []


class StateWords(msgspec.Struct, forbid_unknown_fields=True):
    held: list[str] = msgspec.field(default_factory=lambda: ["held"])
    applied: list[str] = msgspec.field(default_factory=lambda: ["applied"])
    released: list[str] = msgspec.field(default_factory=lambda: ["released"])
    ignored: list[str] = []


class KindWords(msgspec.Struct, forbid_unknown_fields=True):
    charge: list[str] = msgspec.field(default_factory=lambda: ["charge"])
    refund: list[str] = msgspec.field(default_factory=lambda: ["refund"])
    refund_failed: list[str] = msgspec.field(default_factory=lambda: ["refund_failed"])
    capture_reversal: list[str] = msgspec.field(default_factory=lambda: ["capture_reversal"])
    chargeback: list[str] = msgspec.field(default_factory=lambda: ["chargeback"])
    chargeback_won: list[str] = msgspec.field(default_factory=lambda: ["chargeback_won"])
    fee: list[str] = msgspec.field(default_factory=lambda: ["fee"])
    payout: list[str] = msgspec.field(default_factory=lambda: ["payout"])
    other: list[str] = msgspec.field(default_factory=lambda: ["other"])


class DirectionWords(msgspec.Struct, forbid_unknown_fields=True):
    credit: list[str] = msgspec.field(default_factory=lambda: ["credit", "crdt", "cr", "c"])
    debit: list[str] = msgspec.field(default_factory=lambda: ["debit", "dbit", "dr", "d"])


class StatementMapping(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal["camt053", "paypal"] | None = None
    columns: StatementColumns = msgspec.field(default_factory=StatementColumns)
    states: StateWords = msgspec.field(default_factory=StateWords)
    kinds: KindWords = msgspec.field(default_factory=KindWords)
    directions: DirectionWords = msgspec.field(default_factory=DirectionWords)
    # Headers that a file may lack.
    optional: list[str] = []
    # For a header, those that serve in a file without it.
    aliases: dict[str, list[str]] = {}
    # The row filter: for a header, the words of the rows to read.
    only: dict[str, Annotated[list[str], msgspec.Meta(min_length=1)]] = {}
    id_pattern: str | None = None
    state: Literal["held", "applied", "released"] | None = None
    unit: str | None = None
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    scale: _Scale = 0
    scales: dict[str, _Scale] = {}
    # Refuse a unit that is neither in ISO 4217 nor in `scales`.
    currencies_only: bool = False
    negate: bool = False
    date_format: str | None = None
    zone: str | None = None
    abbreviations: dict[str, _Offset] = {}
    skip_rows_without_id: bool = False
    # By default, a statement whose rows have times is a journal.
    journal: bool | None = None
    # A glob, from the home.
    files: str | None = None
    lag: str | None = None
    # A file with this header is a payout's, and covers only the days of its charges.
    payout_column: str | None = None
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
        if self.id_pattern is not None:
            _check_pattern(self.id_pattern)
        if not (self.columns.id or self.columns.ref):
            raise ValueError("rows need `columns.id` or `columns.ref`")
        if self.kinds != KindWords() and not self.columns.kind:
            raise ValueError("`kinds` needs `columns.kind`")
        for setting in ("states", "kinds", "directions"):
            _check_words(setting, getattr(self, setting))

    @property
    def is_journal(self) -> bool:
        return bool(self.columns.time) if self.journal is None else self.journal


def mapping_of(source: str, stated: dict[str, Any]) -> StatementMapping:
    try:
        return msgspec.convert(_over_preset(stated), StatementMapping)
    except (msgspec.ValidationError, BadInput) as error:
        raise BadInput(
            f"[downstreams.{source}.statement]: {str(error).replace('`$.', '`')}"
        ) from None


def preset_text(name: object) -> str:
    if name not in PRESETS:
        raise BadInput(f"there is no preset {name!r}: use one of {', '.join(PRESETS)}")
    return files("reconciliation").joinpath(f"presets/{name}.toml").read_text(encoding="utf-8")


def words_of(table: msgspec.Struct) -> dict[str, list[str]]:
    """Each meaning's words, as cells are compared with them."""
    return {
        meaning: [word.strip().lower() for word in words]
        for meaning, words in msgspec.structs.asdict(table).items()
    }


def _over_preset(stated: dict[str, Any]) -> dict[str, Any]:
    if "preset" not in stated:
        return stated
    merged = tomllib.loads(preset_text(stated["preset"]))
    for key, value in stated.items():
        are_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if are_tables else value
    del merged["preset"]
    return merged


def _check_words(setting: str, table: msgspec.Struct) -> None:
    words = [word for given in words_of(table).values() for word in set(given)]
    if repeated := [word for word in words if words.count(word) > 1]:
        raise ValueError(f"the {setting[:-1]} word {repeated[0]!r} has two meanings in `{setting}`")


def _check_pattern(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"`id_pattern` is not a regular expression: {error}") from None
    if groups > 1:
        raise ValueError("`id_pattern` may have one group, the id: write the others as (?:...)")
