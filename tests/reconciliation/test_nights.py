"""Ten nights of each provider's files: each fault on the first night possible, and no other."""

from datetime import date

import pytest

from ledger.home import Home
from providers import WRITERS, Shop, kinds_and_ids, march
from reconciliation.reconcile import repeat
from scenario import audit_of

FOR_EVER = 11


def trade(shop):
    """Write ten days, and give each planted break with the nights on which it is open."""
    preset, planted = shop.preset, {}

    def plant(kind, id, found, closed=FOR_EVER):
        planted[kind, id] = range(found, closed)

    for day in range(1, 11):
        for hour, (unit, amount) in enumerate(
            {"EUR": 1_999, "JPY": 1_000, "KWD": 12_340}.items(), 7
        ):
            shop.pay(f"{unit}-{day}", march(day, f"{hour:02}:00"), amount + 10 * day, unit)
        shop.book(part := f"part-{day}", march(day, "09:30"), 10_000, taken=6_000)
        if preset == "stripe":
            shop.move("charge", part, march(day, "09:30"), 10_000)
            shop.move("capture_reversal", part, march(day, "09:31"), 4_000)
        else:
            shop.move("charge", part, march(day, "09:30"), 6_000)
        if day > 2:
            shop.refund(f"JPY-{day - 2}", march(day, "09:40"), 400, "JPY")
            shop.refund(f"JPY-{day - 1}", march(day, "09:41"), 400, "JPY")
        shop.lose(f"lost-{day}", march(day, "09:50"), 700)
        shop.move("fee", "", march(day, "20:00"), 35)
        shop.move("payout", "", march(day, "21:00"), 9_000 + day)

        noon = march(day, "12:00")
        match day:
            case 1:
                shop.book("absent", noon, 500)
                plant("missing_downstream", "p-absent/absent", 2)
            case 2:
                shop.pay("twice", noon, 5_000)
                shop.move("charge", "twice", march(3, "08:00"), 5_000)
                plant("duplicate", "twice", 3)
            case 3:
                shop.book("more", noon, 5_000)
                shop.move("charge", "more", noon, 5_100)
                plant("amount_mismatch", "more", 3)
                shop.undo("EUR-1", noon, 300)
                plant("undo_missing", "p-EUR-1/EUR-1/undo/1", 4)
            case 4:
                shop.book("less", noon, 5_000)
                shop.move("charge", "less", noon, 4_900)
                plant("amount_mismatch", "less", 5)  # Until then, the rest may yet be captured.
                shop.move("chargeback", "EUR-2", noon, 2_019)
                if preset != "camt053":  # A bank has no such entry.
                    shop.move("chargeback_won", "EUR-2", march(9, "12:00"), 2_019)
                plant("chargeback", "EUR-2", 4, FOR_EVER if preset == "camt053" else 9)
            case 5:
                shop.move("charge", "stranger", noon, 800)
                plant("unknown_to_ledger", "pi_stranger" if preset == "stripe" else "stranger", 5)
                ref = shop.refund("KWD-1", noon, 1_000, "KWD")
                if preset != "paypal":  # It has no code for one.
                    shop.move("refund_failed", "KWD-1", march(8, "12:00"), 1_000, "KWD", ref)
                    plant("undo_missing", "p-KWD-1/KWD-1/undo/1", 8)
            case 6:
                shop.move("refund", "EUR-3", noon, 1_000)
                plant("unknown_refund", "EUR-3", 6)
                shop.book("absent-late", march(6, "23:59"), 500)
                plant("missing_downstream", "p-absent-late/absent-late", 9)
            case 7:
                shop.book("unfiled", noon, 500)
                shop.move("charge", "unfiled", noon, 550)
                plant("amount_mismatch", "unfiled", 9)
            case 8:
                shop.move("charge", "lost-8", noon, 700)
                plant("unpromoted_effect", "lost-8", 8)
                shop.book("split", march(8, "23:00"), 9_000)
                shop.move("charge", "split", march(8, "23:00"), 5_000)
                shop.move("charge", "split", march(9, "07:30"), 4_000)
        shop.pay(f"midnight-{day}", march(day, "23:59:59"), 2_400)
    return planted


@pytest.mark.parametrize("preset", WRITERS)
def test_ten_nights(home, preset):
    shop = Shop(home, preset)
    planted = trade(shop)
    shop.ledger.close()

    for night in range(1, 11):
        if night == 5:
            shop.deliver(4, 5, name="overlapping")
        elif night != 7:
            shop.deliver(night)
        if night == 6:
            shop.deliver(2, name="sent-again")
        if night == 9:
            shop.deliver(7)

        report = shop.reconcile()

        expected = sorted(key for key, nights in planted.items() if night in nights)
        assert kinds_and_ids(report) == expected, night
        assert report.missing_days == [date(2026, 3, 7)] * (night in (7, 8)), night
        assert report.nothing_new == (night == 7)
        assert report.shuts == ["pay"] * (night == 8)
        assert bool(report.repeated_rows) == (night == 5)
        if night in (5, 9):  # A repeat judges everything, where the run judged what had changed.
            assert kinds_and_ids(repeat(Home(home), report.reconciliation, None)) == expected
    assert {total["kind"] for total in report.totals} >= {"charge", "refund", "fee"}
    assert audit_of(home).ok
