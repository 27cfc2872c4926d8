"""The SQL that reads a row's time, as its mapping says that it is written."""

import re
from collections import defaultdict
from datetime import datetime

from ledger.errors import BadInput
from ledger.settings import time_zone
from projections.database import literal
from reconciliation.statements.mapping import StatementMapping

_ZONE_WORD = r"[A-Za-z][A-Za-z_/-]*(?:[+-]\d+(?::\d+)?)?"


def time_steps(
    mapping: StatementMapping, *, is_in_utc: bool, has_zone_column: bool
) -> list[dict[str, str]]:
    """From `time_cell`, `zone_cell` and `is_date_cell` to `at`."""
    zone = "UTC" if is_in_utc else mapping.zone
    parts, clock = "iso_parts(time_cell)", "try_cast(time_parts.clock AS TIMESTAMP)"
    if date_format := mapping.date_format:
        if not (zone or has_zone_column or "%z" in date_format.lower()):
            raise BadInput("`date_format` has no offset, so set `zone`")
        own_parts, own_clock = _by_format(date_format)
        parts = f"if(is_date_cell, {parts}, {own_parts})"
        clock = f"if(is_date_cell, {clock}, {own_clock})"
    cases = [f"WHEN zone_word IS NULL THEN {_in_zone(zone)}"]
    for word, moment in _abbreviations(mapping).items():
        cases.append(f"WHEN abbreviation = {literal(word)} THEN {moment}")
    return [
        {"time_parts": parts},
        {"clock": clock, "zone_word": "coalesce(nullif(time_parts.zone, ''), zone_cell)"},
        {"abbreviation": "upper(zone_word)"},
        {'"at"': f"CASE {' '.join(cases)} ELSE in_stated_zone(clock, zone_word) END"},
    ]


def _by_format(date_format: str) -> tuple[str, str]:
    """`%Z` is taken out, because DuckDB would guess its meaning: BST as Bangladesh's time."""
    before, has_word, after = date_format.partition("%Z")
    parts = "{'clock': time_cell, 'zone': ''}"
    if has_word:
        date_format = before.rstrip() + after
        rest = r"\S+".join(map(re.escape, re.split(r"%-?.", after)))
        parts = f"parts_around_zone(time_cell, {literal(rf'^(.*?) *({_ZONE_WORD})({rest})$')})"
    if "%z" in date_format:  # The offset is applied by strptime, which gives the clock in UTC.
        parts = f"struct_update({parts}, zone := 'Z')"
    return parts, f"try(try_strptime(time_parts.clock, {literal(date_format)})::TIMESTAMP)"


def _in_zone(zone: str | None) -> str:
    if zone is None:
        return "NULL::TIMESTAMPTZ"
    return "at_offset(clock, 0)" if zone == "UTC" else f"try(timezone({literal(zone)}, clock))"


def _abbreviations(mapping: StatementMapping) -> dict[str, str]:
    moments = dict.fromkeys(("Z", "UTC", "GMT"), _in_zone("UTC"))
    for word, offsets in _offsets_used(mapping.zone or "UTC").items():
        # One whose offset has changed over the years is left to the zone's own rules.
        is_fixed = len(offsets) == 1
        moments[word] = f"at_offset(clock, {min(offsets)})" if is_fixed else _in_zone(mapping.zone)
    for word, offset in mapping.abbreviations.items():
        seconds = datetime.strptime(offset, "%z").utcoffset()
        assert seconds is not None
        moments[word.upper()] = f"at_offset(clock, {int(seconds.total_seconds())})"
    return moments


def _offsets_used(name: str) -> dict[str, set[int]]:
    zone, used = time_zone(name), defaultdict(set)
    for year in range(1970, 2038):
        for month in (1, 7):
            day = datetime(year, month, 15, tzinfo=zone)
            word, offset = day.tzname() or "", day.utcoffset()
            if word.isalpha() and offset is not None:
                used[word.upper()].add(int(offset.total_seconds()))
    return used
