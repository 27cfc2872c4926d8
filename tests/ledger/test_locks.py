"""Who gets the lock next."""

import struct
import threading
import time
from contextlib import ExitStack, closing, nullcontext
from unittest.mock import patch

import pytest

from ledger import Unavailable
from ledger.stores.locks import Turnstile


@pytest.fixture
def turnstile(tmp_path):
    with ExitStack() as opened:
        yield lambda timeout_ms=20: opened.enter_context(
            closing(Turnstile(tmp_path, "writer", timeout_ms))
        )


def leave_a_claim(holder, waiter):
    dying = patch("time.sleep", side_effect=SystemExit)
    with holder, dying, pytest.raises(SystemExit), waiter:
        pass


def test_waiters_are_served_in_the_order_that_they_came(turnstile, monkeypatch):
    monkeypatch.setattr("ledger.stores.locks._CLAIM_SECONDS", 600)
    served, polls, sleep = [], {}, time.sleep

    def count_polls(seconds):
        name = threading.current_thread().name
        polls[name] = polls.get(name, 0) + 1
        sleep(seconds)

    def let_them_poll(names):
        for name in names:
            enough, deadline = polls.get(name, 0) + 3, time.monotonic() + 30
            while polls.get(name, 0) < enough:
                assert time.monotonic() < deadline, f"{name} is not waiting"
                sleep(0.001)

    def wait(name, lock):
        with lock:
            served.append(name)
            # The one claim is cleared, and made again. A late write can displace it for a poll.
            let_them_poll([other for other in names if other not in served] * 3)

    monkeypatch.setattr(time, "sleep", count_polls)
    names = list("abcdef")
    threads = [
        threading.Thread(target=wait, name=name, args=(name, turnstile(60_000)), daemon=True)
        for name in names
    ]
    with turnstile():
        for thread in threads:
            thread.start()
            let_them_poll([thread.name])
    for thread in threads:
        thread.join(60)

    assert served == names


@pytest.mark.parametrize(("turn_seconds", "goes_again"), [(600, True), (0, False)])
def test_a_holder_passes_a_waiter_only_until_its_turn_ends(
    turnstile, monkeypatch, turn_seconds, goes_again
):
    monkeypatch.setattr("ledger.stores.locks._TURN_SECONDS", turn_seconds)
    monkeypatch.setattr("ledger.stores.locks._CLAIM_SECONDS", 600)
    leave_a_claim(ours := turnstile(), turnstile(60_000))

    with nullcontext() if goes_again else pytest.raises(Unavailable), ours:
        assert not turnstile().try_take()


def test_a_turn_does_not_pass_another_holder(turnstile, monkeypatch):
    monkeypatch.setattr("ledger.stores.locks._TURN_SECONDS", 600)
    ours = turnstile()
    with ours:
        pass

    with turnstile(), pytest.raises(Unavailable), ours:
        pass


def test_a_waiter_that_gives_up_leaves_no_claim(turnstile, monkeypatch):
    monkeypatch.setattr("ledger.stores.locks._CLAIM_SECONDS", 600)
    with turnstile(), pytest.raises(Unavailable, match=r"waited 0\.02 s for the"), turnstile():
        pass

    with turnstile():
        assert not turnstile().try_take()


def test_a_waiter_that_is_gone_holds_nobody_up(turnstile):
    leave_a_claim(turnstile(), turnstile(60_000))

    with turnstile(5_000):
        assert not turnstile().try_take()


def test_a_claim_from_before_a_reboot_holds_nobody_up(turnstile, tmp_path):
    (tmp_path / "writer.lock").write_bytes(bytes(16) + struct.pack("dd", 0, time.monotonic() + 1e6))

    with turnstile():
        assert not turnstile().try_take()


def test_just_after_a_boot_no_claim_is_not_taken_for_an_early_one(turnstile, monkeypatch):
    monkeypatch.setattr("ledger.stores.locks._CLAIM_SECONDS", time.monotonic() + 600)

    with turnstile():
        assert not turnstile().try_take()
