"""How long an HTTP answer asks its caller to wait."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
lazy from email.utils import parsedate_to_datetime

# A mistaken header must not stop our calls for a day.
PAUSE_SECONDS_MAX = 300


def pause_asked(headers: Mapping[str, str]) -> float | None:
    """The seconds that `Retry-After` asks for, or None if it is absent or malformed."""
    asked = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return min(float(asked), PAUSE_SECONDS_MAX)
    if (until := _moment(asked)) is None:
        return None
    # The date is by the server's clock, which may differ from ours.
    now = _moment(headers.get("Date", "")) or datetime.now(UTC)
    return min(max((until - now).total_seconds(), 0), PAUSE_SECONDS_MAX)


def _moment(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)
