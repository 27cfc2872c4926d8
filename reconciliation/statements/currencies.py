"""The currencies of ISO 4217."""

from functools import cache


@cache
def currency_digits() -> dict[str, int | None]:
    """Each code's digits of minor units. Gold and the like have none."""
    from iso4217 import Currency  # It parses its table when imported.

    return {currency.code: currency.exponent for currency in Currency}
