"""The currencies of ISO 4217."""

from functools import cache

lazy from iso4217 import Currency


@cache
def currency_digits() -> dict[str, int | None]:
    """Each code's digits of minor units. Gold and the like have none."""
    return {currency.code: currency.exponent for currency in Currency}
